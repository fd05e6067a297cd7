"""The user's shared engines: greeting them, stopping them, and making room among them."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

import chatui
from chatui.backends.local.probe import usable_memory
from chatui.backends.local.worker import EXIT_GRACE_S
from chatui.files.fingerprints import digest, file_version
from chatui.hardware.fitting import fit_together
from chatui.hardware.processes import is_suspended
from chatui.protocol.messages import Forget, Load, Request, Save
from chatui.protocol.sharing import JOIN, LOOK, STOP, YIELD, EngineRecord, SharingStatus, records

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_ANSWER_S = 10.0
_LOOK_EVERY_S = 0.25
_ENGINE_PACKAGES = ("engine", "protocol", "hardware", "settings", "files")


class Greeted(NamedTuple):
    connection: "Connection"
    status: SharingStatus


@cache
def version() -> str:
    """A checkout changes without getting a new number, so this goes by the files."""
    package = Path(chatui.__file__).parent
    sources = [path for name in _ENGINE_PACKAGES for path in (package / name).rglob("*.py")]
    if (library := find_spec("llama_cpp")) and library.origin:
        sources.append(Path(library.origin))
    return digest(chatui.__version__, sorted(map(file_version, sources)))


def greet(record: EngineRecord, greeting: bytes) -> Greeted | None:
    """None for an engine that has died or doesn't answer, which is then forgotten."""
    from multiprocessing.connection import Client

    with suppress(OSError, EOFError, msgspec.DecodeError):
        connection: Any = Client(record.address)  # Windows has a type of its own.
        connection.send_bytes(greeting)
        if _hears_from(record, connection, _ANSWER_S):
            return Greeted(
                connection, msgspec.msgpack.decode(connection.recv_bytes(), type=SharingStatus)
            )
    record.remove()
    return None


def _hears_from(record: EngineRecord, connection: "Connection", seconds: float) -> bool:
    """An engine that a signal has stopped would hold its memory for ever, so it is killed."""
    deadline = time.monotonic() + seconds
    while not connection.poll(_LOOK_EVERY_S):
        if is_suspended(record.pid) or time.monotonic() > deadline:
            kill(record)
            return False
    return True


def kill(record: EngineRecord) -> None:
    import psutil

    with suppress(psutil.Error):
        if "chatui.engine" in (process := psutil.Process(record.pid)).cmdline():
            process.kill()


def await_exit(record: EngineRecord, connection: "Connection") -> None:
    with suppress(OSError), connection:  # On Windows, a closed pipe is an error.
        _hears_from(record, connection, EXIT_GRACE_S)
    record.remove()


def join(record: EngineRecord) -> Greeted | None:
    """An engine that is leaving takes no client, and is waited for."""
    if (greeted := greet(record, JOIN)) and greeted.status.is_leaving:
        await_exit(record, greeted.connection)
        return None
    return greeted


def running() -> Iterator[tuple[EngineRecord, SharingStatus]]:
    for record in records():
        if is_suspended(record.pid):
            yield record, SharingStatus(0, None, "suspended", 0, is_leaving=False)
        elif greeted := greet(record, LOOK):
            greeted.connection.close()
            yield record, greeted.status


def stop(record: EngineRecord, *, only_if_idle: bool = False) -> bool:
    """Whether it has gone. It saves its cache first."""
    if greeted := greet(record, YIELD if only_if_idle else STOP):
        if not greeted.status.is_leaving:
            greeted.connection.close()
            return False
        await_exit(record, greeted.connection)
    return True


def make_room(load: Load, *, replaces: bool) -> None:
    """Stop idle engines, the oldest first, until the model fits beside those that are left.

    If it `replaces` them, idle ones of the same file or of another version go in any case.
    """
    staying = []
    for record in records():
        is_ours = record.version == version()
        is_outdated = not is_ours or os.path.realpath(load.path) == record.path
        if not (replaces and is_outdated and stop(record, only_if_idle=True)) and is_ours:
            staying.append(record)
    for record in list(staying):
        loads = (load, *(each.first_load for each in staying))
        if fit_together([(each.footprint, each.settings) for each in loads], usable_memory()):
            return
        if stop(record, only_if_idle=True):
            staying.remove(record)


def forget(conversation: str) -> None:
    """Have every engine drop its deleted text, and not save that again."""
    _tell_all(Forget("forget", conversation, only_on_disk=True), wait_s=0)


def save() -> None:
    """Have every engine bring the saved KV state up to date."""
    _tell_all(Save("save"), wait_s=_ANSWER_S)


def _tell_all(request: Request, *, wait_s: float) -> None:
    for record in records():
        if greeted := join(record):
            with suppress(OSError), greeted.connection as connection:
                connection.send_bytes(msgspec.msgpack.encode(request))
                connection.poll(wait_s)
