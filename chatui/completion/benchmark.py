"""Measures a model's rates, and finds the settings under which it is fastest here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from msgspec.structs import replace

from chatui.conversation.message import new_id
from chatui.models.pool import Model
from chatui.protocol.messages import BenchmarkCase, Measure, Measured, Progress

Report = Callable[[Progress], None]

_DECODE = 24
_PREFILL = 128
_TYPICAL_PREFILL = 100
_TYPICAL_DECODE = 300
_CLEAR_GAIN = 1.05


async def measure(
    model: Model, cases: Sequence[BenchmarkCase], rounds: int, report: Report
) -> dict[BenchmarkCase, list[float]]:
    """Tokens a second. The cases take turns, because a machine's speed drifts."""
    rates: dict[BenchmarkCase, list[float]] = {case: [] for case in cases}
    order = tuple(rates) * rounds
    async for event in model.backend.request(Measure(new_id(), order)):
        if isinstance(event, Progress):
            report(event)
        elif isinstance(event, Measured):
            for case, rate in zip(order, event.rates, strict=True):
                rates[case].append(rate)
    return rates


def as_configured(
    model: Model, depth: int, *, prefill_tokens: int = 0, decode_tokens: int = 0
) -> BenchmarkCase:
    """A case of prefill or of decode, with the settings that a chat would have."""
    settings = model.loading()
    assert model.info
    if decode_tokens:
        return BenchmarkCase(model.info.flash_attn, model.info.threads, 1, depth, decode_tokens)
    threads = settings.threads_batch or model.info.threads
    return BenchmarkCase(
        model.info.flash_attn, threads, model.info.batch_size, depth, prefill_tokens
    )


@dataclass
class TuningTrial:
    """The first value is the one to beat. `rates` are tokens a second."""

    setting: str
    measure: str
    rates: dict[Any, list[float]] = field(default_factory=dict)

    @property
    def winner(self) -> Any:
        """Another value wins only by a clear margin, and in most rounds."""
        first = next(iter(self.rates))
        best = max(self.rates, key=lambda v: median(self.rates[v]))
        gains = [a / b for a, b in zip(self.rates[best], self.rates[first], strict=True)]
        return best if median(gains) >= _CLEAR_GAIN else first


async def tune(model: Model, depth: int, rounds: int, report: Report) -> list[TuningTrial]:
    """Each setting is varied alone, from the model's own."""
    info = await model.load()
    flash = "off" if info.flash_attn == "off" else "on"
    decode = replace(as_configured(model, depth, decode_tokens=_DECODE), flash_attn=flash)
    prefill = replace(as_configured(model, depth, prefill_tokens=_PREFILL), flash_attn=flash)
    counts = [] if info.device == "GPU" else _thread_counts(info.threads, info.logical_cpus)
    sizes = [256, 512, 1024, 2048] if info.device == "GPU" else [64, 128, 256, 512]
    modes = [flash] if "q" in info.cache_type_v else [flash, "on", "off"]
    plans: dict[str, dict[Any, list[BenchmarkCase]]] = {
        "threads": {n: [replace(decode, threads=n)] for n in (decode.threads, *counts)},
        "threads_batch": {n: [replace(prefill, threads=n)] for n in (prefill.threads, *counts)},
        "flash_attn": {
            mode: [replace(case, flash_attn=mode) for case in (prefill, decode)] for mode in modes
        },
        "batch_size": {
            size: [replace(prefill, batch=size, tokens=sizes[-1])]
            for size in (prefill.batch, *sizes)
        },
    }
    every = [case for plan in plans.values() for cases in plan.values() for case in cases]
    rates = await measure(model, every, rounds, report)
    measures = {"threads": "writing", "flash_attn": "a typical turn"}
    return [
        TuningTrial(
            name,
            measures.get(name, "reading"),
            {value: _combined(*(rates[t] for t in cases)) for value, cases in plan.items()},
        )
        for name, plan in plans.items()
    ]


def _thread_counts(physical: int, logical: int) -> list[int]:
    counts = {physical // 2, physical * 3 // 4, physical - 1, physical, logical}
    return sorted(count for count in counts if 1 <= count <= max(physical, logical))


def _combined(first: list[float], decode: list[float] | None = None) -> list[float]:
    """Of prefill and decode together: the reply's tokens over the whole turn's time."""
    if decode is None:
        return first
    turns = zip(first, decode, strict=True)
    return [_TYPICAL_DECODE / (_TYPICAL_PREFILL / r + _TYPICAL_DECODE / w) for r, w in turns]
