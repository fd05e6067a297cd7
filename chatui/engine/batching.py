"""What enters the next batch."""

from collections.abc import Sequence

from chatui.hardware.footprint import BATCH_SIZE

# A fixed size keeps a seeded reply reproducible: logits depend slightly on the batch size.
_CHUNK = 128
_STEP_S = 0.15
_STOP_WITHIN_S = 1.0
_SMALLEST_CHUNK = 8
# llama.cpp plans its graph afresh after each change of adapters, which takes as long as a step.
_TURN_S = 0.2
_HEADROOM = 32


class AdapterRotation:
    """Gives each set of adapters the context for the same time, one after another."""

    def __init__(self) -> None:
        self._order: list[str] = []
        self._since: float | None = None

    def choose(self, wanted: Sequence[str], now: float) -> str:
        order = list(dict.fromkeys([*(key for key in self._order if key in wanted), *wanted]))
        if self._since is None or order[0] != self._order[0]:
            self._since = now
        elif now - self._since >= _TURN_S:
            order = [*order[1:], order[0]]
            self._since = now
        self._order = order
        return order[0]


def prefill_chunk(setting: int, *, on_gpu: bool) -> int:
    return setting or (BATCH_SIZE if on_gpu else _CHUNK)


def prefill_budget(limit: int, rate: float | None, *, all_on_gpu: bool, streaming: bool) -> int:
    """How many prompt tokens one step may prefill, at `rate` tokens a second if that is known.

    A step is sized by time if a streaming reply has to wait for it. A GPU's step can't be aborted,
    so it is too, unless some weights are in RAM. Those are sent to the GPU again for every step,
    and for small steps not at all.
    """
    if streaming:
        timely = int(rate * _STEP_S) if rate else 4 * _SMALLEST_CHUNK
        return min(limit, max(_SMALLEST_CHUNK, timely))
    if all_on_gpu:
        # A step's fixed cost lowers the rate, so without a floor small steps breed smaller ones.
        chunks = round((rate or 0) * _STOP_WITHIN_S / _CHUNK)
        return min(limit, max(1, chunks) * _CHUNK)
    return limit


def share_batch(pending: Sequence[int], budget: int) -> list[int]:
    """How many of its pending tokens each job decodes.

    Jobs that need a single token always get it. The others share the budget, first come first.
    """
    shares = []
    for wanted in pending:
        share = wanted if wanted == 1 else min(wanted, budget)
        budget -= share if wanted > 1 else 0
        shares.append(share)
    return shares


def fits_cell_budget(budget: int, running: Sequence[int], wanted: int) -> bool:
    """Whether a job can join those that need `running` cells, with some left for all to grow."""
    return not running or sum(running) + wanted + _HEADROOM * (len(running) + 1) <= budget
