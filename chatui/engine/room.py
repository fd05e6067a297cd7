"""How conversations share the KV pool's cells."""

from collections.abc import Sequence

_HEADROOM = 32


def admits(cells: int, running: Sequence[int], wanted: int) -> bool:
    """Whether a job can join those that need `running` cells, and all get somewhere."""
    return not running or sum(running) + wanted + _HEADROOM * (len(running) + 1) <= cells
