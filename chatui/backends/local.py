"""A model on this machine, run by a worker process that is restarted if it dies."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncGenerator, Callable

from chatui.backends.worker import Worker
from chatui.errors import ChatuiError, LoadStopped
from chatui.protocol import (
    Cancel,
    Event,
    Failed,
    Final,
    Load,
    Loaded,
    ModelInfo,
    Progress,
    Request,
    Task,
)


class LocalBackend:
    """Loading starts at once, so that it overlaps with whatever the front does to get ready."""

    def __init__(self, load: Load, *, logged: bool = True) -> None:
        self._load = load
        self._logged = logged
        self._streams: dict[str, asyncio.Queue[Event]] = {}
        self._loading: asyncio.Task[ModelInfo] | None = None
        self._watchers: list[Callable[[Progress], None]] = []
        self.worker: Worker | None = self._spawn()

    async def load(self, on_progress: Callable[[Progress], None] | None = None) -> ModelInfo:
        if self._loading is None:
            self.worker = self.worker or self._spawn()
            events = self._open_stream(self._load.id)
            arguments = (self.worker, asyncio.get_running_loop())
            threading.Thread(target=self._listen, args=arguments, daemon=True).start()
            self._loading = asyncio.create_task(self._finish_loading(events))
        if on_progress and not self._loading.done():
            self._watchers.append(on_progress)
        return await asyncio.shield(self._loading)

    async def request(self, request: Task) -> AsyncGenerator[Event, None]:
        if self._loading is None or not self._loading.done():
            await self.load()
        async with contextlib.aclosing(self._open_stream(request.id)) as events:
            self._send(request)
            async for event in events:
                yield event

    def cancel(self, request: str) -> None:
        if request in self._streams:
            self._send(Cancel(request))

    def cancel_load(self) -> None:
        self.cancel(self._load.id)

    def close(self) -> None:
        worker, self.worker, self._loading = self.worker, None, None
        if worker:
            # A worker that is still loading has nothing to put away.
            worker.close(wait=self._load.id not in self._streams)

    def _spawn(self) -> Worker:
        worker = Worker(logged=self._logged)
        worker.send(self._load)
        return worker

    def _send(self, request: Request) -> None:
        if self.worker:
            self.worker.send(request)

    async def _finish_loading(self, events: AsyncGenerator[Event, None]) -> ModelInfo:
        try:
            async for event in events:
                if isinstance(event, Loaded):
                    return event.model
                if isinstance(event, Progress):
                    for watcher in self._watchers:
                        watcher(event)
            raise LoadStopped("Loading was stopped.")
        except ChatuiError:
            self.close()
            raise
        finally:
            self._watchers.clear()

    def _open_stream(self, request: str) -> AsyncGenerator[Event, None]:
        self._streams[request] = asyncio.Queue()
        return self._drain(request, self._streams[request])

    async def _drain(
        self, request: str, queue: asyncio.Queue[Event]
    ) -> AsyncGenerator[Event, None]:
        try:
            while True:
                event = await queue.get()
                if isinstance(event, Failed):
                    raise ChatuiError(event.cause, event.hint)
                yield event
                if isinstance(event, Final):
                    return
        finally:
            if self._streams.get(request) is queue:  # Nobody is listening any more.
                self.cancel(request)
                del self._streams[request]

    def _listen(self, worker: Worker, loop: asyncio.AbstractEventLoop) -> None:
        # The loop may close before the worker does, which must then still be able to write.
        for event in worker.events():
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(self._deliver, event)
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(self._mourn, worker)

    def _deliver(self, event: Event) -> None:
        if queue := self._streams.get(event.id):
            queue.put_nowait(event)
            if isinstance(event, Final):
                del self._streams[event.id]

    def _mourn(self, worker: Worker) -> None:
        if worker is self.worker:
            self.close()
            for request in list(self._streams):
                self._deliver(worker.obituary(request))
