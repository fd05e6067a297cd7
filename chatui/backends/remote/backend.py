"""A model that another engine serves: llama-server, vLLM, Ollama or LM Studio."""

import asyncio
import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from functools import partial
from pathlib import PurePath
from typing import Any

import httpx2
from msgspec.structs import replace

from chatui.backends import LoadWatcher
from chatui.backends.local.probe import probe
from chatui.backends.remote import chat_api, ollama_api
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
    alternating,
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
from chatui.protocol.window import WindowFitter
from chatui.settings import Loading

_SAFETY = 0.95
# In tokens for each character.
_USUAL_DENSITY = 0.3
_LEAST_DENSITY = 0.15
_LOAD_ON_DEMAND = ("LM Studio", "chatui")
"""These know a model's window only once it has answered."""
_MAY_TRUNCATE = ("LM Studio", "Ollama")
"""Most servers refuse what is too long. LM Studio and an old Ollama drop its start unannounced."""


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
        self._ollamas_window: int | None = None
        """The size that it has chosen, where neither the user nor the Modelfile gives one."""
        self._reasoning_key = ""
        self._has_told_of_dry = False

    def start(self, load: Load) -> None:
        self._settings = load.settings
        self._forget_server()
        for reply in self._replies.values():
            reply.cancel()

    async def load(self, on_progress: LoadWatcher | None = None) -> ModelInfo:
        if known := self._known:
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
            self._forget_server()  # It may come back with another model, window or adapters.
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

    def _forget_server(self) -> None:
        self._server.known = None
        self._ollamas_window = None

    @property
    def _known(self) -> ServerInfo | None:
        known = self._server.known
        return None if known and self._must_load(known) else known

    def _must_load(self, served: ServerInfo) -> bool:
        is_sized = served.window or self._settings.ctx_size >= 0 or self._ollamas_window is not None
        return served.engine == "Ollama" and not is_sized

    async def _ask(self, tell: Tell) -> ServerInfo:
        async def ask() -> ServerInfo:
            served = await asyncio.to_thread(self._server.ask)
            if self._must_load(served):
                self._ollamas_window = await self._load_in_ollama(served)
            return served

        return await retrying(ask, self._endpoint.place, tell)

    async def _load_in_ollama(self, served: ServerInfo) -> int:
        """Gives the window, which it chooses only then. 0 if it doesn't say."""
        endpoint = self._endpoint
        with explained(endpoint):
            async with httpx2.AsyncClient(**client_options(endpoint.url)) as client:
                body = ollama_api.loading_body(served)
                check(endpoint, await client.post(f"{endpoint.root}/api/chat", json=body))
                loaded = (await client.get(f"{endpoint.root}/api/ps")).json()["models"] or ()
            sizes = (m.get("context_length") for m in loaded if m["name"] == served.model)
            return int(next(filter(None, sizes), 0))

    def _window(self, served: ServerInfo) -> int:
        """Only Ollama can be asked for a larger one than it has."""
        wanted = self._settings.ctx_size
        limit = served.window
        if served.engine == "Ollama":
            limit = served.largest_window
            if wanted < 0:
                wanted = served.window or self._ollamas_window or 0
                if not wanted:
                    return 0
        return min((size for size in (wanted, limit) if size > 0), default=0)

    def _describe(self, served: ServerInfo) -> ModelInfo:
        place = self._endpoint.place
        window = self._window(served)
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
            sampling=served.sampling,
            system=served.system,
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

    def _fitter(self, dialogue: Dialogue, size: int, density: float) -> WindowFitter:
        """It estimates, since a server doesn't count tokens. `density` is until one has said."""
        density = self._density.get(dialogue.conversation, density)
        dialogue = replace(dialogue, window=replace(dialogue.window, cut=None))

        def measure(turns: Sequence[Turn]) -> int:
            return round(self._characters(dialogue, turns) * density / _SAFETY)

        # Notes are chosen by a fixed rate, so that the server's cache finds the same ones again.
        return WindowFitter(dialogue, size, measure, lambda text: round(len(text) * _USUAL_DENSITY))

    def _characters(self, dialogue: Dialogue, turns: Sequence[Turn]) -> int:
        """Of the prompt that the server makes, with some for each turn's framing."""
        served = self._server.known
        system = served.system if served and not dialogue.system else ""
        thinking = sum(len(turn.reasoning) for turn in turns[chat_api.latest_rounds(turns) :])
        said = sum(len(turn.text) + 16 for turn in turns)
        return len(system) + len(dialogue.preamble) + said + thinking

    def _fit(self, request: FitWindow, size: int) -> Fitted:
        fitter = self._fitter(request.dialogue, size, _USUAL_DENSITY)
        if size:
            fitter.fit()
            return fitter.fitted(request)
        fitter.move_as_due()
        return Fitted(request.id, fitter.window.start, fitter.window.start, request.extra)

    async def _reply(self, request: Generate, emit: Emit) -> None:
        def tell(text: str) -> None:
            emit(Notice(request.id, text))

        served = self._known or await self._ask(tell)
        size = self._window(served)
        lacks_dry = request.sampling.dry_multiplier and not chat_api.has_dry(served)
        if lacks_dry and not self._has_told_of_dry:
            self._has_told_of_dry = True
            tell("This server has no DRY penalty, so dry_multiplier is left out.")
        if request.constraint and request.constraint.kind == "grammar":
            # llama-server ignores a grammar that it can't parse.
            await asyncio.to_thread(probe, request.constraint)
        dialogue = request.dialogue
        density = _USUAL_DENSITY if served.engine in _MAY_TRUNCATE else _LEAST_DENSITY
        fitter = self._fitter(dialogue, size, density)
        if size and not request.must_fit:
            fitter.fit()
        else:
            fitter.move_as_due()
        bridged = False
        while True:
            turns = fitter.turns
            window = replace(fitter.window, size=size)
            chunks = self._chunks[request.id] = ChunkReader(request, window, emit)
            try:
                sent = alternating(turns, bridged=bridged)
                body = await asyncio.to_thread(self._body, request, sent, served)
                attempt = partial(self._stream, served, body, chunks, tell)
                await retrying(attempt, self._endpoint.place, tell)
                break
            except ContextOverflow:
                if chunks.accepted or request.must_fit or not fitter.shrink():
                    raise
            except ChatuiError as error:
                # Its template may want a reply between a tool's result and the user's message.
                is_refusal = not (chunks.accepted or isinstance(error, EngineUnavailable))
                if not is_refusal or alternating(turns, bridged=True) == sent:
                    raise
                bridged = True
        finished = chunks.finish()
        self._reasoning_key = chunks.reasoning_key or self._reasoning_key
        if not request.must_fit:
            characters = self._characters(dialogue, turns)
            self._density[dialogue.conversation] = max(1, finished.usage.prompt_tokens) / characters
        if not served.window and served.engine in _LOAD_ON_DEMAND:
            with suppress(ChatuiError):
                emit(Loaded(request.id, self._describe(await asyncio.to_thread(self._server.ask))))
        emit(finished)

    def _body(self, request: Generate, turns: Sequence[Turn], served: ServerInfo) -> dict[str, Any]:
        if served.engine == "Ollama":
            window = self._window(served) if self._settings.ctx_size >= 0 else 0
            return ollama_api.body_for(request, turns, served, window)
        return chat_api.body_for(request, turns, served, self._reasoning_key)

    async def _stream(
        self, served: ServerInfo, body: dict[str, Any], chunks: ChunkReader, tell: Tell
    ) -> None:
        endpoint = self._endpoint
        is_ollama = served.engine == "Ollama"
        url = f"{endpoint.root}/api/chat" if is_ollama else f"{endpoint.url}/chat/completions"
        read = ollama_api.lines if is_ollama else event_data
        with explained(endpoint):
            async with (
                minding_silence(self._settings.server_timeout, endpoint.place, tell) as heard,
                httpx2.AsyncClient(**client_options(endpoint.url)) as client,
                client.stream("POST", url, json=body) as reply,
                aclosing(read(reply)) as events,
            ):
                if reply.status_code != httpx2.codes.OK:
                    await reply.aread()
                    check(endpoint, reply)
                async for data in events:
                    heard()
                    if data.strip() == "[DONE]":
                        return
                    self._take(data, chunks, is_ollama=is_ollama)
        if not chunks.accepted:
            raise ChatuiError(f"{endpoint.place} didn't answer with a stream of events.")
        if chunks.reason is None:
            raise EngineUnavailable(f"The connection to {endpoint.place} ended in mid-reply.")

    def _take(self, data: str, chunks: ChunkReader, *, is_ollama: bool) -> None:
        try:
            value = json.loads(data, parse_int=lambda digits: int(digits[:20]))
            if is_ollama:
                value = ollama_api.as_chunk(value)
            if value.get("error") or not value.keys() & {"choices", "usage"}:
                raise refusal(self._endpoint, httpx2.codes.OK, data)
            chunks.take(value)
        except MALFORMED:
            cause = f"The stream from {self._endpoint.place} has an event that can't be read."
            raise ChatuiError(cause, "The server's log may say why.") from None
