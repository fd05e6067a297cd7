"""Adds the files that a draft mentions to it, and takes them off again."""

import os

from chatui.attachments.mentions import exists, mentions
from chatui.attachments.reading import read_file
from chatui.conversation.parts import Document, Media, Part, Parts
from chatui.errors import ChatuiError


def read_files(names: list[str] | None) -> Parts:
    return tuple(part for name in dict.fromkeys(names or ()) for part in read_file(name))


def read_mentioned(name: str) -> Parts:
    """Nothing if there is no such file, as with @someone or @scope/package."""
    path = os.path.expanduser(name)
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise ChatuiError(f"{name} is a device or a pipe, not a file.")  # It may never end.
    return read_file(name) if exists(name) else ()


def attach(draft: Parts, earlier: Parts = ()) -> Parts:
    """Adds the files that it mentions. They go first: a model answers best with the question last.

    One that is gone from the disk is taken from the `earlier` version of the message.
    """
    files: list[Part] = []
    for name in mentions(draft):
        if not _from(name, draft):
            parts = read_mentioned(name) or _from(name, earlier)
            files += (part for part in parts if part not in files)
    return (*files, *draft)


def detach(parts: Parts, *, even_if_gone: bool = False) -> Parts:
    """Undoes `attach`, for the files that are still there to be attached again."""
    names = [name for name in mentions(parts) if even_if_gone or exists(name)]
    attached = [part for name in names for part in _from(name, parts)]
    return tuple(part for part in parts if part not in attached)


def _from(name: str, parts: Parts) -> Parts:
    """Those that a mention brought: a file, the files of a folder, or scanned pages."""
    within = (f"{name.rstrip('/')}/", f"{name}#page ")
    return tuple(
        part
        for part in parts
        if isinstance(part, Document | Media)
        and (part.name == name or part.name.startswith(within))
    )
