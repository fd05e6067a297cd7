"""A reply as the API's two endpoints spell it, whole or in chunks."""

import time
from collections.abc import Sequence
from typing import Any

from chatui.protocol.messages import Delta, Finished, Odds
from chatui.serve.parameters import Order
from chatui.session.completion import Completion, logprobs_json

Json = dict[str, Any]


class Shapes:
    def __init__(self, order: Order) -> None:
        self._order = order
        self._chat = not order.request.dialogue.raw
        self._created = int(time.time())
        self._offset = 0

    def whole(self, reply: Completion) -> Json:
        content = {"text": reply.text}
        if self._chat:
            content = {"message": {"role": "assistant"} | _said(reply.text, reply.reasoning)}  # type: ignore[dict-item]
        choice = self._choice(content, reply.odds, reply.finished)
        return self._envelope("chat.completion", [choice]) | _usage(reply.finished)

    def opening(self) -> list[Json]:
        return [self._chunk({"delta": {"role": "assistant", "content": ""}})] if self._chat else []

    def piece(self, delta: Delta) -> list[Json]:
        if not (delta.text or delta.reasoning or delta.odds):
            return []
        content = (
            {"delta": _said(delta.text, delta.reasoning)} if self._chat else {"text": delta.text}
        )
        return [self._chunk(content, delta.odds)]

    def closing(self, finished: Finished) -> list[Json]:
        chunks = [self._chunk({"delta": {}} if self._chat else {"text": ""}, (), finished)]
        if self._order.stream_usage:
            chunks.append(self._envelope("chat.completion.chunk", []) | _usage(finished))
        return chunks

    def _chunk(self, content: Json, odds: Sequence[Odds] = (), end: Finished | None = None) -> Json:
        return self._envelope("chat.completion.chunk", [self._choice(content, odds, end)])

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        return {
            "id": f"{'chatcmpl' if self._chat else 'cmpl'}-{self._order.request.id}",
            "object": kind if self._chat else "text_completion",
            "created": self._created,
            "model": self._order.model,
            "choices": choices,
        }

    def _choice(self, content: Json, odds: Sequence[Odds], end: Finished | None) -> Json:
        reason = end and ("stop" if end.reason == "stop" else "length")
        logprobs = self._logprobs(odds) if odds else None
        return {"index": 0, **content, "logprobs": logprobs, "finish_reason": reason}

    def _logprobs(self, odds: Sequence[Odds]) -> Json:
        entries = logprobs_json(odds)
        if self._chat:
            return {"content": entries}
        offsets = []
        for entry in entries:
            offsets.append(self._offset)
            self._offset += len(entry["token"])
        return {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [
                {t["token"]: t["logprob"] for t in e["top_logprobs"]} for e in entries
            ],
            "text_offset": offsets,
        }


def _said(text: str, reasoning: str) -> Json:
    return {"content": text} | ({"reasoning_content": reasoning} if reasoning else {})


def _usage(finished: Finished) -> Json:
    usage = finished.usage
    return {
        "usage": {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        }
    }
