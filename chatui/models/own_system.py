"""Gives a model's own system prompt to every request that has none, whichever front made it."""

from collections.abc import AsyncGenerator

from msgspec.structs import replace

from chatui.backends import Backend, LoadWatcher
from chatui.protocol.messages import (
    Encode,
    Event,
    FitWindow,
    Generate,
    Load,
    ModelInfo,
    Prefill,
    Preview,
    Score,
    Task,
)


class WithSystemPrompt:
    def __init__(self, backend: Backend, system: str) -> None:
        self._backend = backend
        self._system = system
        self.capabilities = backend.capabilities

    def request(self, request: Task) -> AsyncGenerator[Event, None]:
        if isinstance(request, Generate | Score | Encode | Preview | FitWindow | Prefill):
            dialogue = request.dialogue
            if not (dialogue.system or dialogue.raw):
                request = replace(request, dialogue=replace(dialogue, system=self._system))
        return self._backend.request(request)

    def start(self, load: Load) -> None:
        self._backend.start(load)

    async def load(self, on_progress: LoadWatcher | None = None) -> ModelInfo:
        return replace(await self._backend.load(on_progress), system=self._system)

    def cancel(self, request: str) -> None:
        self._backend.cancel(request)

    def cancel_load(self) -> None:
        self._backend.cancel_load()

    def unload(self) -> None:
        self._backend.unload()

    def close(self) -> None:
        self._backend.close()
