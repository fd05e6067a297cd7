"""Requests on their way from the pipe's thread to the engine's."""

import threading
from collections import deque

from chatui.protocol import Cancel, Request


class Inbox:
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

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._requests or self.closed)

    def take(self) -> Request | None:
        return self._requests.popleft() if self._requests else None

    def cancels(self, request: str) -> bool:
        """Whether what is waiting ends this request. Long native calls ask, in order to give up."""
        if not self._requests:
            return self.closed
        return self.closed or Cancel(request) in self._requests.copy()
