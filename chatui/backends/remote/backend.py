"""A model that another engine serves: llama-server, vLLM, Ollama or LM Studio."""

import asyncio
import json
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial
from pathlib import PurePath
from typing import Any

import httpx2
from msgspec.structs import replace

from chatui.backends import LoadWatcher
from chatui.backends.local.probe import probe
from chatui.backends.remote.chat_api import body_for
from chatui.backends.remote.chunks import ChunkReader, Emit, event_data
from chatui.backends.remote.connection import client_options
from chatui.backends.remote.failures import MALFORMED, check, explained, refusal
from chatui.backends.remote.server import Server, ServerInfo
from chatui.backends.remote.waiting import Tell, minding_silence, retrying
from chatui.errors import ChatuiError, ContextOverflow, EngineUnavailable, LoadStopped, UsageError
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import (
    Dialogue,
    Turn,
    Window,
    count_before,
    exchanges,
    is_pinned,
    without_oldest_result,
)
from chatui.protocol.messages import (
    AnswerNow,
    Event,
    Finished,
    Fitted,
    FitWindow,
    Forget,
    Generate,
    Load,
    LoadAdapters,
    Loaded,
    ModelInfo,
    Notice,
    Task,
)
from chatui.settings import Loading

_FULL_SHARE = 0.9
_KEPT_SHARE = 0.75
_USUAL_DENSITY = 0.3
_LOAD_ON_DEMAND = ("Ollama", "LM Studio")
"""These know a model's window only once it has answered."""


class RemoteBackend:
    capabilities = frozenset({Capability.THINKING})

    def __init__(self, server: Server) -> None:
        self._server = server
        self._endpoint = server.endpoint
        self._settings = Loading()
        self._loads: set[asyncio.Task[ServerInfo]] = set()
        self._replies: dict[str, asyncio.Task[None]] = {}
        self._chunks: dict[str, ChunkReader] = {}
        self._density: dict[str, float] = {}
        """For each conversation, the tokens that a character took in its last turn."""

    def start(self, load: Load) -> None:
        self._settings = load.settings
        self._server.known = None
        for reply in self._replies.values():
            reply.cancel()

    async def load(self, on_progress: LoadWatcher | None = None) -> ModelInfo:
        if known := self._server.known:
            return self._describe(known)
        watch = on_progress or (lambda _: None)
        self._loads.add(task := asyncio.create_task(self._ask(lambda t: watch(Notice("", t)))))
        try:
            await asyncio.wait([task])
        finally:
            self._loads.discard(task)
            task.cancel()
        if task.cancelled():
            raise LoadStopped("Loading was stopped.")
        return self._describe(task.result())

    async def request(self, request: Task) -> AsyncGenerator[Event, None]:
        if isinstance(request, AnswerNow):
            await self._end_thinking(request.reply)
        if isinstance(request, Forget | LoadAdapters | AnswerNow):
            yield Finished(request.id, "stop")
            return
        if isinstance(request, FitWindow):
            yield self._fit(request, (await self.load()).window)
            return
        if not isinstance(request, Generate) or request.opening or request.dialogue.raw:
            raise UsageError("That needs a model on this machine, not a server's.")
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        task = self._replies[request.id] = asyncio.create_task(
            self._reply(request, events.put_nowait)
        )
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            if task.cancelled():
                yield Finished(request.id, "cancelled")
            else:
                task.result()
        except EngineUnavailable:
            self._server.known = None  # It may come back with another model, window or adapters.
            raise
        finally:
            self._replies.pop(request.id).cancel()
            self._chunks.pop(request.id, None)

    def cancel(self, request: str) -> None:
        """Closing the connection is how these servers are told."""
        if task := self._replies.get(request):
            task.cancel()

    def cancel_load(self) -> None:
        for task in self._loads:
            task.cancel()

    def unload(self) -> None:
        pass

    def close(self) -> None:
        pass

    async def _ask(self, tell: Tell) -> ServerInfo:
        ask = partial(asyncio.to_thread, self._server.ask)
        return await retrying(ask, self._endpoint.place, tell)

    def _describe(self, served: ServerInfo) -> ModelInfo:
        place = self._endpoint.place
        sizes = (self._settings.ctx_size, served.window)
        window = min((size for size in sizes if size > 0), default=0)
        unknown = (
            f"{place} doesn't say how large its context window is, so old messages leave only "
            "when it refuses a prompt. ctx_size sets the size."
        )
        return ModelInfo(
            name=PurePath(served.model).name.removesuffix(".gguf") or served.model,
            quantisation="",
            device=place,
            window=window,
            switches_thinking=served.switches_thinking,
            takes=served.takes,
            notices=() if window or served.engine in _LOAD_ON_DEMAND else (unknown,),
        )

    async def _end_thinking(self, reply: str) -> None:
        if not ((served := self._server.known) and (chunks := self._chunks.get(reply))):
            return
        if served.engine == "llama-server":
            body = {"id": chunks.completion_id, "action": "reasoning_end", "model": served.model}
            with explained(self._endpoint):
                async with httpx2.AsyncClient(**client_options(self._endpoint.url)) as client:
                    url = f"{self._endpoint.url}/chat/completions/control"
                    if (await client.post(url, json=body, timeout=20)).is_success:
                        return
        hint = "A recent llama-server can. Set reasoning_budget instead."
        raise ChatuiError("This server can't end the thinking in mid-reply.", hint)

    def _fit(self, request: FitWindow, size: int) -> Fitted:
        """An estimate, since a server doesn't count tokens."""
        dialogue = request.dialogue
        (turns, window) = _moved_as_due(request.dialogue)
        density = self._density.get(dialogue.conversation, _USUAL_DENSITY)
        room = size / density - len(dialogue.preamble)
        starts = [window.start]
        for extra, staying in ((0, 1), (request.extra / density, 2)):
            is_full = size and _size(turns) + extra > room * _FULL_SHARE
            shorter = is_full and _without_oldest(turns, room * _KEPT_SHARE - extra, staying)
            turns, start = shorter or (turns, starts[-1])
            starts.append(start)
        left = int((room * _FULL_SHARE - _size(turns)) * density) if size else request.extra
        return Fitted(request.id, starts[1], starts[2], left)

    async def _reply(self, request: Generate, emit: Emit) -> None:
        def tell(text: str) -> None:
            emit(Notice(request.id, text))

        served = self._server.known or await self._ask(tell)
        size = self._describe(served).window
        if request.constraint and request.constraint.kind == "grammar":
            # llama-server ignores a grammar that it can't parse.
            await asyncio.to_thread(probe, request.constraint)
        dialogue = request.dialogue
        (turns, window) = _moved_as_due(request.dialogue)

        def drop_to(characters: float) -> bool:
            nonlocal turns, window
            if request.must_fit:
                return False
            if shorter := _without_oldest(turns, characters):
                turns = shorter[0]
                window = replace(window, start=shorter[1])
            elif leaner := without_oldest_result(turns):
                turns = leaner
            return bool(shorter or leaner)

        # A prompt that only just fits would be accepted, and leave no room to answer.
        room = size / self._density.get(dialogue.conversation, 1e-9) - len(dialogue.preamble)
        if size and _size(turns) > room * _FULL_SHARE:
            drop_to(room * _KEPT_SHARE)
        while True:
            chunks = self._chunks[request.id] = ChunkReader(request, window, emit)
            try:
                body = await asyncio.to_thread(body_for, request, turns, served)
                attempt = partial(self._stream, body, chunks, tell)
                await retrying(attempt, self._endpoint.place, tell)
                break
            except ContextOverflow:
                if chunks.accepted or not drop_to(_size(turns) * _KEPT_SHARE):
                    raise
        finished = chunks.finish()
        if not request.must_fit:
            characters = _size(turns) + len(dialogue.preamble)
            self._density[dialogue.conversation] = max(1, finished.usage.prompt_tokens) / characters
        if not served.window and served.engine in _LOAD_ON_DEMAND:
            with suppress(ChatuiError):
                emit(Loaded(request.id, self._describe(await asyncio.to_thread(self._server.ask))))
        emit(finished)

    async def _stream(self, body: dict[str, Any], chunks: ChunkReader, tell: Tell) -> None:
        endpoint = self._endpoint
        with explained(endpoint):
            async with (
                minding_silence(self._settings.server_timeout, endpoint.place, tell) as heard,
                httpx2.AsyncClient(**client_options(endpoint.url)) as client,
                client.stream("POST", f"{endpoint.url}/chat/completions", json=body) as reply,
                aclosing(event_data(reply)) as events,
            ):
                if reply.status_code != httpx2.codes.OK:
                    await reply.aread()
                    check(endpoint, reply)
                async for data in events:
                    heard()
                    if data.strip() == "[DONE]":
                        return
                    self._take(data, chunks)
        if not chunks.accepted:
            raise ChatuiError(f"{endpoint.place} didn't answer with a stream of events.")
        if chunks.reason is None:
            raise EngineUnavailable(f"The connection to {endpoint.place} ended in mid-reply.")

    def _take(self, data: str, chunks: ChunkReader) -> None:
        try:
            value = json.loads(data, parse_int=lambda digits: int(digits[:20]))
            if value.get("error") or not value.keys() & {"choices", "usage"}:
                raise refusal(self._endpoint, httpx2.codes.OK, data)
            chunks.take(value)
        except MALFORMED:
            cause = f"The stream from {self._endpoint.place} has an event that can't be read."
            raise ChatuiError(cause, "The server's log may say why.") from None


def _size(turns: list[Turn]) -> int:
    """In characters, with some for each turn's framing."""
    return sum(len(turn.text) + 16 for turn in turns)


def _moved_as_due(dialogue: Dialogue) -> tuple[list[Turn], Window]:
    window = dialogue.window
    groups = exchanges(dialogue.turns)
    due = count_before(groups, window.due)
    turns = [t for n, group in enumerate(groups) if n >= due or is_pinned(group) for t in group]
    return turns, replace(window, start=window.due if due else window.start, cut=None, due=None)


def _without_oldest(
    turns: list[Turn], characters: float, staying: int = 1
) -> tuple[list[Turn], str] | None:
    """Whole exchanges leave until it is that short. Also gives where the unbroken rest starts."""
    groups = exchanges(turns)
    older = groups[:-staying]
    latest = groups[-staying:]
    excess = _size(turns) - characters
    kept = list[Turn]()
    rest = deque(older)
    if all(map(is_pinned, older)):
        return None
    while excess > 0 and not all(map(is_pinned, rest)):
        if is_pinned(exchange := rest.popleft()):
            kept += exchange
        else:
            excess -= _size(exchange)
    unbroken = [turn for exchange in (*rest, *latest) for turn in exchange]
    return kept + unbroken, unbroken[0].id
