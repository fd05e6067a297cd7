"""A server's streamed response, as the events that a local engine would send."""

import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any

import httpx2

from chatui import limits
from chatui.backends.remote.chat_api import logprobs_in
from chatui.files.text import valid_unicode
from chatui.protocol.dialogue import Window
from chatui.protocol.messages import (
    Accepted,
    Delta,
    Event,
    Finished,
    FinishReason,
    Generate,
    TokenLogprobs,
    Usage,
    WasThinking,
    WindowMoved,
)
from chatui.protocol.reasoning import LateThinking, ReasoningSplitter
from chatui.protocol.tools import ToolCall, dump, new_call_id

Emit = Callable[[Event], None]

_MOST_TOKENS = 2**31


async def event_data(response: httpx2.Response) -> AsyncGenerator[str, None]:
    """The data of each server-sent event, whatever content type the server claims."""

    async def with_errors_as_data() -> AsyncIterator[bytes]:
        """Older llama-servers send failures in `error:` lines, which a standard reader skips."""
        sent = b"\n"
        async for chunk in response.aiter_bytes():
            yield re.sub(rb"([\r\n]error:)", rb"\1\ndata:", sent + chunk)[len(sent) :]
            sent = (sent + chunk)[-len("error:") :]

    stream = httpx2.Response(
        200,
        headers={"content-type": "text/event-stream"},
        content=with_errors_as_data(),
        request=response.request,
        default_encoding="utf-8-sig",
    )
    try:
        async for event in httpx2.EventSource(stream, limits.EVENT):
            if event.data:
                yield event.data
    except httpx2.SSEError:
        raise limits.exceeded("An event from the server", limits.EVENT) from None


class ChunkReader:
    def __init__(self, request: Generate, window: Window, emit: Emit) -> None:
        self._request = request
        self._window = window
        self._emit = emit
        self._splitter = ReasoningSplitter("")  # Some servers leave the thinking in the text.
        self._late = LateThinking(expected=not request.constraint)
        self._usage: dict[str, Any] = {}
        self._timings: dict[str, Any] = {}
        self._began = time.perf_counter()
        self._first_at = 0.0
        self._last_at = 0.0
        self._chunks = 0
        self._calls: list[tuple[object, str, list[str], list[str]]] = []
        """Each one's index, id, and the pieces of its name and of its arguments."""
        self.accepted = False
        self.completion_id = ""
        self.reasoning_key = ""
        self.reason: FinishReason | None = None

    def take(self, chunk: dict[str, Any]) -> None:
        request = self._request
        if not self.accepted:
            self.accepted = True
            self.completion_id = chunk.get("id", "")
            self._emit(Accepted(request.id, 0, 0))
            self._emit(WindowMoved(request.id, self._window))
        self._usage = _object(chunk.get("usage")) or self._usage
        self._timings = _object(chunk.get("timings")) or self._timings
        for choice in (chunk.get("choices") or [])[:1]:
            content, thought = _said(delta := choice.get("delta") or choice.get("message") or {})
            for key in filter(delta.get, ("reasoning", "reasoning_content")):
                self.reasoning_key = key
            for piece in delta.get("tool_calls") or ():
                self._take_call(piece)
            if content or thought:
                self._last_at = time.perf_counter()
                self._first_at = self._first_at or self._last_at
                self._chunks = self._chunks + 1
                text, inline = self._splitter.feed(content)
                logprobs = (
                    logprobs_in(choice, request.top_logprobs)
                    if request.top_logprobs is not None
                    else ()
                )
                self._write(text, thought + inline, logprobs)
            if reason := choice.get("finish_reason"):
                self.reason = "length" if reason == "length" else "stop"

    def _take_call(self, piece: dict[str, Any]) -> None:
        """Some servers give every call the index 0 or none, and tell them apart by their ids."""
        index = piece.get("index")
        id = _text(piece.get("id"))
        function = piece.get("function") or {}
        same = (call for call in reversed(self._calls) if call[0] == index and id in ("", call[1]))
        if not (call := next(same, None)):
            self._calls.append(call := (index, id or new_call_id(), [], []))
            self._emit(Delta(self._request.id, "", "", 0, self._chunks, calling=True))
        arguments = function.get("arguments") or ""
        call[2].append(_text(function.get("name")))
        call[3].append(arguments if isinstance(arguments, str) else dump(arguments))

    def _write(self, text: str, reasoning: str, logprobs: tuple[TokenLogprobs, ...]) -> None:
        request = self._request.id
        self._late.expected &= not (reasoning or self._splitter.marked)
        text, mark, answer = self._late.feed(text)
        self._emit(Delta(request, text, reasoning, 0, self._chunks, logprobs))
        if mark:
            self._emit(WasThinking(request, mark))
            self._emit(Delta(request, answer, "", 0, self._chunks))

    def finish(self) -> Finished:
        request = self._request
        usage = self._usage
        text, reasoning = self._splitter.flush()
        if (text := self._late.held + text) or reasoning:
            self._emit(Delta(request.id, text, reasoning, 0, self._chunks))

        def count(*values: object) -> int:
            return next((n for n in values if isinstance(n, int) and 0 <= n < _MOST_TOKENS), 0)

        details = _object(usage.get("prompt_tokens_details"))
        elapsed = self._last_at - self._first_at
        written = count(usage.get("completion_tokens"), self._chunks)
        figures = Usage(
            prompt_tokens=count(usage.get("prompt_tokens")),
            cached_tokens=count(details.get("cached_tokens"), self._timings.get("cache_n")),
            completion_tokens=written,
            first_token_ms=max(0.0, self._first_at - self._began) * 1000,
            tokens_per_second=(written - 1) / elapsed if elapsed else 0.0,
        )
        seed = request.sampling.seed
        calls = tuple(
            ToolCall(id, "".join(dict.fromkeys(name)), valid_unicode("".join(arguments)) or "{}")
            for _, id, name, arguments in self._calls
            if self.reason != "length"
        )
        reason = "tool_calls" if calls else self.reason or "stop"
        return Finished(request.id, reason, figures, None, seed if seed >= 0 else None, calls)


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _said(delta: dict[str, Any]) -> tuple[str, str]:
    """Its text and its reasoning. The content can be a list of parts of either kind."""
    content = delta.get("content") or delta.get("refusal")
    parts = content if isinstance(content, list) else []
    thoughts = [part.get("thinking") for part in parts if isinstance(part, dict)]
    return _text(content), _text(
        delta.get("reasoning_content") or delta.get("reasoning") or thoughts
    )


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_text, value))
    return _text(value.get("text")) if isinstance(value, dict) else valid_unicode(value or "")
