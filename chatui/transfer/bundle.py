"""The files that an import is given: one, a folder's, or a zip's."""

import io
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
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
        self._open_files = ExitStack()
        self.problems: list[str] = []
        self.is_one_file = False
        if os.path.isdir(path):
            names = sorted(walk_files(str(path), limits.EXPORT_FILES + 1, seconds=600))
            self.members = [_on_disk(path / name) for name in names if (path / name).is_file()]
        else:
            self.members = self._of_file(_on_disk(path) if os.path.isfile(path) else _piped(path))
        self._check_size()
        if not self.is_one_file:
            self._open_inner_zips()
            self._check_size()

    def close(self) -> None:
        self._open_files.close()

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
            archive = zipfile.ZipFile(self._path if self._path.is_file() else member.opener())
        return self._within(archive, "")

    def _within(self, archive: zipfile.ZipFile, prefix: str) -> list[Member]:
        self._open_files.enter_context(archive)
        return [
            Member(prefix + entry.filename, entry.file_size, partial(archive.open, entry))
            for entry in sorted(archive.infolist(), key=lambda entry: entry.filename)
            if not (entry.is_dir() or PurePosixPath(entry.filename).name.startswith("."))
        ]

    def _open_inner_zips(self) -> None:
        """An account's export may be a zip of zips. One that the user had uploaded stays shut."""
        for member in list(self.members):
            name = PurePosixPath(member.name).name
            if not name.lower().endswith(".zip") or _FILE_ID.match(name):
                continue
            try:
                with member.open() as file:
                    # Each seek in a compressed file would read it again from its start.
                    copy = self._open_files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                    shutil.copyfileobj(file, copy)
                    self.members += self._within(zipfile.ZipFile(copy), f"{member.name}/")
            except ChatuiError as error:
                self.problems.append(error.cause)

    def _check_size(self) -> None:
        path = self._path
        if len(self.members) > limits.EXPORT_FILES:
            raise ChatuiError(f"{path} has too many files: the limit is {limits.EXPORT_FILES:,}.")
        if (size := sum(member.size for member in self.members)) > limits.EXPORT:
            raise limits.exceeded(f"{path}, unpacked,", limits.EXPORT, size)


def _on_disk(path: Path) -> Member:
    return Member(argument_text(path.as_posix()), path.stat().st_size, lambda: path.open("rb"))


def _piped(path: Path) -> Member:
    """A pipe can be read only once."""
    data = read_bytes(path, limits.DATA)
    return Member(str(path), len(data), lambda: io.BytesIO(data))
