"""Has workers take turns on the cores. Their threads spin, so two at once would both crawl."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

_TURN_S = 0.25


class Pausable(Protocol):
    def set_paused(self, paused: bool) -> None: ...

    async def pause(self) -> None:
        """Returns once it has finished the batch that it is in."""


class CpuTimeSlicer:
    def __init__(self) -> None:
        self._requests = Counter[Pausable]()
        """Of each that has work. The first has its turn."""
        self._rotation: asyncio.Task[None] | None = None
        self._turn_over = asyncio.Event()

    @contextmanager
    def working(self, worker: Pausable) -> Iterator[None]:
        if self._requests and worker not in self._requests:
            worker.set_paused(True)
            if self._rotation is None or self._rotation.done():
                self._rotation = asyncio.create_task(self._rotate())
        self._requests[worker] += 1
        try:
            yield
        finally:
            self._requests[worker] -= 1
            if not self._requests[worker]:
                if worker is next(iter(self._requests)):
                    self._turn_over.set()
                del self._requests[worker]
                worker.set_paused(False)

    async def _rotate(self) -> None:
        while self._requests:
            (worker := next(iter(self._requests))).set_paused(False)
            if len(self._requests) == 1:
                return
            self._turn_over = asyncio.Event()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._turn_over.wait(), _TURN_S)
            if worker in self._requests and len(self._requests) > 1:
                await worker.pause()
                if count := self._requests.pop(worker, 0):
                    self._requests[worker] = count
