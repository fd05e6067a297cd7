"""The line that is printed for each request. It has counts and causes, and none of the prompt."""

import os
import sys
import threading
import time
from contextlib import suppress
from queue import Full, Queue

from chatui.protocol.messages import Accepted, Delta, Event, Finished, Progress
from chatui.render.sanitise import one_line
from chatui.serve.failures import OVERFLOW, ApiError

_MOST_WAITING = 1000
_FLUSH_S = 0.5


class RequestLog:
    """What one request has cost so far."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._began = time.monotonic()
        self._accepted = Accepted("", 0, 0)
        self._read = self._written = 0
        self._is_finished = False

    def take(self, event: Event) -> None:
        unread = self._accepted.prompt_tokens - self._accepted.cached_tokens
        match event:
            case Accepted():
                self._accepted = event
            case Progress(stage="prefill"):
                self._read = event.done
            case Delta():
                self._read = unread
                self._written = event.written
            case Finished():
                self._read = unread
                self._written = event.usage.completion_tokens
                self._is_finished = True

    def line(self) -> str:
        counts = (
            f"{self._accepted.cached_tokens:,} tokens reused, {self._read:,} read, "
            f"{self._written:,} written, {time.monotonic() - self._began:.1f} s"
        )
        left = "" if self._is_finished else "the client left"
        line = "; ".join(filter(None, [counts, self._accepted.reread, left]))
        warning = self._accepted.warning
        return f"{self._model}: {line}" + (f". {warning}" if warning else "")


def refusal_line(error: ApiError) -> str:
    """The cause of a mistake in a body may quote it, so only the client is told that."""
    if error.status == 400 and error.code != OVERFLOW:
        return f"Refused with 400, for a mistake in {error.param or 'the body'}."
    return f"Refused with {error.status}: {error.cause}"


class Log:
    """It writes in a thread, since a pipe that nobody reads would stop the server."""

    def __init__(self) -> None:
        self._lines = Queue[str | None](_MOST_WAITING)
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def tell(self, text: str) -> None:
        with suppress(Full):
            self._lines.put_nowait(f"{time.strftime('%H:%M:%S')} {one_line(text)[:500]}\n")

    def close(self) -> None:
        with suppress(Full):
            self._lines.put_nowait(None)
            self._writer.join(_FLUSH_S)

    def _write(self) -> None:
        with suppress(OSError):
            while line := self._lines.get():
                os.write(sys.stderr.fileno(), line.encode(errors="replace"))
