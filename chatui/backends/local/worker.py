"""The worker process, as a front sees it: requests, events, a log and an end."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from queue import SimpleQueue

from chatui.errors import EngineUnavailable
from chatui.files import folders
from chatui.hardware.gpu_build import gpu_backend
from chatui.hardware.installing import rebuild_command
from chatui.protocol.messages import Event, Failed, Loaded, Request
from chatui.protocol.pipe import ABORTED, read_events, write_frame

_LOG_LIMIT = 2_000_000
EXIT_GRACE_S = 120.0
IDLE_S = 2.5


def log_path() -> Path:
    return folders.logs() / "engine.log"


def spawn(*arguments: str, logged: bool) -> "subprocess.Popen[bytes]":
    """It holds on to nothing of the front's: not its folder, its terminal or its pipes."""
    variables = dict(os.environ)
    if variables.get("CHATUI_HOME"):
        variables["CHATUI_HOME"] = str(folders.cache().parent)
    if paths := variables.get("PYTHONPATH"):
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    with (_usable_log() if logged else Path(os.devnull)).open("ab") as log:
        return subprocess.Popen(
            # -P keeps files in its folder from being imported in place of modules.
            [sys.executable, "-P", "-m", "chatui.engine", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=Path(sys.executable).anchor,
            env=variables,
            # Ctrl+C is for the front, which then stops the reply in an orderly way.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )


class Worker(ABC):
    """llama.cpp aborts on some errors and prints on others, so it gets a process of its own."""

    def __init__(self, *, logged: bool) -> None:
        self.pid = 0
        self._logged = logged
        self._on_gpu = False
        self._requests: SimpleQueue[Request | None] = SimpleQueue()
        self._cpu_s = -1.0
        self._worked_at = 0.0

    def send(self, request: Request) -> None:
        """Through a thread, since a worker that has stopped reading would block the caller."""
        self._requests.put(request)

    def is_idle(self) -> bool:
        """Whether it has done no work for some seconds, as far as earlier calls have seen."""
        import psutil

        if not self.pid:
            return False
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            family = [process, *process.children()]  # On Windows, Python has a launcher.
            cpu_s = sum(sum(each.cpu_times()[:2]) for each in family)
            if cpu_s != self._cpu_s or process.status() == psutil.STATUS_DISK_SLEEP:
                self._cpu_s = cpu_s
                self._worked_at = time.monotonic()
        return time.monotonic() - self._worked_at > IDLE_S

    def events(self) -> Iterator[Event]:
        """Blocks between events, and ends when the worker or the use of it does."""
        for event in self._read():
            if isinstance(event, Loaded):
                self._on_gpu = event.model.device == "GPU"
            yield event

    @property
    def gpu_failed(self) -> bool:
        """CUDA and Vulkan abort when memory runs out after the model has loaded."""
        return self._on_gpu and self._exit_status in (ABORTED, -signal.SIGABRT)

    def exit_failure(self, request: str) -> Failed:
        code = self._exit_status
        how = signal.strsignal(-code) if code and code < 0 else code and f"exit status {code}"
        hint = "If memory ran out, try a smaller --ctx-size or a smaller model. "
        if self.gpu_failed:
            how = "the GPU failed, most likely for lack of memory"
            hint = "The next message loads the model again, with less of it on the GPU. "
        elif code == -signal.SIGILL:
            rebuild = rebuild_command(gpu_backend())
            hint = f"llama.cpp was compiled for another processor. Compile it here: {rebuild}\n"
        hint += f"Its log is {log_path()}" if self._logged else ""
        cause = f"The engine stopped unexpectedly{f' ({how})' if how else ''}."
        return Failed(request, cause, hint.strip(), EngineUnavailable.__name__)

    @abstractmethod
    def close(self) -> None:
        """Stop using it, and wait for what that takes."""

    @abstractmethod
    def abandon(self) -> None:
        """Stop using it at once."""

    @abstractmethod
    def kill(self) -> None: ...

    @abstractmethod
    def _read(self) -> Iterator[Event]: ...

    @property
    @abstractmethod
    def _exit_status(self) -> int | None: ...


class PrivateWorker(Worker):
    """It has one client, and ends with it. It gets no request until `prepare` has returned."""

    def __init__(self, *, logged: bool, prepare: Callable[[], None] = lambda: None) -> None:
        super().__init__(logged=logged)
        self._process = spawn(logged=logged)
        self.pid = self._process.pid
        threading.Thread(target=self._write, args=(prepare,), daemon=True).start()

    def close(self) -> None:
        """Closing its pipe tells it to save its KV state and exit, which can take a while."""
        self._requests.put(None)
        deadline = time.monotonic() + EXIT_GRACE_S
        while self._process.poll() is None:
            try:
                self._process.wait(1)
            except subprocess.TimeoutExpired:
                if self.is_idle() or time.monotonic() > deadline:
                    self.kill()

    def abandon(self) -> None:
        self.kill()

    def kill(self) -> None:
        self._process.kill()

    def _read(self) -> Iterator[Event]:
        assert self._process.stdout
        with self._process.stdout as pipe:
            yield from read_events(pipe)
        self._process.wait()

    @property
    def _exit_status(self) -> int | None:
        return self._process.returncode

    def _write(self, prepare: Callable[[], None]) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError), self._process.stdin as pipe:  # `events` notices a death.
            prepare()
            while request := self._requests.get():
                write_frame(pipe, request)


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
