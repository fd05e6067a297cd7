"""What a conversation needs from an engine, wherever that runs."""

from collections.abc import AsyncGenerator, Callable
from typing import Protocol, TypeVar

from chatui.protocol.capabilities import Capability
from chatui.protocol.messages import Event, Load, ModelInfo, Notice, Progress, Task

E = TypeVar("E")
LoadWatcher = Callable[[Progress | Notice], None]


class Backend(Protocol):
    capabilities: frozenset[Capability]

    def start(self, load: Load) -> None:
        """Begin to load a model in place of any other, whose requests then fail."""

    async def load(self, on_progress: LoadWatcher | None = None) -> ModelInfo:
        """Wait until the model is ready, starting the engine if it isn't running."""

    def request(self, request: Task) -> AsyncGenerator[Event, None]:
        """The request's events, up to its final one. A failure is raised as `ChatuiError`."""

    def cancel(self, request: str) -> None:
        """End a request early. Its events still run to a final one."""

    def cancel_load(self) -> None:
        """Give up loading, so that whoever waits for it gets `LoadStopped`."""

    def unload(self) -> None:
        """Begin to free the model, without waiting for that."""

    def close(self) -> None:
        """Free the model, and wait until that is done."""


async def outcome(backend: Backend, request: Task, kind: type[E]) -> E:
    """A request's final event, for whoever needs none of those before it."""
    final = [event async for event in backend.request(request)][-1]
    assert isinstance(final, kind)
    return final
