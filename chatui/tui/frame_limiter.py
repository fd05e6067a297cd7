"""Decides when a stream of changes is drawn."""

import asyncio
import time
from collections.abc import Callable

_FASTEST_S = 1 / 20
_SLOWEST_S = 1 / 5
# Decoding threads wait for each other, so whatever the interface takes from one core slows all.
_CPU_SHARE = 0.08
_SCARCE_CPU_SHARE = 0.03


class FrameLimiter:
    """All panes draw in the same frame: at most 20 a second, and fewer where they cost more."""

    def __init__(self) -> None:
        self._wanted: dict[Callable[[], None], None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._drawn_at = self._cpu_at = 0.0
        self._cost = 0.0
        self.scarce = False
        """Whether the model has no core to spare."""

    def request(self, draw: Callable[[], None]) -> None:
        self._wanted[draw] = None
        if self._timer is None:
            share = _SCARCE_CPU_SHARE if self.scarce else _CPU_SHARE
            interval = min(max(self._cost / share, _FASTEST_S), _SLOWEST_S)
            delay = max(0.0, self._drawn_at + interval - time.monotonic())
            self._timer = asyncio.get_running_loop().call_later(delay, self._frame)

    def cancel(self, draw: Callable[[], None]) -> None:
        self._wanted.pop(draw, None)

    def _frame(self) -> None:
        self._timer = None
        now = time.monotonic()
        cpu = time.process_time()
        if now - self._drawn_at < 2 * _SLOWEST_S:  # After a pause, the CPU went to other things.
            self._cost += (cpu - self._cpu_at - self._cost) / 4
        self._drawn_at = now
        self._cpu_at = cpu
        wanted = self._wanted
        self._wanted = {}
        for draw in wanted:
            draw()
