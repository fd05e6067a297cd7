"""Times prefill and decode on contexts of their own, as llama-bench does."""

import random
import time
from collections.abc import Callable

from msgspec.structs import replace

from chatui.engine.native.context import BatchSlice, Context
from chatui.engine.native.model import LlamaModel, LoadCancelled
from chatui.hardware.cpus import usable_cores
from chatui.hardware.footprint import BATCH_SIZE
from chatui.protocol.messages import BenchmarkCase, Event, Measure, Measured, Progress
from chatui.settings import Loading


class Benchmark:
    """Prefills each depth once for each kind of attention, and removes a case's tokens after it."""

    def __init__(
        self,
        model: LlamaModel,
        settings: Loading,
        request: Measure,
        emit: Callable[[Event], None],
        unwanted: Callable[[], bool],
    ) -> None:
        self._model = model
        self._settings = settings
        self._request = request
        self._emit = emit
        self._unwanted = unwanted
        self._contexts: dict[tuple[str, int], tuple[Context, bytearray | None]] = {}
        self._chance = random.Random(0)

    def run(self) -> Measured:
        rates = []
        cases = self._request.cases
        for done, case in enumerate(cases):
            self._emit(Progress(self._request.id, "measuring", done, len(cases)))
            context, checkpoint = self._prepared(case)
            context.use_threads(case.threads or usable_cores())
            began = time.perf_counter()
            self._feed(context, case.depth, case.tokens, case.batch)
            rates.append(case.tokens / (time.perf_counter() - began))
            self._rewind(context, case.depth, checkpoint)
        return Measured(self._request.id, tuple(rates))

    def _prepared(self, case: BenchmarkCase) -> tuple[Context, bytearray | None]:
        if (key := (case.flash_attn, case.depth)) not in self._contexts:
            alike = [t for t in self._request.cases if (t.flash_attn, t.depth) == key]
            batch = max(t.batch for t in alike)
            threads = max(t.threads for t in alike)
            settings = replace(self._settings, flash_attn=case.flash_attn, batch_size=batch)
            cells = case.depth + max(t.tokens for t in alike) + 1
            threads = threads or usable_cores()
            context = Context(self._model, settings, cells=cells, sequences=1, threads=threads)
            self._feed(context, 0, case.depth, BATCH_SIZE)
            recurrent = self._model.recurrent and case.depth
            checkpoint = context.save(0, checkpoint=True) if recurrent else None
            self._feed(context, case.depth, 1, 1)  # The first step also pages the weights in.
            self._rewind(context, case.depth, checkpoint)
            self._contexts[key] = (context, checkpoint)
        return self._contexts[key]

    def _feed(self, context: Context, start: int, count: int, batch: int) -> None:
        for at in range(start, start + count, batch):
            if self._unwanted():
                raise LoadCancelled
            size = min(batch, start + count - at)
            tokens = self._chance.choices(range(self._model.vocabulary.size), k=size)
            context.decode([BatchSlice(0, at, tokens, outputs=1)])
            context.synchronise()

    def _rewind(self, context: Context, depth: int, checkpoint: bytearray | None) -> None:
        if checkpoint:
            context.restore(0, checkpoint, checkpoint=True)
        context.truncate(0, depth)
