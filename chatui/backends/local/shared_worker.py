"""One client's use of an engine that outlives it: the one that is running, or else a new one."""

import os
import re
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from chatui.backends.local import engines
from chatui.backends.local.worker import Worker, log_path, spawn
from chatui.files import folders
from chatui.files.fingerprints import Weights, digest
from chatui.hardware.fitting import full_window
from chatui.hardware.processes import is_suspended
from chatui.protocol.messages import Event, Load
from chatui.protocol.pipe import ABORTED, GPU_FAILED, decode_event
from chatui.protocol.sharing import EngineRecord, SharingStatus, records
from chatui.settings import Loading

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_GOODBYE_S = 1.0
_LOOK_EVERY_S = 0.1
_START_WITHIN_S = 20
_ENGINE_VARIABLES = ("GGML_", "LLAMA_", "CUDA_", "HIP_", "ROCR_", "HSA_", "VK_", "OMP_", "GOMP_")
_LAST_WORDS = {
    GPU_FAILED: ABORTED,
    "Fatal Python error: Aborted": -signal.SIGABRT,
    "Fatal Python error: Illegal instruction": -signal.SIGILL,
    "Fatal Python error: Segmentation fault": -signal.SIGSEGV,
}


def can_share(load: Load) -> bool:
    """What must leave no trace gets a worker of its own, as it does without a folder to meet in."""
    if load.vocabulary_only or not (load.settings.keep_alive_s and load.settings.cache_disk):
        return False
    with suppress(OSError):
        folders.engines().mkdir(mode=0o700, parents=True, exist_ok=True)
        places = [folders.engines()] if os.name == "nt" else [folders.engines(), Path("/tmp")]
        return all(os.access(place, os.W_OK) for place in places)
    return False


def _key(load: Load) -> str:
    """All that an engine is loaded with, and that a request can't bring with it."""
    window = load.settings.ctx_size if load.footprint.long_rope else -1
    settings = replace(
        load.settings, ctx_size=window, parallel=1, keep_alive="0", model_draft="", mmproj=""
    )
    files = []
    for path in filter(None, (load.path, load.projector, load.draft)):
        with suppress(OSError, ValueError):  # The engine says what is wrong.
            files.append(Weights(Path(os.fsdecode(path))).versions)
    variables = {name: v for name, v in os.environ.items() if name.startswith(_ENGINE_VARIABLES)}
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    fixed = sorted({"threads", "threads_batch"}.intersection(load.flags))
    place = (socket.gethostname(), folders.cache())
    return digest(
        engines.version(), files, settings, sorted(variables.items()), cores, fixed, place
    )


def _suits(first: Load, status: SharingStatus, load: Load) -> bool | None:
    """None until its model has loaded, if that decides it."""
    theirs = first.settings
    ours = load.settings
    enough = not load.sets_parallel and theirs.parallel >= min(ours.parallel, Loading().parallel)
    if not (enough or theirs.parallel == ours.parallel):
        return False
    if ours.ctx_size == theirs.ctx_size:
        return True
    wanted = full_window(ours, load.footprint.trained_context)
    if theirs.ctx_size >= 0:
        return wanted <= full_window(theirs, load.footprint.trained_context)
    return wanted <= status.window if status.window else None


class SharedWorker(Worker):
    """It connects in a thread, since that may have to wait for another engine to leave."""

    def __init__(self, load: Load) -> None:
        super().__init__(logged=True)
        self._load = load
        self._key = _key(load)
        self._record: EngineRecord | None = None
        self._connection: Connection | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0
        self._connected = threading.Event()
        self._ended = threading.Event()
        self._is_read = False
        threading.Thread(target=self._write, daemon=True).start()

    def close(self) -> None:
        self.abandon()
        is_awaited = self._is_read and self._connected.is_set()
        if is_awaited and not self._ended.wait(_GOODBYE_S) and is_suspended(self.pid):
            self.kill()

    def abandon(self) -> None:
        self._requests.put(None)

    def kill(self) -> None:
        if self._record:
            engines.kill(self._record)

    def _read(self) -> Iterator[Event]:
        self._is_read = True
        self._connected.wait()
        with suppress(OSError, EOFError):
            while self._connection:
                yield decode_event(self._connection.recv_bytes())
        self._ended.set()

    @property
    def _exit_status(self) -> int | None:
        """Only its parent is told. Any other client goes by what it logged last."""
        if self._child:
            with suppress(subprocess.TimeoutExpired):
                return self._child.wait(_GOODBYE_S)
        with suppress(OSError), log_path().open("rb") as log:
            log.seek(self._log_start)
            if found := re.findall("|".join(_LAST_WORDS), log.read().decode(errors="replace")):
                return _LAST_WORDS[found[-1]]
        return None

    def _write(self) -> None:
        try:
            with suppress(OSError):
                self._log_start = log_path().stat().st_size
            with suppress(OSError):
                self._connection = self._join() or self._start()
        finally:
            self._connected.set()
        with suppress(OSError):  # `events` notices a death.
            while self._connection and (request := self._requests.get()):
                self._connection.send_bytes(msgspec.msgpack.encode(request))
            if self._connection:
                self._connection.send_bytes(b"")

    def _join(self) -> "Connection | None":
        for record in (record for record in records() if record.key == self._key):
            while greeted := engines.join(record):
                if suits := _suits(record.first_load, greeted.status, self._load):
                    self._record = record
                    self.pid = record.pid
                    return greeted.connection
                with suppress(OSError, EOFError), greeted.connection as connection:
                    connection.send_bytes(b"")
                    connection.poll(_GOODBYE_S)  # Until then it counts us as a client.
                if suits is not None:
                    break
                time.sleep(_LOOK_EVERY_S)
        return None

    def _start(self) -> "Connection | None":
        """Of commands that start at the same instant, the first starts it and the others join."""
        from filelock import FileLock, Timeout

        lock = FileLock(folders.engines() / "starting")
        with suppress(Timeout):  # Its holder must have been suspended.
            lock.acquire(_START_WITHIN_S)
        try:
            return self._join() or self._spawn()
        finally:
            lock.release()

    def _spawn(self) -> "Connection | None":
        load = self._load
        engines.make_room(load, replaces=True)
        first = msgspec.msgpack.encode(replace(load, template=None))
        path = os.path.realpath(load.path)
        record = EngineRecord("", engines.version(), self._key, load.name, path, first)
        self._child = child = spawn("--shared", logged=True)
        threading.Thread(target=child.wait, daemon=True).start()
        assert child.stdin
        assert child.stdout
        with child.stdout:
            with child.stdin:
                child.stdin.write(msgspec.msgpack.encode(record))
            child.stdout.read()
        return self._join()
