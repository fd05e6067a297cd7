"""Lets the user's processes share the engine, and ends it when none has wanted it for a while."""

import math
import os
import sys
import tempfile
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from queue import SimpleQueue

import msgspec
from msgspec.structs import replace

from chatui.engine.event_buffer import EventBuffer
from chatui.engine.request_queue import Client, RequestQueue
from chatui.files.fingerprints import Weights
from chatui.hardware.processes import is_suspended
from chatui.protocol.messages import Event, Failed, Load, Loaded, ModelInfo
from chatui.protocol.pipe import decode_request
from chatui.protocol.sharing import JOIN, STOP, YIELD, EngineRecord, SharingStatus

_LOOK_EVERY_S = 0.5
_FIRST_CLIENT_S = 30.0
_FLUSH_S = 1.0


def _new_address() -> str:
    """A socket's path must be short, which the user's own folders need not be."""
    if sys.platform == "win32":
        return rf"\\.\pipe\chatui-{os.urandom(16).hex()}"
    return f"{tempfile.mkdtemp(prefix='chatui-', dir='/tmp')}/engine"


class _Outbox:
    """It writes in a thread, since a client that is suspended would block the engine."""

    def __init__(self, connection: Connection) -> None:
        self._events = SimpleQueue[Event | None]()
        self.put = self._events.put
        self._writer = threading.Thread(target=self._write, args=(connection,), daemon=True)
        self._writer.start()

    def close(self, timeout: float | None = None) -> None:
        self._events.put(None)
        self._writer.join(timeout)

    def _write(self, connection: Connection) -> None:
        with suppress(OSError):
            while event := self._events.get():
                connection.send_bytes(msgspec.msgpack.encode(event))


class Hub:
    def __init__(self, record: EngineRecord, requests: RequestQueue) -> None:
        self._record = replace(record, address=_new_address(), pid=os.getpid())
        self._requests = requests
        self._path = Path(os.fsdecode(record.path))
        self._weights = self._model_version()
        self._lock = threading.RLock()
        self._clients: list[_Outbox] = []
        self._loads: dict[Client, Load] = {}
        self._info: ModelInfo | None = None
        self._stays_until = time.monotonic() + _FIRST_CLIENT_S
        self._has_been_used = False
        self._listener = Listener(self._record.address, backlog=128)
        partial = self._record.file.with_suffix(".partial")
        partial.write_bytes(msgspec.msgpack.encode(self._record))
        partial.replace(self._record.file)
        for task in (self._accept, self._watch):
            threading.Thread(target=task, daemon=True).start()

    def has_home(self) -> bool:
        """Once the user has deleted that, saving would bring it back."""
        return os.path.exists(self._record.file)

    def stop(self) -> None:
        """Its clients are told at once, so that their next requests go to a new engine."""
        with self._lock:
            for outbox in self._clients:
                outbox.put(Failed("", "The engine was stopped."))
                outbox.put(None)
            self._requests.close()

    def close(self) -> None:
        """For just before the process ends."""
        with self._lock:
            outboxes = list(self._clients)
        for outbox in outboxes:
            outbox.close(_FLUSH_S)
        self._record.remove()

    def _model_version(self) -> object:
        with suppress(OSError, ValueError):
            return Weights(self._path).versions
        return None

    def _watch(self) -> None:
        while True:
            time.sleep(_LOOK_EVERY_S)
            is_obsolete = not self.has_home() or self._model_version() != self._weights
            with self._lock:
                for client, load in self._loads.items():  # Nobody is watching a suspended one.
                    client.background = load.background or is_suspended(load.client_pid)
                if not self._clients and (is_obsolete or time.monotonic() > self._stays_until):
                    return self.stop()

    def _accept(self) -> None:
        while True:
            with suppress(OSError):
                connection = self._listener.accept()
                threading.Thread(target=self._attend, args=(connection,), daemon=True).start()

    def _status(self) -> SharingStatus:
        left = max(0.0, self._stays_until - time.monotonic())
        return SharingStatus(
            len(self._clients),
            None if left == math.inf else left,
            self._info.device if self._info else "",
            self._info.window if self._info else 0,
            self._requests.closed,
        )

    def _attend(self, connection: Connection) -> None:
        with suppress(OSError, EOFError), connection:
            greeting = connection.recv_bytes()
            with self._lock:
                if greeting == STOP or (greeting == YIELD and not self._clients):
                    self.stop()
                connection.send_bytes(msgspec.msgpack.encode(self._status()))
                if joins := greeting == JOIN and not self._requests.closed:
                    self._clients.append(outbox := _Outbox(connection))
            if joins:
                self._serve(connection, outbox)
            elif self._requests.closed:
                threading.Event().wait()

    def _serve(self, connection: Connection, outbox: _Outbox) -> None:
        def send(event: Event) -> None:
            if isinstance(event, Loaded):
                self._info = self._info or event.model
            outbox.put(event)

        client = Client(self._requests, EventBuffer(send).send)
        try:
            with suppress(OSError, EOFError, msgspec.DecodeError):
                while frame := connection.recv_bytes():
                    if isinstance(request := decode_request(frame), Load):
                        with self._lock:
                            self._loads[client] = request
                    client.put(request)
        finally:
            client.leave()
            with self._lock:
                self._clients.remove(outbox)
                if load := self._loads.pop(client, None):
                    self._stay_for(load.settings.keep_alive_s)
            outbox.close()

    def _stay_for(self, seconds: float) -> None:
        """The longest wish holds. An engine whose model never loaded has nothing to stay for."""
        until = time.monotonic() + seconds if self._info else 0.0
        self._stays_until = max(self._stays_until, until) if self._has_been_used else until
        self._has_been_used = True
