"""A model on this machine, run by a worker that is shared if it can be, and replaced if it dies."""

import asyncio
import contextlib
import os
import secrets
import threading
from collections.abc import AsyncGenerator
from pathlib import Path

from msgspec.structs import replace

from chatui.backends import LoadWatcher
from chatui.backends.local import engines, shortages
from chatui.backends.local.shared_worker import SharedWorker, can_share
from chatui.backends.local.time_slicer import CpuTimeSlicer
from chatui.backends.local.worker import PrivateWorker, Worker
from chatui.errors import ChatuiError, EngineUnavailable, LoadStopped, NoModel
from chatui.files.fingerprints import Weights
from chatui.hardware.processes import is_suspended
from chatui.protocol.capabilities import Capability
from chatui.protocol.messages import (
    Cancel,
    Event,
    Failed,
    Final,
    Finished,
    Load,
    Loaded,
    ModelInfo,
    Notice,
    Pause,
    Progress,
    Request,
    Task,
    Work,
)

_LOAD = "load"
CHECK_S = 3.0
_SUSPENDED_CHECKS = 3
_PAUSE_WITHIN_S = 10.0


class WorkerGroup:
    """What the workers of one app share: the cores and the memory."""

    def __init__(self) -> None:
        self.time_slicer = CpuTimeSlicer()
        self.leaving: dict[threading.Thread, Worker] = {}
        """Each waits for a worker to exit. So does the next model, as two may not fit in memory."""


class LocalBackend:
    """With `background`, a shared engine's other clients go first."""

    capabilities = frozenset(Capability)

    def __init__(
        self, group: WorkerGroup | None = None, *, logged: bool = True, background: bool = False
    ) -> None:
        self._background = background
        self._group = group or WorkerGroup()
        self._load: Load | None = None
        self._logged = logged
        self._streams: dict[str, asyncio.Queue[Event]] = {}
        self._loading: asyncio.Task[ModelInfo] | None = None
        self._watchers: list[LoadWatcher] = []
        self._given_up = self._stalled = self._paused = False
        self._cancelled: set[str] = set()
        self._weights: Weights | None = None
        self.worker: Worker | None = None

    def start(self, load: Load) -> None:
        if self.worker and self._stalled:
            self.worker.kill()
        self._retire("The model was reloaded.")
        self._load = replace(load, id=_LOAD, background=self._background, client_pid=os.getpid())
        if not self._group.leaving:
            self._ask_for_model()

    async def load(self, on_progress: LoadWatcher | None = None) -> ModelInfo:
        if self._load is None:
            raise NoModel
        if self._loading is None:
            self._given_up = False
            self._loading = asyncio.create_task(self._start_and_load())
            # Its failure may come after all who waited have left.
            self._loading.add_done_callback(lambda task: task.cancelled() or task.exception())
        if on_progress and not self._loading.done():
            self._watchers.append(on_progress)
        loading = self._loading
        await asyncio.wait([loading])  # Others wait for it too, so cancelling this mustn't end it.
        return loading.result()

    async def request(self, request: Task) -> AsyncGenerator[Event, None]:
        if self._loading is None or not self._loading.done():
            await self.load()
        if isinstance(request, Work) and self._is_overwritten():
            cause = "The model's file has been overwritten since it was loaded."
            raise EngineUnavailable(cause, "Load it again: /reload, or start chatui again.")
        with contextlib.ExitStack() as stack:
            if isinstance(request, Work):
                stack.enter_context(self._group.time_slicer.working(self))
            async with contextlib.aclosing(self._open_stream(request.id)) as events:
                self._send(request)
                async for event in events:
                    yield event

    def set_paused(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            self._send(Pause("", paused))

    async def pause(self) -> None:
        self._paused = True
        request = Pause(secrets.token_hex(8), True)
        with contextlib.suppress(ChatuiError, TimeoutError):  # Its own requests report a failure.
            async with asyncio.timeout(_PAUSE_WITHIN_S):
                self._send(request)
                async for _ in self._open_stream(request.id):
                    pass

    def cancel(self, request: str) -> None:
        if request in self._streams:
            self._cancelled.add(request)
            self._send(Cancel(request))

    def cancel_load(self) -> None:
        self._given_up = True
        self.cancel(_LOAD)

    def unload(self) -> None:
        self._retire("The model was closed.")

    def close(self) -> None:
        """It starts no thread, so that it also works while the interpreter exits."""
        if worker := self._detach("The model was closed."):
            try:
                worker.close()
            finally:
                worker.abandon()  # So that Ctrl+C ends the wait.
        while self._group.leaving:
            thread, worker = self._group.leaving.popitem()
            try:
                thread.join()
            finally:
                worker.abandon()

    def _retire(self, reason: str | None = None) -> None:
        """Let the worker save its KV state and exit, without waiting for that."""
        if worker := self._detach(reason):
            thread = threading.Thread(target=worker.close)
            self._group.leaving[thread] = worker
            thread.start()

    def _detach(self, reason: str | None) -> Worker | None:
        """Fail whatever is waiting for the worker. Without a `reason`, it has died."""
        worker = self.worker
        self.worker = self._loading = None
        if worker is None:
            return None
        if _LOAD in self._streams or self._stalled or self._is_overwritten():
            worker.abandon()  # It has nothing to put away, or can't.
        self._stalled = self._paused = False
        for request in list(self._streams):
            if reason is None:
                self._deliver(worker.exit_failure(request))
            elif request == _LOAD:
                self._deliver(Finished(request, "cancelled"))
            else:
                self._deliver(Failed(request, reason, "", EngineUnavailable.__name__))
        return worker

    def _is_overwritten(self) -> bool:
        return bool(self._weights and self._weights.were_overwritten())

    def _ask_for_model(self) -> None:
        assert self._load
        if self.worker:
            return
        load = self._load = replace(self._load, shortages=shortages.count(self._load.path))
        self._weights = None
        with contextlib.suppress(OSError, ValueError):  # The engine says what is wrong.
            self._weights = Weights(Path(os.fsdecode(load.path)))
        if self._logged and can_share(load):
            self.worker = SharedWorker(load)
        else:
            self.worker = PrivateWorker(logged=self._logged, prepare=lambda: _make_room(load))
        self.worker.send(load)

    def _send(self, request: Request) -> None:
        if self.worker:
            self.worker.send(request)

    async def _start_and_load(self) -> ModelInfo:
        task = asyncio.current_task()
        try:
            for leaving in list(self._group.leaving):
                await asyncio.to_thread(leaving.join)
                self._group.leaving.pop(leaving, None)
            if self._given_up or self._loading is not task:
                raise LoadStopped("Loading was stopped.")
            self._ask_for_model()
            events = self._open_stream(_LOAD)
            arguments = (self.worker, asyncio.get_running_loop())
            threading.Thread(target=self._listen, args=arguments, daemon=True).start()
            async for event in events:
                if isinstance(event, Loaded):
                    return event.model
                if isinstance(event, Progress | Notice):
                    for watcher in self._watchers:
                        watcher(event)
            raise LoadStopped("Loading was stopped.")
        except ChatuiError:
            if self._loading is task:
                self._retire("The model didn't load.")
            raise
        finally:
            self._watchers.clear()

    def _open_stream(self, request: str) -> AsyncGenerator[Event, None]:
        self._streams[request] = asyncio.Queue()
        return self._drain(request, self._streams[request])

    async def _drain(
        self, request: str, queue: asyncio.Queue[Event]
    ) -> AsyncGenerator[Event, None]:
        silences = 0
        told = False
        try:
            while True:
                try:
                    async with asyncio.timeout(CHECK_S):
                        event = await queue.get()
                except TimeoutError:
                    if self._paused:
                        continue
                    silences += 1
                    ignores_us = request in self._cancelled and silences > 1
                    gives_up = request in self._cancelled or silences > _SUSPENDED_CHECKS
                    if told and gives_up and self.worker and is_suspended(self.worker.pid):
                        self.worker.kill()
                        self._retire("The engine was suspended, so it has been ended.")
                    elif not told and self.worker and (self.worker.is_idle() or ignores_us):
                        told = self._stalled = True
                        yield Notice(
                            request, "The engine is not responding.", "/reload restarts it."
                        )
                    continue
                if told:
                    yield Notice(request, "")
                silences = 0
                told = False
                if isinstance(event, Failed):
                    raise event.error()
                yield event
                if isinstance(event, Final):
                    return
        finally:
            if self._streams.get(request) is queue:  # Nobody is listening any more.
                self.cancel(request)
                del self._streams[request]
            self._cancelled.discard(request)

    def _listen(self, worker: Worker, loop: asyncio.AbstractEventLoop) -> None:
        # The loop may close before the worker does, which must then still be able to write.
        for event in worker.events():
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(self._receive, worker, event)
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(self._on_exit, worker)

    def _receive(self, worker: Worker, event: Event) -> None:
        if worker is self.worker and isinstance(event, Failed) and not event.id:
            self._retire(event.cause)
        elif worker is self.worker:
            self._stalled = False
            self._deliver(event)

    def _deliver(self, event: Event) -> None:
        if queue := self._streams.get(event.id):
            queue.put_nowait(event)
            if isinstance(event, Final):
                del self._streams[event.id]

    def _on_exit(self, worker: Worker) -> None:
        if worker is self.worker:
            if worker.gpu_failed and self._load:
                shortages.add(self._load)
            self._retire()


def _make_room(load: Load) -> None:
    if not load.vocabulary_only:
        engines.make_room(load, replaces=False)
