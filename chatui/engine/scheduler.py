"""The step loop: admit waiting requests, decode one batch, and let each job take its result."""

import math
import time
import traceback
from collections.abc import Callable
from typing import NamedTuple

from chatui.engine.batching import reading_budget, share_batch
from chatui.engine.job import Job, Workshop
from chatui.engine.reading_ahead import ReadingAhead
from chatui.engine.writing import Writing
from chatui.errors import ChatuiError
from chatui.protocol import Failed, Finished, Generate, ReadAhead

Unwanted = Callable[[Generate | ReadAhead], bool]
"""Says whether something that arrived during a batch has made a request pointless."""


def failure(request: str, error: Exception) -> Failed:
    if isinstance(error, ChatuiError):
        return Failed(request, error.cause, error.hint)
    traceback.print_exception(error)
    return Failed(
        request, f"The engine failed: {error!r}", "This is a bug; the details are in the log."
    )


class _Waiting(NamedTuple):
    request: Generate | ReadAhead
    received: float


class Scheduler:
    def __init__(self, shop: Workshop) -> None:
        self._shop = shop
        self._context = shop.context
        self._pool = shop.pool
        self._emit = shop.emit
        self._waiting: list[_Waiting] = []
        self._jobs: list[Job] = []
        self._reading_rate: float | None = None

    @property
    def busy(self) -> bool:
        return bool(self._jobs or self._waiting)

    def submit(self, request: Generate | ReadAhead) -> None:
        self.cancel_where(lambda earlier: isinstance(earlier, ReadAhead))
        self._waiting.append(_Waiting(request, time.perf_counter()))
        self._waiting.sort(key=lambda waiting: -getattr(waiting.request, "priority", -math.inf))

    def cancel(self, request: str) -> None:
        for waiting in [w for w in self._waiting if w.request.id == request]:
            self._waiting.remove(waiting)
            self._emit(Finished(request, "cancelled"))
        for job in self._jobs:
            if job.request.id == request:
                job.finish("cancelled")
        self._retire()

    def cancel_where(self, condition: Callable[[Generate | ReadAhead], bool]) -> None:
        for request in [*(w.request for w in self._waiting), *(j.request for j in self._jobs)]:
            if condition(request):
                self.cancel(request.id)

    def step(self, unwanted: Unwanted) -> None:
        self._admit()
        if not self._jobs:
            return
        # Adapters belong to the context, so jobs with different sets take turns.
        adapters = self._jobs[0].adapters
        jobs = [job for job in self._jobs if job.adapters.key == adapters.key]
        self._jobs = [job for job in self._jobs if job not in jobs] + jobs
        try:
            self._context.use(adapters)
            self._decode(jobs, unwanted)
        except Exception as error:
            # Nothing is known about the cells of a batch that failed.
            for job in jobs:
                job.sequence.clear()
                if not job.done:
                    job.done = True
                    self._emit(failure(job.request.id, error))
        self._retire()

    def _admit(self) -> None:
        while self._waiting and self._pool.has_room:
            request, received = self._waiting.pop(0)
            try:
                if isinstance(request, Generate):
                    self._jobs.append(Writing(request, self._shop, received))
                else:
                    self._jobs.append(ReadingAhead(request, self._shop))
            except Exception as error:
                self._emit(failure(request.id, error))
            self._retire()

    def _decode(self, jobs: list[Job], unwanted: Unwanted) -> None:
        budget = reading_budget(
            self._context.batch_size - len(self._jobs),
            self._reading_rate,
            abortable=not self._context.model.on_gpu,
            streaming=any(job.streaming for job in self._jobs),
        )
        shares = share_batch([job.pending for job in jobs], budget)
        batch = [(job, job.next_run(n)) for job, n in zip(jobs, shares, strict=True) if n]
        runs = [run for _, run in batch]

        if max(shares) == 1:
            self._context.decode(runs)
        else:
            safeguards = [(job.sequence, job.sequence.safeguard()) for job, _ in batch]
            began = time.perf_counter()
            if not self._context.decode(runs, lambda: any(unwanted(j.request) for j, _ in batch)):
                for sequence, safeguard in safeguards:
                    sequence.undo(safeguard)
                return
            self._reading_rate = sum(shares) / (time.perf_counter() - began)

        index = -1
        for job, run in batch:
            index += len(run.tokens)
            job.advance(run, index)

    def _retire(self) -> None:
        for job in [job for job in self._jobs if job.done]:
            self._jobs.remove(job)
            self._pool.take_back(job.sequence)
