"""The files that an import is given: one, a folder's, or a zip's. Nothing is unpacked to disk."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from chatui import limits
from chatui.attachments.paths import walk_files
from chatui.errors import ChatuiError
from chatui.files.text import argument_text, read_bytes

_UNREADABLE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError)
_FILE_ID = re.compile(r"file[-_][A-Za-z0-9]+|[0-9a-f]{64}")


class Member(NamedTuple):
    name: str
    size: int
    opener: Callable[[], IO[bytes]]

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.opener() as file:
                yield file
        except _UNREADABLE as error:
            reason = getattr(error, "strerror", None) or error
            raise ChatuiError(f"Can't read {self.name}: {reason}.") from None


class Bundle:
    def __init__(self, path: Path) -> None:
        self._path = path = Path(os.path.expanduser(path))
        self._zip: zipfile.ZipFile | None = None
        self.is_one_file = False
        if os.path.isdir(path):
            names = sorted(walk_files(str(path), limits.EXPORT_FILES + 1, seconds=600))
            self.members = [_on_disk(path / name) for name in names if (path / name).is_file()]
        else:
            self.members = self._of_file(_on_disk(path) if os.path.isfile(path) else _piped(path))
        if len(self.members) > limits.EXPORT_FILES:
            raise ChatuiError(f"{path} has too many files: the limit is {limits.EXPORT_FILES:,}.")
        if (size := sum(member.size for member in self.members)) > limits.EXPORT:
            raise limits.exceeded(f"{path}, unpacked,", limits.EXPORT, size)

    def close(self) -> None:
        if self._zip:
            self._zip.close()

    def find_file(self, id: str) -> bytes | None:
        """ChatGPT names an upload after its id, and a backup names a picture after its hash."""
        if (member := self._by_id.get(id)) and member.size <= limits.MEDIA:
            with suppress(ChatuiError), member.open() as file:
                return file.read(limits.MEDIA)
        return None

    @cached_property
    def _by_id(self) -> dict[str, Member]:
        beside = self._path.parent.glob("file[-_]*") if self.is_one_file else ()
        members = [*self.members, *(_on_disk(path) for path in beside if path.is_file())]
        ids = (_FILE_ID.match(PurePosixPath(member.name).name) for member in members)
        return {id[0]: member for id, member in zip(ids, members, strict=True) if id}

    def _of_file(self, member: Member) -> list[Member]:
        with member.open() as file:
            self.is_one_file = file.read(2) != b"PK"
            if self.is_one_file:
                return [member]
            self._zip = zipfile.ZipFile(self._path if self._path.is_file() else member.opener())
        return [
            Member(entry.filename, entry.file_size, partial(self._zip.open, entry))
            for entry in sorted(self._zip.infolist(), key=lambda entry: entry.filename)
            if not (entry.is_dir() or PurePosixPath(entry.filename).name.startswith("."))
        ]


def _on_disk(path: Path) -> Member:
    return Member(argument_text(path.as_posix()), path.stat().st_size, lambda: path.open("rb"))


def _piped(path: Path) -> Member:
    """A pipe can be read only once."""
    data = read_bytes(path, limits.DATA)
    return Member(str(path), len(data), lambda: io.BytesIO(data))
