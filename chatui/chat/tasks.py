"""A session's background tasks."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class Tasks:
    """Tasks that are cancelled together. A bug in one goes to the loop's exception handler."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def __bool__(self) -> bool:
        return bool(self._running)

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.result())

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def wait(self) -> None:
        while self._running:
            await asyncio.wait(self._running)
