"""Requests on their way from the clients' threads to the engine's."""

import threading
from collections import deque
from collections.abc import Callable

from chatui.protocol.messages import (
    AnswerNow,
    Cancel,
    Event,
    Forget,
    Generate,
    Prefill,
    Request,
    Score,
    Work,
)


class RequestQueue:
    """In place of a request, None says that the client has left."""

    def __init__(self) -> None:
        self._requests: deque[tuple[Client, Request | None]] = deque()
        self._changed = threading.Condition()
        self.closed = False

    def put(self, client: "Client", request: Request | None) -> None:
        with self._changed:
            self._requests.append((client, request))
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify()

    def wait(self, timeout: float | None = None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._requests or self.closed, timeout)

    def take(self) -> "tuple[Client, Request | None] | None":
        return self._requests.popleft() if self._requests else None

    def overtakes(self, client: "Client", request: Request) -> bool:
        """Whether what is waiting should end this work. Long native calls ask as they go."""
        if self.closed or not self._requests:
            return self.closed
        return any(
            _overtakes(later, request)
            if sender is client
            else client.background and not sender.background and isinstance(later, Work)
            for sender, later in self._requests.copy()
        )


class Client:
    """One front's use of the engine. Its requests' ids mean nothing to any other."""

    def __init__(self, requests: RequestQueue, emit: Callable[[Event], None]) -> None:
        self._requests = requests
        self.emit = emit
        self.paused = self.background = False
        self.conversations: set[str] = set()
        """The stored ones that it has worked on."""

    def put(self, request: Request) -> None:
        self._requests.put(self, request)

    def leave(self) -> None:
        self._requests.put(self, None)

    def no_longer_wants(self, request: Request) -> bool:
        return self._requests.overtakes(self, request)


def _overtakes(later: Request | None, request: Request) -> bool:
    if later is None:
        return True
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
