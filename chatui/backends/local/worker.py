"""The worker process, as its parent sees it: two pipes, a log and an end."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from chatui.errors import EngineUnavailable
from chatui.files import folders
from chatui.protocol.messages import Event, Failed, Request
from chatui.protocol.pipe import read_events, write_frame

_LOG_LIMIT = 2_000_000
_EXIT_GRACE_S = 120.0  # It saves KV state on its way out, which can be gigabytes.


def log_path() -> Path:
    return folders.logs() / "engine.log"


class Worker:
    """llama.cpp aborts on some errors and prints on others, so it gets a process of its own."""

    def __init__(self, *, logged: bool) -> None:
        self._logged = logged
        with (_usable_log() if logged else Path(os.devnull)).open("ab") as log:
            self._process = subprocess.Popen(
                # -P keeps files in the user's folder from being imported in place of modules.
                [sys.executable, "-P", "-m", "chatui.engine"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                # Ctrl+C is for the front, which then stops the reply in an orderly way.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        self.pid = self._process.pid

    def send(self, request: Request) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # A dead worker is noticed by `events`.
            write_frame(self._process.stdin, request)

    def events(self) -> Iterator[Event]:
        """Blocks between events, and ends when the process does."""
        assert self._process.stdout
        with self._process.stdout as pipe:
            yield from read_events(pipe)
        self._process.wait()

    def exit_failure(self, request: str) -> Failed:
        code = self._process.returncode
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        hint = "If memory ran out, try a smaller --ctx-size or a smaller model."
        hint += f" Its log is {log_path()}" if self._logged else ""
        return Failed(
            request, f"The engine stopped unexpectedly ({how}).", hint, EngineUnavailable.__name__
        )

    def close(self, *, wait: bool = True) -> None:
        """Closing its pipe is what tells the worker to exit."""
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        try:
            self._process.wait(_EXIT_GRACE_S if wait else 0)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _usable_log() -> Path:
    """The log, started afresh once it is large. Having none is no reason not to chat."""
    path = log_path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as log:
            if log.tell() > _LOG_LIMIT:
                log.truncate(0)
    except OSError:
        return Path(os.devnull)
    return path
