"""How conversations share the KV pool's cells."""

from collections.abc import Sequence

_HEADROOM = 32


def pool_cells(window: int, parallel: int, budget: int) -> int:
    """Never fewer than one window, so that a reply alone always fits."""
    return max(window, min(window * parallel, budget))


def admits(cells: int, running: Sequence[int], wanted: int) -> bool:
    """Whether a job can join those that need `running` cells, and all get somewhere."""
    return not running or sum(running) + wanted + _HEADROOM * (len(running) + 1) <= cells
