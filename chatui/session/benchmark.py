"""Measures a model's rates, and finds the settings under which it is fastest here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from msgspec.structs import replace

from chatui.conversation.message import new_id
from chatui.protocol.messages import Measure, Measured, Progress, Trial
from chatui.session.host import Host

Report = Callable[[Progress], None]

_WRITTEN, _READ = 24, 128
_TYPICAL_READ, _TYPICAL_WRITTEN = 100, 300
_CLEAR_GAIN = 1.05


async def measure(
    host: Host, trials: Sequence[Trial], rounds: int, report: Report
) -> dict[Trial, list[float]]:
    """Tokens a second. The trials take turns, because a machine's speed drifts."""
    rates: dict[Trial, list[float]] = {trial: [] for trial in trials}
    order = tuple(rates) * rounds
    async for event in host.backend.request(Measure(new_id(), order)):
        if isinstance(event, Progress):
            report(event)
        elif isinstance(event, Measured):
            for trial, rate in zip(order, event.rates, strict=True):
                rates[trial].append(rate)
    return rates


def as_configured(host: Host, depth: int, *, read: int = 0, written: int = 0) -> Trial:
    """A trial of reading or of writing, with the settings that a chat would have."""
    settings = host.loading()
    assert host.info
    if written:
        return Trial(settings.flash_attn, host.info.threads, 1, depth, written)
    threads = settings.threads_batch or host.info.threads
    return Trial(settings.flash_attn, threads, host.info.batch_size, depth, read)


@dataclass
class Contest:
    """The first value is the one to beat. `rates` are tokens a second."""

    setting: str
    measure: str
    rates: dict[Any, list[float]] = field(default_factory=dict)

    @property
    def winner(self) -> Any:
        """Another value wins only by a clear margin, and in most rounds."""
        first, best = next(iter(self.rates)), max(self.rates, key=lambda v: median(self.rates[v]))
        gains = [a / b for a, b in zip(self.rates[best], self.rates[first], strict=True)]
        return best if median(gains) >= _CLEAR_GAIN else first


async def tune(host: Host, depth: int, rounds: int, report: Report) -> list[Contest]:
    """Each setting is varied alone, from the host's own."""
    info, settings = await host.load(), host.loading()
    flash = "off" if settings.flash_attn == "off" else "on"
    writing = replace(as_configured(host, depth, written=_WRITTEN), flash_attn=flash)
    reading = replace(as_configured(host, depth, read=_READ), flash_attn=flash)
    counts = [] if info.device == "GPU" else _thread_counts(info.threads, info.logical_cpus)
    sizes = [256, 512, 1024, 2048] if info.device == "GPU" else [64, 128, 256, 512]
    modes = [flash] if "q" in settings.cache_type_v else [flash, "on", "off"]
    plans: dict[str, dict[Any, list[Trial]]] = {
        "threads": {n: [replace(writing, threads=n)] for n in (writing.threads, *counts)},
        "threads_batch": {n: [replace(reading, threads=n)] for n in (reading.threads, *counts)},
        "flash_attn": {
            mode: [replace(trial, flash_attn=mode) for trial in (reading, writing)]
            for mode in modes
        },
        "batch_size": {
            size: [replace(reading, batch=size, tokens=sizes[-1])]
            for size in (reading.batch, *sizes)
        },
    }
    every = [trial for plan in plans.values() for trials in plan.values() for trial in trials]
    rates = await measure(host, every, rounds, report)
    measures = {"threads": "writing", "flash_attn": "a typical turn"}
    return [
        Contest(
            name,
            measures.get(name, "reading"),
            {value: _combined(*(rates[t] for t in trials)) for value, trials in plan.items()},
        )
        for name, plan in plans.items()
    ]


def _thread_counts(physical: int, logical: int) -> list[int]:
    counts = {physical // 2, physical * 3 // 4, physical - 1, physical, logical}
    return sorted(count for count in counts if 1 <= count <= max(physical, logical))


def _combined(first: list[float], writing: list[float] | None = None) -> list[float]:
    """Of reading and writing together: the reply's tokens over the whole turn's time."""
    if writing is None:
        return first
    turns = zip(first, writing, strict=True)
    return [_TYPICAL_WRITTEN / (_TYPICAL_READ / r + _TYPICAL_WRITTEN / w) for r, w in turns]
