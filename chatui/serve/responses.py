"""A reply as the API's two endpoints spell it, whole or in chunks."""

import time
from collections.abc import Sequence
from typing import Any

from chatui.completion.request import Completion, logprobs_json
from chatui.protocol.messages import Delta, Finished, TokenLogprobs
from chatui.serve.parameters import ApiRequest

Json = dict[str, Any]


class ResponseBuilder:
    def __init__(self, api_request: ApiRequest) -> None:
        self._api_request = api_request
        self._chat = not api_request.request.dialogue.raw
        self._created = int(time.time())
        self._offset = 0

    def whole(self, reply: Completion) -> Json:
        content: Json = {"text": reply.text}
        if self._chat:
            message = {"role": "assistant"} | _said(reply.text, reply.reasoning)
            if calls := [call.as_api() for call in reply.finished.calls]:
                message |= {"content": reply.text or None, "tool_calls": calls}
            content = {"message": message}
        choice = self._choice(content, reply.logprobs, reply.finished)
        return self._envelope("chat.completion", [choice]) | _usage(reply.finished)

    def opening(self) -> list[Json]:
        return [self._chunk({"delta": {"role": "assistant", "content": ""}})] if self._chat else []

    def piece(self, delta: Delta) -> list[Json]:
        if not (delta.text or delta.reasoning or delta.logprobs):
            return []
        content = (
            {"delta": _said(delta.text, delta.reasoning)} if self._chat else {"text": delta.text}
        )
        return [self._chunk(content, delta.logprobs)]

    def closing(self, finished: Finished) -> list[Json]:
        calls = ({"index": index} | call.as_api() for index, call in enumerate(finished.calls))
        chunks = [self._chunk({"delta": {"tool_calls": [call]}}) for call in calls]
        chunks.append(self._chunk({"delta": {}} if self._chat else {"text": ""}, (), finished))
        if self._api_request.stream_usage:
            chunks.append(self._envelope("chat.completion.chunk", []) | _usage(finished))
        return chunks

    def _chunk(
        self, content: Json, logprobs: Sequence[TokenLogprobs] = (), end: Finished | None = None
    ) -> Json:
        return self._envelope("chat.completion.chunk", [self._choice(content, logprobs, end)])

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        return {
            "id": f"{'chatcmpl' if self._chat else 'cmpl'}-{self._api_request.request.id}",
            "object": kind if self._chat else "text_completion",
            "created": self._created,
            "model": self._api_request.model,
            "choices": choices,
        }

    def _choice(
        self, content: Json, logprobs: Sequence[TokenLogprobs], end: Finished | None
    ) -> Json:
        reason = end and ("length" if end.reason == "cancelled" else end.reason)
        spelled = self._logprobs_json(logprobs) if logprobs else None
        return {"index": 0, **content, "logprobs": spelled, "finish_reason": reason}

    def _logprobs_json(self, logprobs: Sequence[TokenLogprobs]) -> Json:
        entries = logprobs_json(logprobs)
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
