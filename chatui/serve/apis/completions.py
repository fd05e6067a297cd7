"""OpenAI's chat completions, and its plain completions."""

from collections.abc import Sequence

from chatui.completion.request import Completion, logprobs_json
from chatui.protocol.messages import Accepted, Delta, Finished, TokenLogprobs
from chatui.serve.apis import Api, Json
from chatui.serve.failures import ApiError


class ChatCompletions(Api):
    def __init__(self, document: Json) -> None:
        super().__init__(document)
        self._reply = Completion()
        self._offset = 0

    def _translate(self, document: Json) -> Json:
        return document

    def open(self, accepted: Accepted) -> None:
        if self.is_chat:
            self._send_chunk({"delta": {"role": "assistant", "content": ""}})

    def add(self, delta: Delta) -> None:
        self._reply.take(delta)
        if self.streams and (delta.text or delta.reasoning or delta.logprobs):
            said = _said(delta.text, delta.reasoning)
            content = {"delta": said} if self.is_chat else {"text": delta.text}
            self._send_chunk(content, delta.logprobs)

    def close(self, finished: Finished) -> None:
        self._reply.take(finished)
        for index, call in enumerate(finished.calls):
            self._send_chunk({"delta": {"tool_calls": [{"index": index} | call.as_api()]}})
        self._send_chunk({"delta": {}} if self.is_chat else {"text": ""}, (), finished)
        match self.request.get("stream_options"):
            case {"include_usage": True}:
                self._send(self._envelope("chat.completion.chunk", []) | _usage(finished))
        self._frames.append("data: [DONE]\n\n")

    def ping(self) -> None:
        self._frames.append(": ping\n\n")

    def fail(self, error: ApiError) -> None:
        self._send(self.error_body(error))

    def whole(self) -> Json:
        reply = self._reply
        content: Json = {"text": reply.text}
        if self.is_chat:
            message = {"role": "assistant"} | _said(reply.text, reply.reasoning)
            if calls := [call.as_api() for call in reply.finished.calls]:
                message |= {"content": reply.text or None, "tool_calls": calls}
            content = {"message": message}
        choice = self._choice(content, reply.logprobs, reply.finished)
        return self._envelope("chat.completion", [choice]) | _usage(reply.finished)

    def _send_chunk(
        self, content: Json, logprobs: Sequence[TokenLogprobs] = (), end: Finished | None = None
    ) -> None:
        self._send(self._envelope("chat.completion.chunk", [self._choice(content, logprobs, end)]))

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        return {
            "id": f"{'chatcmpl' if self.is_chat else 'cmpl'}-{self.id}",
            "object": kind if self.is_chat else "text_completion",
            "created": self.created,
            "model": self.model,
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
        if self.is_chat:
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


class TextCompletions(ChatCompletions):
    is_chat = False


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
