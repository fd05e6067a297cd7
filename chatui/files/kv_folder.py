"""The folder of saved KV state. The worker fills it; a front may list it and delete from it."""

import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

from chatui.files import folders
from chatui.files.fingerprints import digest

_ABANDONED_S = 3600


class SavedState(NamedTuple):
    """A file named CONVERSATION.LAYOUT.CONTENT.kv, each part being a digest."""

    path: Path
    size: int
    used: float
    inode: int

    @property
    def conversation(self) -> str:
        return self.path.name.partition(".")[0]


def location() -> Path:
    return folders.cache() / "kv"


def listing(pattern: str = "*.kv") -> list[SavedState]:
    """From the least to the most recently used. Another process may be deleting meanwhile."""
    found = []
    with contextlib.suppress(OSError):
        for path in location().glob(pattern):
            with contextlib.suppress(OSError):
                status = path.stat()
                found.append(SavedState(path, status.st_size, status.st_mtime, status.st_ino))
    return sorted(found, key=lambda state: state.used)


def remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def forget(conversation: str) -> None:
    for state in listing(f"{digest(conversation)}.*"):
        remove(state.path)


def partial_path(path: Path) -> Path:
    return path.with_suffix(f".{os.getpid()}.partial")


def trim(limit: int) -> None:
    """Evict down to `limit` bytes, and clear away what killed writers left."""
    for state in listing("*.partial"):
        if not limit or time.time() - state.used > _ABANDONED_S:
            remove(state.path)
    states = listing()
    excess = sum(state.size for state in states) - limit
    for state in states:
        if excess <= 0 < limit:
            break
        remove(state.path)
        excess -= state.size
