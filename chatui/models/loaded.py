"""Which local models are in memory. One that doesn't fit beside the others takes their place."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from chatui.backends import Backend
from chatui.backends.local.probe import usable_memory
from chatui.hardware.fitting import fit_together
from chatui.protocol.messages import Load, Notice

_LOOK_EVERY_S = 0.05


class Loadable(Protocol):
    name: str
    backend: Backend

    def unload(self) -> None: ...


class LoadedModels:
    def __init__(self) -> None:
        self.loads: dict[Loadable, Load] = {}
        """The longest there first."""
        self._uses = Counter[Loadable]()
        self._admitting = asyncio.Lock()

    @contextmanager
    def using(self, model: Loadable) -> Iterator[None]:
        """It isn't unloaded for another meanwhile."""
        self._uses[model] += 1
        try:
            yield
        finally:
            self._uses[model] -= 1

    async def load_or_evict(
        self, model: Loadable, load: Load, tell: Callable[[Notice], None]
    ) -> list[str]:
        """Begin to load it. Returns what the user should know about that."""
        notices = []
        async with self._admitting:
            while model not in self.loads:
                if not self.loads or await self._has_room(load):
                    self.loads[model] = load
                    model.backend.start(load)
                elif other := next(iter(self.loads), None):
                    cause = f"{model.name} and {other.name} don't both fit in memory"
                    tell(Notice(load.id, f"{cause}, so this one waits for its turn."))
                    while self._uses[other]:
                        await asyncio.sleep(_LOOK_EVERY_S)
                    other.unload()
                    tell(Notice(load.id, ""))
                    notices.append(
                        f"{cause}, so {other.name} is unloaded, with its state saved. "
                        "It comes back for its next reply."
                    )
        return notices

    async def _has_room(self, load: Load) -> bool:
        memory = await asyncio.to_thread(usable_memory)
        return fit_together(
            [(e.footprint, e.settings) for e in (load, *self.loads.values())], memory
        )
