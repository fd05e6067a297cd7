"""Events on their way to the front."""

import time
from collections.abc import Callable

from chatui.protocol import Delta, Event

# Each event wakes the front, which takes a core from the decoding threads and so stalls them all.
_INTERVAL_S = 0.06


class Outbox:
    """Merges a fast reply's tokens into fewer events. The first token is never held back."""

    def __init__(self, write: Callable[[Event], None]) -> None:
        self._write = write
        self._held: dict[str, Delta] = {}
        self._written_at = 0.0

    def send(self, event: Event) -> None:
        if not isinstance(event, Delta):
            self._flush()
            self._write(event)
            self._written_at = 0.0
            return
        if held := self._held.get(event.id):
            text, reasoning = held.text + event.text, held.reasoning + event.reasoning
            event = Delta(
                event.id, text, reasoning, event.used, event.written, held.odds + event.odds
            )
        self._held[event.id] = event
        if (now := time.monotonic()) - self._written_at >= _INTERVAL_S or event.written == 1:
            self._flush()
            self._written_at = now

    def _flush(self) -> None:
        for delta in self._held.values():
            self._write(delta)
        self._held.clear()
