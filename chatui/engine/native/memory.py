"""The kinds of memory that llama.cpp keeps for a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MemoryTraits:
    """What a model's memory allows."""

    shifts: bool = True
    recurrent: bool = False
    sliding_window: int = 0

    @property
    def needs_checkpoints(self) -> bool:
        return self.recurrent or self.sliding_window > 0

    def lookback(self, position: int) -> int:
        """The oldest cell that the sliding layers need in order to go on from `position`."""
        return max(0, position - self.sliding_window)
