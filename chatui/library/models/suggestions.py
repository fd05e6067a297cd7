"""Models to offer to someone who has none."""

from pathlib import Path

import msgspec

from chatui.hardware.fitting import Verdict
from chatui.hardware.memory import Memory

_BESIDE_WEIGHTS_GB = 2.5


class Suggestion(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    gigabytes: float
    memory: int
    can: tuple[str, ...]
    about: str

    def fits_gpu(self, memory: Memory) -> bool:
        """Whole, with its projector and a window."""
        needs = (self.gigabytes + _BESIDE_WEIGHTS_GB) * 1e9
        return needs <= memory.vram and (not memory.unified or self._fits_ram(memory))

    def verdict(self, memory: Memory) -> Verdict:
        if self._fits_ram(memory) or self.fits_gpu(memory):
            return "yes"
        total = memory.total if memory.unified else memory.total + memory.vram
        return "no" if self.gigabytes * 1.1e9 > total else "tight"

    def _fits_ram(self, memory: Memory) -> bool:
        # Machines are sold in binary gigabytes, of which the system keeps some.
        return self.memory * 1e9 <= memory.total + memory.reserved


def suggestions() -> list[Suggestion]:
    data = Path(__file__).with_suffix(".toml").read_bytes()
    return msgspec.toml.decode(data, type=dict[str, list[Suggestion]])["model"]


def best_for_gpu(memory: Memory) -> Suggestion | None:
    """The most capable that runs wholly on it. The list goes from the least to the most."""
    return next((each for each in reversed(suggestions()) if each.fits_gpu(memory)), None)
