"""Anthropic's Messages API."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from chatui.protocol.messages import Accepted, Delta, Finished, Usage
from chatui.protocol.tools import ToolCall
from chatui.serve.apis import Api, Json, image_part, schema_format, text_part, typed
from chatui.serve.failures import OVERFLOW, ApiError

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
_NO_PDF = "chatui's server takes a document only as plain text, and not as a PDF."
_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use"}


class _Text(Struct, tag="text"):
    text: str


class _Base64(Struct):
    type: Literal["base64"]
    data: str


class _Image(Struct, tag="image"):
    source: _Base64


class _Source(Struct):
    type: str
    data: str = ""


class _Document(Struct, tag="document"):
    source: _Source


class _ToolReference(Struct, tag="tool_reference"):
    tool_name: str


class _Thinking(Struct, tag="thinking"):
    thinking: str


class _RedactedThinking(Struct, tag="redacted_thinking"):
    pass


class _ToolUse(Struct, tag="tool_use"):
    id: str
    name: str
    input: Json


_Content = _Text | _Image | _Document | _ToolReference


class _ToolResult(Struct, tag="tool_result"):
    tool_use_id: str
    content: str | list[_Content] | None = None
    is_error: bool | None = None


class _User(Struct, tag_field="role", tag="user"):
    content: str | list[_Content | _ToolResult]


class _Assistant(Struct, tag_field="role", tag="assistant"):
    content: str | list[_Text | _Thinking | _RedactedThinking | _ToolUse]


class _System(Struct, tag_field="role", tag="system"):
    content: str | list[_Text]


class _Tool(Struct):
    name: str = ""
    description: str | None = None
    input_schema: Json | None = None
    """A tool that Anthropic defines has none. No other model knows it, so it is left out."""


class _ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class _ThinkingMode(Struct):
    type: str
    budget_tokens: int | None = None


class _Format(Struct):
    schema: Json


class _OutputConfig(Struct):
    effort: str | None = None
    format: _Format | None = None


class _Request(Struct):
    messages: list[_User | _Assistant | _System]
    system: str | list[_Text] | None = None
    tools: list[_Tool] | None = None
    tool_choice: _ToolChoice | None = None
    thinking: _ThinkingMode | None = None
    output_config: _OutputConfig | None = None
    output_format: _Format | None = None
    stop_sequences: list[str] | None = None


def _error_body(error: ApiError) -> Json:
    message = error.cause
    if error.code == OVERFLOW:  # Claude Code compacts when it reads just these words.
        tokens, window = map(int, re.findall(r"\d+", message.replace(",", "")))
        message = f"prompt is too long: {tokens} tokens > {min(window, tokens - 1)} maximum"
    usual = "invalid_request_error" if error.status < 500 else "api_error"
    kind = _ERROR_TYPES.get(error.status, usual)
    return {"type": "error", "error": {"type": kind, "message": message}}


class Messages(Api):
    error_body = staticmethod(_error_body)

    def __init__(self, document: Json) -> None:
        super().__init__(document)
        self._blocks: list[Json] = []
        self._ending: Json = {"stop_reason": None, "stop_sequence": None}
        self._usage = Usage()

    def _translate(self, document: Json) -> Json:
        given = typed(document, _Request)
        system = [_System(given.system)] if given.system else []
        kept = ("model", "stream", "max_tokens", "temperature", "top_p", "top_k", "adapters")
        choice = given.tool_choice or _ToolChoice()
        choices = {"any": "required", "tool": {"function": {"name": choice.name}}}
        output = given.output_config or _OutputConfig()
        shape = output.format or given.output_format
        return {name: document.get(name) for name in kept} | {
            "messages": [m for each in (*system, *given.messages) for m in _chat_messages(each)],
            "tools": [
                {"name": each.name, "description": each.description, "parameters": schema}
                for each in given.tools or ()
                if (schema := each.input_schema) is not None
            ],
            "tool_choice": choices.get(choice.type, choice.type),
            "parallel_tool_calls": not choice.disable_parallel_tool_use,
            "stop": given.stop_sequences,
            "response_format": shape and schema_format(shape.schema),
            **_thinking(given.thinking, output.effort),
        }

    def open(self, accepted: Accepted) -> None:
        self._usage = Usage(
            prompt_tokens=accepted.prompt_tokens, cached_tokens=accepted.cached_tokens
        )
        self._send({"type": "message_start", "message": self.whole()})

    def add(self, delta: Delta) -> None:
        for kind, words in (("thinking", delta.reasoning), ("text", delta.text)):
            if not words:
                continue
            if not self._blocks or self._blocks[-1]["type"] != kind:
                signature = {"signature": ""} if kind == "thinking" else {}
                self._start_block({"type": kind, kind: ""} | signature)
            self._blocks[-1][kind] += words
            self._send_delta({"type": f"{kind}_delta", kind: words})

    def close(self, finished: Finished) -> None:
        for call in finished.calls:
            self._add_call(call)
        self._stop_block()
        reason = _STOP_REASONS.get(finished.reason, "max_tokens")
        self._ending = {
            "stop_reason": "stop_sequence" if finished.stop else reason,
            "stop_sequence": finished.stop or None,
        }
        self._usage = finished.usage
        self._send({"type": "message_delta", "delta": self._ending, "usage": self._usage_json()})
        self._send({"type": "message_stop"})

    def ping(self) -> None:
        self._send({"type": "ping"})

    def fail(self, error: ApiError) -> None:
        self._send(_error_body(error))

    def whole(self) -> Json:
        return {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": self._blocks,
            **self._ending,
            "usage": self._usage_json(),
        }

    def _add_call(self, call: ToolCall) -> None:
        self._start_block({"type": "tool_use", "id": call.id, "name": call.name, "input": {}})
        self._blocks[-1]["input"] = call.values()
        self._send_delta({"type": "input_json_delta", "partial_json": call.arguments})

    def _start_block(self, block: Json) -> None:
        self._stop_block()
        index = len(self._blocks)
        self._blocks.append(block)
        self._send({"type": "content_block_start", "index": index, "content_block": block})

    def _send_delta(self, delta: Json) -> None:
        self._send({"type": "content_block_delta", "index": len(self._blocks) - 1, "delta": delta})

    def _stop_block(self) -> None:
        if not self._blocks:
            return
        if self._blocks[-1]["type"] == "thinking":
            # It proves nothing, but some clients drop thinking whose signature is empty.
            self._blocks[-1]["signature"] = self.id
            self._send_delta({"type": "signature_delta", "signature": self.id})
        self._send({"type": "content_block_stop", "index": len(self._blocks) - 1})

    def _usage_json(self) -> Json:
        usage = self._usage
        return {
            "input_tokens": usage.prompt_tokens - usage.cached_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": usage.completion_tokens,
        }


def _thinking(mode: _ThinkingMode | None, effort: str | None) -> Json:
    """In this API a model thinks only if it is asked to. `adaptive` leaves that to the server."""
    if mode is None or mode.type == "disabled":
        return {"reasoning": False}
    reasoning = True if mode.type == "enabled" else None
    return {
        "reasoning": reasoning,
        "reasoning_budget": mode.budget_tokens,
        "reasoning_effort": effort,
    }


def _chat_messages(message: _User | _Assistant | _System) -> Iterator[Json]:
    blocks = [_Text(message.content)] if isinstance(message.content, str) else message.content
    if isinstance(message, _System):  # Apart, since a stamp is a block of its own.
        yield from ({"role": "system", "content": [_part(b)]} for b in blocks if type(b) is _Text)
    elif isinstance(message, _Assistant):
        yield {
            "role": "assistant",
            "content": "".join(b.text for b in blocks if isinstance(b, _Text)),
            "reasoning_content": "".join(b.thinking for b in blocks if isinstance(b, _Thinking)),
            "tool_calls": [
                {"id": b.id, "name": b.name, "arguments": b.input}
                for b in blocks
                if isinstance(b, _ToolUse)
            ],
        }
    else:
        results = [_tool_message(b) for b in blocks if isinstance(b, _ToolResult)]
        yield from results
        if any(isinstance(b, _Document) and b.source.type != "text" for b in blocks):
            raise ApiError(400, _NO_PDF)
        parts = [_part(b) for b in blocks if isinstance(b, _Content)]
        if parts or not results:
            yield {"role": "user", "content": parts}


def _tool_message(result: _ToolResult) -> Json:
    content = result.content or []
    parts = [text_part(content)] if isinstance(content, str) else list(map(_part, content))
    warning = [text_part("The call failed.")] if result.is_error else []
    return {"role": "tool", "tool_call_id": result.tool_use_id, "content": warning + parts}


def _part(block: _Content) -> Json:
    match block:
        case _Image():
            return image_part(f"data:;base64,{block.source.data}")
        case _Document():  # A tool's is not refused, since an agent can't take a result back.
            return text_part(block.source.data if block.source.type == "text" else _NO_PDF)
        case _ToolReference():
            return text_part(block.tool_name)
        case _Text():
            return text_part(block.text)
