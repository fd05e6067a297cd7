"""The kinds of memory that llama.cpp keeps for a model."""

from dataclasses import dataclass

from chatui.protocol.messages import WindowMove


@dataclass(frozen=True)
class MemoryTraits:
    """What a model's memory allows."""

    move: WindowMove = "shift"
    recurrent: bool = False
    sliding_window: int = 0

    @property
    def needs_checkpoints(self) -> bool:
        return self.recurrent or self.sliding_window > 0

    def lookback(self, position: int) -> int:
        """The oldest position that the sliding layers need in order to go on from `position`."""
        return max(0, position - self.sliding_window)


def choose_move(setting: str, *, can_shift: bool) -> WindowMove:
    """A gap works on any memory, but uses up positions, so a shift is better where it is safe."""
    if setting == "reread":
        return "reread"
    return "shift" if can_shift and setting == "auto" else "gap"
