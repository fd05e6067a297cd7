"""Requests on their way from the pipe's thread to the engine's."""

import threading
from collections import deque

from chatui.protocol.messages import AnswerNow, Cancel, Forget, Generate, Prefill, Request, Score


class RequestQueue:
    def __init__(self) -> None:
        self._requests: deque[Request] = deque()
        self._changed = threading.Condition()
        self.closed = False

    def put(self, request: Request) -> None:
        with self._changed:
            self._requests.append(request)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify()

    def wait(self, timeout: float | None = None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._requests or self.closed, timeout)

    def take(self) -> Request | None:
        return self._requests.popleft() if self._requests else None

    def overtakes(self, request: Request) -> bool:
        """Whether what is waiting should end this work. Long native calls ask as they go."""
        if self.closed or not self._requests:
            return self.closed
        return any(_overtakes(later, request) for later in self._requests.copy())


def _overtakes(later: Request, request: Request) -> bool:
    if isinstance(later, Cancel):
        return later.id == request.id
    if isinstance(later, AnswerNow):
        return later.reply == request.id
    if isinstance(request, Prefill) and isinstance(later, Generate):
        # The reply would only have to prefill the same batch again.
        ours = request.dialogue
        theirs = later.dialogue
        alike = all(
            getattr(ours, a) == getattr(theirs, a) for a in ("conversation", "preamble", "adapters")
        )
        return not (
            alike and (not request.draft or theirs.turns[-1].text.startswith(request.draft))
        )
    return isinstance(request, Prefill) and isinstance(later, Prefill | Score | Forget)
