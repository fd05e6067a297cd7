"""Events on their way to the front."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from chatui.protocol.messages import Delta, Event, Loaded

# Each event wakes the front, which takes a core from the decoding threads and so stalls them all.
_INTERVAL_S = 0.06
_SCARCE_INTERVAL_S = 0.15


class EventBuffer:
    """Merges a fast reply's tokens into fewer events. The first token is never held back."""

    def __init__(self, write: Callable[[Event], None]) -> None:
        self._write = write
        self._held: dict[str, Delta] = {}
        self._written_at = 0.0
        self._interval = _INTERVAL_S

    def send(self, event: Event) -> None:
        if isinstance(event, Loaded) and event.model.takes_every_core:
            self._interval = _SCARCE_INTERVAL_S
        if not isinstance(event, Delta):
            self._flush()
            self._write(event)
            self._written_at = 0.0
            return
        if held := self._held.get(event.id):
            text = held.text + event.text
            reasoning = held.reasoning + event.reasoning
            logprobs = held.logprobs + event.logprobs
            event = replace(event, text=text, reasoning=reasoning, logprobs=logprobs)
        self._held[event.id] = event
        if (now := time.monotonic()) - self._written_at >= self._interval or event.written == 1:
            self._flush()
            self._written_at = now

    def _flush(self) -> None:
        for delta in self._held.values():
            self._write(delta)
        self._held.clear()
