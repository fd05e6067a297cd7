"""The step loop: admit waiting requests, decode one batch, and let each job take its result."""

import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from chatui.engine.batching import AdapterRotation, fits_cell_budget, prefill_budget, share_batch
from chatui.engine.jobs.generation import GenerationJob
from chatui.engine.jobs.job import Job, ModelRuntime
from chatui.engine.jobs.prefill import PrefillJob
from chatui.engine.jobs.scoring import ScoringJob
from chatui.engine.native.context import BatchSlice
from chatui.engine.threads import ThreadCount
from chatui.errors import ChatuiError
from chatui.protocol.messages import (
    EngineStatus,
    Failed,
    Finished,
    Generate,
    Prefill,
    Score,
    Waiting,
    Work,
)

_WORTH_SHARING = 16
"""Tokens for which a job waits, to copy them from one that is prefilling them already."""

Unwanted = Callable[[Work], bool]
"""Says whether something that arrived during a batch has made a request pointless."""


def failure(request: str, error: Exception) -> Failed:
    if isinstance(error, ChatuiError):
        kind = next(
            each for each in type(error).__mro__ if each.__module__ == ChatuiError.__module__
        )
        return Failed(request, error.cause, error.hint, kind.__name__)
    traceback.print_exception(error)
    return Failed(
        request, f"The engine failed: {error!r}", "This is a bug; the details are in the log."
    )


def _nan_error(request: Work) -> ChatuiError:
    if names := " + ".join(adapter.name for adapter in request.dialogue.adapters):
        hint = "Its training may have diverged. Try an earlier checkpoint, or a lower scale."
        return ChatuiError(f"With {names}, the model's numbers overflow (NaN).", hint)
    hint = "Its file may be damaged. If not, try --cache-type-k f32 --cache-type-v f32."
    return ChatuiError("The model's numbers overflow (NaN).", hint)


@dataclass(eq=False)
class _Entry:
    """A request in the queue. It becomes a job when it reaches the head."""

    request: Work
    received: float
    job: Job | None = None
    told: bool = False
    copying: bool = False


_FULL_BATCH = 64


class Scheduler:
    def __init__(self, runtime: ModelRuntime, decode: ThreadCount, prefill: ThreadCount) -> None:
        self._decode_threads = decode
        self._prefill_threads = prefill
        self._runtime = runtime
        self._context = runtime.context
        self._pool = runtime.pool
        self._emit = runtime.emit
        self._queue: list[_Entry] = []
        self._jobs: list[Job] = []  # In the order of their admission.
        self._rotation = AdapterRotation()
        self._draft = runtime.draft
        self._drafted_for = ""
        self._prefill_rate: float | None = None
        self.full_batch_rate: float | None = None
        """A few tokens are prefilled far more slowly than many, so only this says how fast."""
        self._next_tile_at = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._jobs or self._queue or (self._draft and self._draft.is_behind))

    def status(self, request: str) -> EngineStatus:
        return EngineStatus(request, len(self._jobs), len(self._queue), self._pool.free_sequences)

    def submit(self, request: Work) -> None:
        # A batch has room for the logits of only one scoring.
        outdated = Prefill | Score if isinstance(request, Score) else Prefill
        self.cancel_where(lambda earlier: isinstance(earlier, outdated))
        self._queue.append(_Entry(request, time.perf_counter()))

    def cancel(self, request: str) -> None:
        for entry in [entry for entry in self._queue if entry.request.id == request]:
            self._queue.remove(entry)
            if entry.job:
                entry.job.finish("cancelled")
            else:
                self._emit(Finished(request, "cancelled"))
        for job in self._jobs:
            if job.request.id == request:
                job.finish("cancelled")
        self._retire()

    def answer_now(self, request: str) -> None:
        for job in (*self._jobs, *(entry.job for entry in self._queue)):
            if isinstance(job, GenerationJob) and job.request.id == request:
                job.answer_now(is_running=job in self._jobs)

    def cancel_where(self, condition: Callable[[Work], bool]) -> None:
        for request in [*(e.request for e in self._queue), *(j.request for j in self._jobs)]:
            if condition(request):
                self.cancel(request.id)

    def step(self, unwanted: Unwanted) -> None:
        self._suspend_excess()
        self._admit()
        if drafting := self._draft or self._runtime.head:
            drafting.context.use_threads(self._decode_threads.count)
        if not self._jobs:
            with suppress(ChatuiError):  # The next reply meets the same failure, and reports it.
                self._catch_draft_up()
            return
        # Adapters belong to the context, so jobs with different sets take turns.
        key = self._rotation.choose([job.adapters.key for job in self._jobs], time.monotonic())
        jobs = [job for job in self._jobs if job.adapters.key == key]
        at_tiles = [job for job in jobs if job.at_tile]
        jobs = [job for job in jobs if not job.at_tile]
        if at_tiles and (not jobs or time.monotonic() >= self._next_tile_at):
            jobs = at_tiles[:1]
        try:
            self._context.use(jobs[0].adapters)
            if jobs[0].at_tile:
                self._read_tile(jobs[0])
            elif len(self._jobs) == 1 and isinstance(jobs[0], GenerationJob) and jobs[0].streaming:
                self._decode_alone(jobs[0])
            else:
                self._decode(jobs, unwanted)
        except FloatingPointError:
            self._recover_from_nan(jobs)
        except Exception as error:
            for job in jobs:
                self._fail(job, error)
        self._retire()

    def _recover_from_nan(self, jobs: list[Job]) -> None:
        """It may have come from another job's cells, so each gets one more try, from nothing."""
        for job in jobs:
            job.sequence.clear()
            if job.met_nan:
                self._fail(job, _nan_error(job.request))
            job.met_nan = True
        self._pool.zero_free_cells()

    def _fail(self, job: Job, error: Exception) -> None:
        job.sequence.clear()  # Nothing is known about the cells of a batch that failed.
        if not job.done:
            job.done = True
            self._emit(failure(job.request.id, error))

    def _suspend_excess(self) -> None:
        """When replies have outgrown the pool, the latest goes back to the head of the queue."""
        while len(self._jobs) > 1 and sum(job.cells for job in self._jobs) > self._context.cells:
            job = self._jobs.pop()
            self._pool.release(job.sequence)
            self._queue.insert(0, _Entry(job.request, 0.0, job))

    def _admit(self) -> None:
        for entry in list(self._queue):
            if isinstance(entry.request, Prefill) and self._jobs:
                return  # It would slow the replies that someone is waiting for.
            try:
                entry.job = entry.job or self._job_for(entry)
                if not self._can_admit(entry.job):
                    self._say_waiting(self._queue[self._queue.index(entry) :])
                    return
                shared = max((job.will_prefill_for(entry.job) for job in self._jobs), default=0)
                entry.copying = shared > (0 if entry.copying else _WORTH_SHARING)
                if entry.copying:
                    self._say_waiting([entry] if shared > self._runtime.chunk else [])
                    continue
                entry.job.resume()
                self._jobs.append(entry.job)
            except Exception as error:
                self._emit(failure(entry.request.id, error))
                self._pool.reclaim([job.sequence for job in self._jobs])
            self._queue.remove(entry)
            self._retire()

    def _job_for(self, entry: _Entry) -> Job:
        if isinstance(entry.request, Generate):
            return GenerationJob(entry.request, self._runtime, entry.received)
        if isinstance(entry.request, Score):
            return ScoringJob(entry.request, self._runtime)
        return PrefillJob(entry.request, self._runtime)

    def _can_admit(self, job: Job) -> bool:
        running = [other.cells for other in self._jobs]
        return bool(self._pool.free_sequences) and fits_cell_budget(
            self._context.cells, running, job.cells_to_resume
        )

    def _say_waiting(self, entries: list[_Entry]) -> None:
        for entry in entries:
            if not entry.told:
                entry.told = True
                self._emit(Waiting(entry.request.id))

    def _read_tile(self, job: Job) -> None:
        """A tile takes seconds and shares no batch, so other replies then get as long."""
        began = time.monotonic()
        self._context.use_threads(self._prefill_threads.count)
        job.read_tile()
        self._next_tile_at = 2 * time.monotonic() - began

    def _catch_draft_up(self) -> bool:
        if not (self._draft and self._draft.is_behind):
            return False
        self._draft.catch_up()
        return True

    def _decode_alone(self, job: GenerationJob) -> None:
        """With no other reply to fill the batch, guesses can."""
        if self._drafted_for != job.request.id:
            job.prepare_draft()
            if job.speculator.drafters and self._catch_draft_up():
                return
            self._drafted_for = job.request.id
        began = time.perf_counter()
        held = len(job.sequence)
        run = job.speculate(self._context.cells - job.cells)
        drafted = time.perf_counter()
        self._pool.free_up(len(run.tokens))
        self._run(self._decode_threads, [run])
        job.advance(run, len(run.tokens) - 1)
        ended = time.perf_counter()
        written = len(job.sequence) - held
        self._runtime.speculation_cost.record(ended - drafted, len(run.tokens) - 1, written)
        job.speculator.record(ended - began, written)
        job.settle()

    def _decode(self, jobs: list[Job], unwanted: Unwanted) -> None:
        budget = prefill_budget(
            min(self._runtime.chunk, self._context.batch_size - len(jobs) + 1),
            self._prefill_rate,
            all_on_gpu=self._context.model.all_on_gpu,
            streaming=any(job.streaming for job in self._jobs),
        )
        shares = share_batch([job.pending for job in jobs], budget)
        self._pool.free_up(sum(shares))
        batch = [(job, job.next_slice(n)) for job, n in zip(jobs, shares, strict=True) if n]
        runs = [run for _, run in batch]

        if max(shares) == 1:
            self._run(self._decode_threads, runs)
        else:
            # Only the CPU can abort a step, and a safeguard copies the whole recurrent state.
            abortable = [] if self._context.model.on_gpu else [job for job, _ in batch]
            safeguards = [(job.sequence, job.sequence.safeguard()) for job in abortable]
            abort = (lambda: any(unwanted(job.request) for job in abortable)) if abortable else None
            began = time.perf_counter()
            if not self._run(self._prefill_threads, runs, abort):
                for sequence, safeguard in safeguards:
                    sequence.undo(safeguard)
                return
            self._prefill_rate = sum(shares) / (time.perf_counter() - began)
            if sum(shares) >= min(_FULL_BATCH, self._runtime.chunk):
                self.full_batch_rate = self._prefill_rate

        index = -1
        for job, run in batch:
            index += len(run.tokens)
            try:
                job.advance(run, index)
            except ChatuiError as error:  # Its own, such as a grammar's: the others go on.
                self._fail(job, error)
        for job, _ in batch:
            job.settle()

    def _run(
        self,
        threads: ThreadCount,
        slices: list[BatchSlice],
        abort: Callable[[], bool] | None = None,
    ) -> bool:
        self._context.use_threads(threads.count)
        if self._context.adapters.key and not slices[-1].outputs:  # To notice a NaN at once.
            slices = [*slices[:-1], slices[-1]._replace(outputs=1)]
        began = time.perf_counter()
        cpu = time.process_time()
        if done := self._context.decode(slices, abort):
            self._context.synchronise()
            if any(each.outputs for each in slices) and self._context.gave_nan:
                raise FloatingPointError
            if self._runtime.head and len(slices) == 1:
                self._runtime.head.take(slices[0])
            now = time.perf_counter()
            kind = (sum(len(s.tokens) for s in slices), self._context.adapters.key)
            threads.record(kind, now - began, time.process_time() - cpu, now)
        return done

    def _retire(self) -> None:
        for job in [job for job in self._jobs if job.done]:
            self._jobs.remove(job)
            self._pool.release(job.sequence)
