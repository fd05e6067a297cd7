"""The step loop: admit waiting requests, decode one batch, and let each job take its result."""

import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

from chatui.engine.batching import AdapterRotation, fits_cell_budget, prefill_budget, share_batch
from chatui.engine.jobs.generation import GenerationJob
from chatui.engine.jobs.job import Job, ModelRuntime
from chatui.engine.jobs.prefill import PrefillJob
from chatui.engine.jobs.scoring import ScoringJob
from chatui.engine.native.context import BatchSlice
from chatui.engine.request_queue import Client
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


class _Rank(IntEnum):
    """Only the jobs of the best rank are decoded, and they take sequences from the others."""

    AWAITED = 0
    READING_AHEAD = 1
    BACKGROUND = 2
    PAUSED = 3


def _rank(work: "Job | _Entry") -> _Rank:
    if work.client.paused:
        return _Rank.PAUSED
    if work.client.background:
        return _Rank.BACKGROUND
    return _Rank.READING_AHEAD if isinstance(work.request, Prefill) else _Rank.AWAITED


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
    client: Client
    job: Job | None
    make_job: Callable[[], Job]
    told: bool = False
    copying: bool = False


_FULL_BATCH = 64


def _job_for(request: Work, runtime: ModelRuntime, received: float) -> Job:
    if isinstance(request, Generate):
        return GenerationJob(request, runtime, received)
    if isinstance(request, Score):
        return ScoringJob(request, runtime)
    return PrefillJob(request, runtime)


def _any_is_unwanted(jobs: list[Job]) -> bool:
    return any(job.client.no_longer_wants(job.request) for job in jobs)


class Scheduler:
    def __init__(self, runtime: ModelRuntime, decode: ThreadCount, prefill: ThreadCount) -> None:
        self._decode_threads = decode
        self._prefill_threads = prefill
        # Not the runtime itself, whose builder holds its client's text and must go when that does.
        self._chunk = runtime.chunk
        self._speculation_cost = runtime.speculation_cost
        self._head = runtime.head
        self._context = runtime.context
        self._pool = runtime.pool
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
        has_work = any(_rank(work) < _Rank.PAUSED for work in self._all_work)
        return has_work or bool(self._draft and self._draft.is_behind and not self._jobs)

    @property
    def _all_work(self) -> list[Job | _Entry]:
        return [*self._queue, *self._jobs]

    def status(self, request: str) -> EngineStatus:
        return EngineStatus(request, len(self._jobs), len(self._queue), self._pool.free_sequences)

    def submit(self, request: Work, runtime: ModelRuntime) -> None:
        client = runtime.client
        outdated = Prefill | Score if isinstance(request, Score) else Prefill
        self.cancel_where(lambda earlier: isinstance(earlier, outdated), client)
        make_job = partial(_job_for, request, runtime, time.perf_counter())
        self._queue.append(_Entry(request, client, None, make_job))

    def answer_now(self, request: str, client: Client) -> None:
        for job in (*self._jobs, *(entry.job for entry in self._queue)):
            if isinstance(job, GenerationJob) and (job.request.id, job.client) == (request, client):
                job.answer_now(is_running=job in self._jobs)

    def cancel_where(self, condition: Callable[[Work], bool], client: Client | None = None) -> None:
        """Of that client, or of any."""
        for work in self._all_work:
            if not (condition(work.request) and client in (None, work.client)):
                continue
            if isinstance(work, _Entry):
                self._queue.remove(work)
            if job := work.job if isinstance(work, _Entry) else work:
                job.finish("cancelled")
            else:
                work.client.emit(Finished(work.request.id, "cancelled"))
        self._retire()

    def step(self) -> None:
        self._suspend_excess()
        self._admit()
        if drafting := self._draft or self._head:
            drafting.context.use_threads(self._decode_threads.count)
        if not self._jobs:
            with suppress(ChatuiError):  # The next reply meets the same failure, and reports it.
                self._catch_draft_up()
            return
        if (best := min(map(_rank, self._jobs))) is _Rank.PAUSED:
            return
        ranking = [job for job in self._jobs if _rank(job) is best]
        # Adapters belong to the context, so jobs with different sets take turns.
        key = self._rotation.choose([job.adapters.key for job in ranking], time.monotonic())
        jobs = [job for job in ranking if job.adapters.key == key]
        at_tiles = [job for job in jobs if job.at_tile]
        jobs = [job for job in jobs if not job.at_tile]
        if at_tiles and (not jobs or time.monotonic() >= self._next_tile_at):
            jobs = at_tiles[:1]
        try:
            self._context.use(jobs[0].adapters)
            if jobs[0].at_tile:
                self._read_tile(jobs[0])
            elif len(ranking) == 1 and isinstance(jobs[0], GenerationJob) and jobs[0].streaming:
                self._decode_alone(jobs[0])
            else:
                self._decode(jobs, streaming=any(job.streaming for job in ranking))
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
            job.client.emit(failure(job.request.id, error))

    def _suspend_excess(self) -> None:
        """For when replies have outgrown the pool."""
        while len(self._jobs) > 1 and sum(job.cells for job in self._jobs) > self._context.cells:
            self._suspend_least()

    def _suspend_least(self) -> None:
        """The latest of the lowest rank goes back to the head of the queue."""
        job = max(reversed(self._jobs), key=_rank)
        self._jobs.remove(job)
        self._pool.release(job.sequence)
        self._queue.insert(0, _Entry(job.request, job.client, job, lambda: job))

    def _admit(self) -> None:
        waiting = sorted(self._queue, key=_rank)
        for at, entry in enumerate(waiting):
            if self._must_wait(entry):
                continue
            try:
                entry.job = entry.job or entry.make_job()
                if not self._make_room(entry.job):
                    self._say_waiting(waiting[at:])
                    return
                peers = (job for job in self._jobs if _rank(job) is _rank(entry))
                shared = max((job.will_prefill_for(entry.job) for job in peers), default=0)
                entry.copying = shared > (0 if entry.copying else _WORTH_SHARING)
                if entry.copying:
                    self._say_waiting([entry] if shared > self._chunk else [])
                    continue
                entry.job.resume()
                self._jobs.append(entry.job)
            except Exception as error:
                entry.client.emit(failure(entry.request.id, error))
                self._pool.reclaim([job.sequence for job in self._jobs])
            self._queue.remove(entry)
            self._retire()

    def _must_wait(self, entry: _Entry) -> bool:
        rank = _rank(entry)
        if rank is _Rank.PAUSED or any(_rank(job) < rank for job in self._jobs):
            return True
        # A batch has room for the logits of only one scoring.
        peers = (job for job in self._jobs if _rank(job) is rank)
        return isinstance(entry.request, Score) and any(isinstance(j, ScoringJob) for j in peers)

    def _make_room(self, job: Job) -> bool:
        def has_room() -> bool:
            running = [other.cells for other in self._jobs]
            fits = fits_cell_budget(self._context.cells, running, job.cells_to_resume)
            return fits and bool(self._pool.free_sequences)

        while not has_room() and any(_rank(other) > _rank(job) for other in self._jobs):
            self._suspend_least()
        return has_room()

    def _say_waiting(self, entries: list[_Entry]) -> None:
        for entry in entries:
            if not entry.told:
                entry.told = True
                entry.client.emit(Waiting(entry.request.id))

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
        run = job.speculate(self._context.cells - sum(each.cells for each in self._jobs))
        drafted = time.perf_counter()
        self._pool.free_up(len(run.tokens))
        self._run(self._decode_threads, [run])
        job.advance(run, len(run.tokens) - 1)
        ended = time.perf_counter()
        written = len(job.sequence) - held
        self._speculation_cost.record(ended - drafted, len(run.tokens) - 1, written)
        job.speculator.record(ended - began, written)
        job.settle()

    def _decode(self, jobs: list[Job], *, streaming: bool) -> None:
        budget = prefill_budget(
            min(self._chunk, self._context.batch_size - len(jobs) + 1),
            self._prefill_rate,
            all_on_gpu=self._context.model.all_on_gpu,
            streaming=streaming,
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
            abort = partial(_any_is_unwanted, abortable) if abortable else None
            began = time.perf_counter()
            if not self._run(self._prefill_threads, runs, abort):
                for sequence, safeguard in safeguards:
                    sequence.undo(safeguard)
                return
            self._prefill_rate = sum(shares) / (time.perf_counter() - began)
            if sum(shares) >= min(_FULL_BATCH, self._chunk):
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
            if self._head and len(slices) == 1:
                self._head.take(slices[0])
            now = time.perf_counter()
            kind = (sum(len(s.tokens) for s in slices), self._context.adapters.key)
            threads.record(kind, now - began, time.process_time() - cpu, now)
        return done

    def _retire(self) -> None:
        for job in [job for job in self._jobs if job.done]:
            self._jobs.remove(job)
            self._pool.release(job.sequence)
