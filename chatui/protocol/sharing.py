"""How a running engine is found and greeted. Every version of chatui must keep to this.

An engine leaves an `EngineRecord` in the engines' folder. A connection begins with a greeting,
which is answered with a `SharingStatus`. After `JOIN`, requests and events follow, which only the
same version can read, and an empty message says goodbye. An engine that is leaving holds each
connection open until it has gone.
"""

from contextlib import suppress
from pathlib import Path

import msgspec

from chatui.files import folders
from chatui.protocol.messages import Load

JOIN = b"join"
LOOK = b"look"
YIELD = b"yield"
"""Stop, unless there are clients."""
STOP = b"stop"


class EngineRecord(msgspec.Struct, frozen=True):
    address: str
    version: str
    """Of chatui and llama.cpp."""
    key: str
    """The same for all that may share the engine, their windows and `parallel` aside."""
    model: str
    path: bytes
    load: bytes
    """What started it. Only its own version can read that."""
    pid: int = 0

    @property
    def file(self) -> Path:
        return folders.engines() / f"{self.pid}-{self.key}.engine"

    @property
    def first_load(self) -> Load:
        return msgspec.msgpack.decode(self.load, type=Load)

    def remove(self) -> None:
        """With its socket, and that one's folder."""
        with suppress(OSError):
            self.file.unlink()
        with suppress(OSError):
            if (socket := Path(self.address)).is_socket():
                socket.unlink()
                socket.parent.rmdir()


class SharingStatus(msgspec.Struct, frozen=True):
    clients: int
    seconds_left: float | None
    """Once it has no client; None for ever."""
    device: str
    """Empty while it loads."""
    window: int
    is_leaving: bool


def records() -> list[EngineRecord]:
    """The oldest first. Some may be of engines that have died."""
    found = []
    with suppress(OSError):
        for file in folders.engines().glob("*.engine"):
            with suppress(OSError, msgspec.DecodeError):
                record = msgspec.msgpack.decode(file.read_bytes(), type=EngineRecord)
                found.append((file.stat().st_mtime, record))
    return [record for _, record in sorted(found, key=lambda each: each[0])]
