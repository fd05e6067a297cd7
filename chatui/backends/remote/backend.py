"""A model that another engine serves: llama-server, vLLM or Ollama."""

import asyncio
import json
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from pathlib import PurePath
from typing import Any

import httpx2
from msgspec.structs import replace

from chatui.backends.local.probe import probe
from chatui.backends.remote.chat_api import body_for
from chatui.backends.remote.chunks import ChunkReader, Emit, event_data
from chatui.backends.remote.server import Server, ServerInfo
from chatui.errors import ChatuiError, EngineUnavailable, TooLong, did_you_mean
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import Turn, Window, exchanges, is_pinned
from chatui.protocol.messages import (
    EndThinking,
    Event,
    Finished,
    Forget,
    Generate,
    Load,
    LoadAdapters,
    ModelInfo,
    Progress,
    Task,
)
from chatui.settings import Loading
from chatui.settings.sections import DEFAULT_CONTEXT_CAP

_FULL_SHARE, _KEPT_SHARE = 0.9, 0.75


class RemoteBackend:
    capabilities = frozenset({Capability.THINKING})

    def __init__(self, server: Server) -> None:
        self._server = server
        self._settings = Loading()
        self._known: tuple[ModelInfo, str, ServerInfo] | None = None
        self._replies: dict[str, asyncio.Task[None]] = {}
        self._chunks: dict[str, ChunkReader] = {}
        self._density: dict[str, float] = {}
        """For each conversation, the tokens that a character took in its last turn."""

    def start(self, load: Load) -> None:
        self._settings, self._known = load.settings, None

    async def load(self, on_progress: Callable[[Progress], None] | None = None) -> ModelInfo:
        if self._known is None:
            server_info = await asyncio.to_thread(self._server.info)
            model = self._choose(server_info)
            stated = server_info.models[model] or DEFAULT_CONTEXT_CAP
            info = ModelInfo(
                name=PurePath(model).name.removesuffix(".gguf") or model,
                quantisation="",
                device=self._server.endpoint.place,
                window=self._settings.ctx_size if self._settings.ctx_size > 0 else stated,
                switches_thinking=server_info.switches_thinking,
            )
            self._known = (info, model, server_info)
        return self._known[0]

    async def request(self, request: Task) -> AsyncGenerator[Event, None]:
        if isinstance(request, EndThinking):
            await self._end_thinking(request.reply)
        if isinstance(request, Forget | LoadAdapters | EndThinking):
            yield Finished(request.id, "stop")
            return
        if not isinstance(request, Generate) or request.opening or request.dialogue.raw:
            raise ChatuiError("That needs a model on this machine, not a server's.")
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
        finally:
            self._replies.pop(request.id).cancel()
            self._chunks.pop(request.id, None)

    def cancel(self, request: str) -> None:
        """Closing the connection is how these servers are told."""
        if task := self._replies.get(request):
            task.cancel()

    def cancel_load(self) -> None:
        pass

    def unload(self) -> None:
        pass

    def close(self) -> None:
        pass

    async def _end_thinking(self, reply: str) -> None:
        if not (self._known and (chunks := self._chunks.get(reply))):
            return
        server, (_, model, info) = self._server, self._known
        if info.engine == "llama-server":
            body = {"id": chunks.completion_id, "action": "reasoning_end", "model": model}
            with server.explained():
                async with httpx2.AsyncClient(**server.client_options()) as client:
                    url = f"{server.endpoint.url}/chat/completions/control"
                    if (await client.post(url, json=body, timeout=20)).is_success:
                        return
        hint = "A recent llama-server can. Set reasoning_budget instead."
        raise ChatuiError("This server can't end the thinking in mid-reply.", hint)

    def _choose(self, server_info: ServerInfo) -> str:
        endpoint, names = self._server.endpoint, list(server_info.models)
        for name in (endpoint.model, f"{endpoint.model}:latest"):
            if name in names:
                return name
        if len(names) == 1 and not endpoint.model:
            return names[0]
        what = f"has no model {endpoint.model}" if endpoint.model else f"serves {len(names)} models"
        hint = did_you_mean(endpoint.model, names) if endpoint.model else ""
        hint = hint or f"Name one as {endpoint.url}#NAME: {', '.join(names[:20])}"
        raise ChatuiError(f"{endpoint.place} {what}.", hint if names else "")

    async def _reply(self, request: Generate, emit: Emit) -> None:
        info = await self.load()
        assert self._known
        if request.constraint and request.constraint.kind == "grammar":
            # llama-server ignores a grammar that it can't parse.
            await asyncio.to_thread(probe, request.constraint)
        dialogue, turns = request.dialogue, list(request.dialogue.turns)
        window = replace(dialogue.window, cut=None)

        def drop_to(characters: float) -> bool:
            nonlocal turns, window
            if request.must_fit or not (shorter := _without_oldest(turns, characters)):
                return False
            turns, window = shorter[0], Window(window.size, shorter[1])
            return True

        # A prompt that only just fits would be accepted, and leave no room to answer.
        room = info.window / self._density.get(dialogue.conversation, 1e-9) - len(dialogue.system)
        if _size(turns) > room * _FULL_SHARE:
            drop_to(room * _KEPT_SHARE)
        while True:
            chunks = self._chunks[request.id] = ChunkReader(request, window, emit)
            try:
                await self._stream(body_for(request, turns, *self._known[1:]), chunks)
                break
            except TooLong:
                if chunks.accepted or not drop_to(_size(turns) * _KEPT_SHARE):
                    raise
        finished = chunks.finish()
        if not request.must_fit:
            characters = _size(turns) + len(dialogue.system)
            self._density[dialogue.conversation] = max(1, finished.usage.prompt_tokens) / characters
        emit(finished)

    async def _stream(self, body: dict[str, Any], chunks: ChunkReader) -> None:
        server = self._server
        with server.explained():
            async with (
                httpx2.AsyncClient(**server.client_options()) as client,
                client.stream(
                    "POST", f"{server.endpoint.url}/chat/completions", json=body
                ) as reply,
                aclosing(event_data(reply)) as events,
            ):
                if reply.status_code != httpx2.codes.OK:
                    raise server.refusal(
                        reply.status_code, (await reply.aread()).decode(errors="replace")
                    )
                async for data in events:
                    if data.strip() == "[DONE]":
                        return
                    if "error" in (value := json.loads(data)) or "choices" not in value:
                        raise server.refusal(reply.status_code, data)
                    chunks.take(value)
        if chunks.reason is None:
            raise EngineUnavailable(
                f"The connection to {server.endpoint.place} ended in mid-reply."
            )


def _size(turns: list[Turn]) -> int:
    """In characters, with some for each turn's framing."""
    return sum(len(turn.text) + 16 for turn in turns)


def _without_oldest(turns: list[Turn], characters: float) -> tuple[list[Turn], str] | None:
    """Whole exchanges leave until it is that short. Also gives where the unbroken rest starts."""
    *older, latest = exchanges(turns)
    excess, kept, rest = _size(turns) - characters, list[Turn](), deque(older)
    if all(map(is_pinned, older)):
        return None
    while excess > 0 and not all(map(is_pinned, rest)):
        if is_pinned(exchange := rest.popleft()):
            kept += exchange
        else:
            excess -= _size(exchange)
    unbroken = [turn for exchange in (*rest, latest) for turn in exchange]
    return kept + unbroken, unbroken[0].id
