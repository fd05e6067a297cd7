"""Short values that change when something else does."""

import hashlib
from pathlib import Path


def digest(*parts: object) -> str:
    """Imported conversations get their ids from this, so its results must never change."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def file_version(path: Path) -> tuple[int, ...]:
    """Changes whenever the file is written or replaced."""
    status = path.stat()
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
