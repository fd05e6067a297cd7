"""Adds the files that a draft mentions to it, and takes them off again."""

import os
from contextlib import suppress
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path

from chatui.attachments.mentions import exists, is_file, is_glob, mentions, split_option
from chatui.attachments.reading import read_file
from chatui.conversation.parts import Document, Media, Part, Parts
from chatui.errors import ChatuiError
from chatui.files.fingerprints import file_version


def read_files(names: list[str] | None) -> Parts:
    return tuple(part for name in dict.fromkeys(names or ()) for part in read_file(name))


def read_mentioned(name: str) -> Parts:
    """Nothing if there is no such file, as with @someone or @scope/package."""
    path = os.path.expanduser(name)
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise ChatuiError(f"{name} is a device or a pipe, not a file.")  # It may never end.
    return read_file(name) if exists(name) or is_glob(name) else ()


def attach(draft: Parts, earlier: Parts = ()) -> Parts:
    """Adds the files that it mentions. They go first: a model answers best with the question last.

    One that is gone from the disk is taken from the `earlier` version of the message.
    """
    files: list[Part] = []
    for name in mentions(draft):
        if is_glob(name) or not _from(name, draft):
            parts = read_mentioned(name) or _from(name, earlier)
            files += (part for part in parts if part not in (*files, *draft))
    return (*files, *draft)


def detach(parts: Parts, *, even_if_gone: bool = False) -> Parts:
    """Undoes `attach`, for the files that are still there to be attached again."""
    names = [name for name in mentions(parts) if even_if_gone or exists(name) or is_glob(name)]
    attached = [part for name in names for part in _from(name, parts)]
    return tuple(part for part in parts if part not in attached)


def changed_files(parts: Parts) -> frozenset[str]:
    """The names of the documents whose files have other text now."""
    return frozenset(p.name for p in parts if isinstance(p, Document) and _current(p) is not p)


def refreshed(parts: Parts) -> Parts:
    return tuple(_current(part) if isinstance(part, Document) else part for part in parts)


def _current(document: Document) -> Document:
    with suppress(OSError, ValueError):
        if is_file(document.name):
            version = file_version(Path(os.path.expanduser(split_option(document.name)[0])))
            return _if_changed(document, version) or document
    return document


@lru_cache(maxsize=1024)
def _if_changed(document: Document, _version: object) -> Document | None:
    with suppress(ChatuiError):
        for part in read_file(document.name):
            if isinstance(part, Document) and part.text != document.text:
                return Document(document.name, part.text, document.for_recall)
    return None


def _from(name: str, parts: Parts) -> Parts:
    """Those that a mention brought: a file, the files of a folder or glob, or scanned pages."""
    pattern = os.path.expanduser(name).replace("**/", "*") if "*" in name else ""
    within = (f"{name.rstrip('/')}/", f"{name}#page ")
    return tuple(
        part
        for part in parts
        if isinstance(part, Document | Media)
        and (
            part.name == name or part.name.startswith(within) or fnmatch(part.name, pattern or "/")
        )
    )
