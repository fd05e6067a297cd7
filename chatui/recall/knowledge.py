"""The index of a folder or a file that the user has named, kept up to date by a thread."""

import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from chatui import limits
from chatui.attachments.paths import list_files
from chatui.attachments.reading import read_file
from chatui.conversation.parts import Document, Recalled
from chatui.errors import ChatuiError
from chatui.files import index_folder
from chatui.files.text import argument_text
from chatui.recall.index import Index, IndexedSource, PassageHit
from chatui.recall.passages import Passage, of_document
from chatui.recall.relevance import Query

_COMMIT_EVERY_S = 0.25
# A folder that takes longer than this to list is listed for at most this share of the time.
_QUICK_S = 0.03
_SCAN_SHARE = 0.01


class Folder:
    def __init__(self, root: str, index: Path | None) -> None:
        self.root = root
        self._index = Index(index)
        self.name = os.path.basename(root) or root
        self.done = self.total = 0
        """Of the files that the running update has to read."""
        self.files = 0
        self.skipped: list[str] = []
        """Why, for each file that can't be read."""
        self.error: ChatuiError | None = None
        self._thread = threading.Thread()
        self._next_scan = 0.0

    @property
    def updating(self) -> bool:
        return self._thread.is_alive()

    def start_update(self) -> None:
        if not self.updating and time.monotonic() >= self._next_scan:
            self._thread = threading.Thread(target=self.update, daemon=True)
            self._thread.start()

    def update(self) -> None:
        """Only new and changed files are read. What is done is kept, however it ends."""
        try:
            began = time.monotonic()
            versions = dict(self._versions())
            known = {source.name: source for source in self._index.sources()}
            gone = [name for name, source in known.items() if versions.get(name) != source.version]  # type: ignore[arg-type]
            took = time.monotonic() - began
            self._index.update(removed=gone)
            for name in gone:
                del known[name]
            new = [
                IndexedSource(name, version)
                for name, version in versions.items()
                if name not in known
            ]
            self.total = len(new)
            sources = list(known.values())
            sources += self._read(new, limits.KNOWLEDGE_TEXT - sum(s.size for s in sources))
            self.skipped = [source.problem for source in sources if source.problem]
            self.files = len(sources) - len(self.skipped)
            self.error = None
            rest = took / _SCAN_SHARE if took > _QUICK_S else 0
            self._next_scan = time.monotonic() + rest
        except ChatuiError as error:
            self.error = error
        self.done = self.total = 0

    def search(self, query: Query) -> list[PassageHit] | None:
        """None if the index has turned out to be behind, so that it is updated at the next call."""
        hits = self._index.search(query, chosen=True)
        names = {hit.source for hit in hits if isinstance(hit.source, bytes)}
        indexed = self._index.versions(names)
        stale = {name for name in names if self._version(name) != indexed.get(name)}
        if not self.updating and (
            stale or (self.files and not hits and not self._index.sources(last=1))
        ):
            self._next_scan = 0.0
            return None
        return [hit for hit in hits if hit.source not in stale]

    def _versions(self) -> Iterator[tuple[bytes, str]]:
        """Without what git ignores, hidden files such as `.env`, editors' backups, and links."""
        if os.path.isfile(self.root):
            names = [""]
        elif os.path.isdir(self.root):
            names = list_files(self.root, limits.KNOWLEDGE_FILES + 1, seconds=600)
        else:
            raise ChatuiError(f"There is no folder or file {self.root} to recall from.")
        if len(names) > limits.KNOWLEDGE_FILES:
            limit = f"the limit is {limits.KNOWLEDGE_FILES:,}"
            raise ChatuiError(f"{self.root} has too many files: {limit}.", "Name a part of it.")
        wanted = (name for name in names if not ("/." in f"/{name}" or name.endswith("~")))
        for name in map(os.fsencode, wanted):
            if version := self._version(name):
                yield name, version

    def _version(self, name: bytes) -> str:
        with suppress(OSError):
            status = os.stat(self._path(name), follow_symlinks=not name)
            if stat.S_ISREG(status.st_mode):
                return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        return ""

    def _path(self, name: bytes) -> str:
        return f"{self.root}{os.sep}{os.fsdecode(name)}" if name else self.root

    def _read(self, new: list[IndexedSource], room: int) -> Iterator[IndexedSource]:
        batch = []
        due = time.monotonic() + _COMMIT_EVERY_S
        for self.done, source in enumerate(new):
            batch.append(entry := self._passages(source))
            if (room := room - entry[0].size) < 0:
                raise limits.exceeded(f"The text in {self.root}", limits.KNOWLEDGE_TEXT)
            if time.monotonic() > due or source is new[-1]:
                self._index.update(batch)
                batch = []
                due = time.monotonic() + _COMMIT_EVERY_S
            yield entry[0]

    def _passages(self, source: IndexedSource) -> tuple[IndexedSource, list[Passage]]:
        assert isinstance(source.name, bytes)
        path = self._path(source.name)
        shown = argument_text(os.fsdecode(source.name) or self.name)
        try:
            parts = read_file(f"{path}#text" if path.endswith(".ipynb") else path)
        except ChatuiError as error:
            return source._replace(problem=argument_text(error.cause.replace(path, shown))), []
        if not (parts and isinstance(parts[0], Document)):
            return source._replace(problem=f"{shown} has no text."), []
        document = Document(shown, parts[0].text)
        origin = Recalled("", "", path=argument_text(path))
        return source._replace(size=len(document.text.encode())), list(
            of_document(document, origin)
        )


def folder_at(path: str, *, on_disk: bool) -> Folder:
    """All conversations share one, and so its thread."""
    root = os.path.abspath(os.path.expanduser(path))
    return _folder(root, index_folder.path_for(root) if on_disk else None)


_folder = cache(Folder)
