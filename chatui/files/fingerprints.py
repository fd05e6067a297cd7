"""Short values that change when something else does."""

import contextlib
import hashlib
from pathlib import Path

from chatui.files import folders
from chatui.files.shards import shards_of


def digest(*parts: object) -> str:
    """Imported conversations get their ids from this, so its results must never change."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def file_version(path: Path) -> tuple[int, ...]:
    """Changes whenever the file is written or replaced."""
    status = path.stat()
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


class Weights:
    """A GGUF's files as they are now, with any other shards."""

    def __init__(self, path: Path) -> None:
        self._files = [path.with_name(name).resolve() for name in shards_of(path.name)]
        self.versions = [file_version(file) for file in self._files]

    def digest(self) -> str:
        """Of their content. It is remembered while they stay as they are; if not, OSError."""
        memo = folders.cache() / "digests" / digest(self._files)
        version = digest(self.versions)
        with contextlib.suppress(OSError, ValueError):
            remembered, weights = memo.read_text().split()
            if remembered == version:
                return weights
        digests = []
        for path in self._files:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        if [file_version(file) for file in self._files] != self.versions:
            raise OSError(f"{self._files[0]} has changed since it was loaded")
        weights = digest(digests)
        with contextlib.suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(f"{version} {weights}")
        return weights

    def were_overwritten(self) -> bool:
        """In place, which changes what is mapped into memory. Replacing a file does no harm."""
        with contextlib.suppress(OSError):
            for file, (size, inode, modified, _) in zip(self._files, self.versions, strict=True):
                now = file_version(file)
                if now[1] == inode and (now[0], now[2]) != (size, modified):
                    return True
        return False
