"""The folder of recall's indexes: a file for each conversation, and each folder of knowledge."""

import contextlib
from pathlib import Path

from chatui.files import folders
from chatui.files.fingerprints import digest


def location() -> Path:
    return folders.cache() / "recall"


def path_for(indexed: str) -> Path:
    return location() / f"{digest(indexed)}.db"


def remove(index: Path) -> None:
    for path in (index, index.with_suffix(".db-journal")):
        with contextlib.suppress(OSError):
            path.unlink()


def size() -> int:
    total = 0
    for path in location().glob("*.db"):
        with contextlib.suppress(OSError):  # Another process may be deleting meanwhile.
            total += path.stat().st_size
    return total


def clear() -> None:
    for path in location().glob("*.db"):
        remove(path)
