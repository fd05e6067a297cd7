"""Reads files into a message's parts."""

import os
from pathlib import Path

from chatui.attachments.mentions import exists, is_file, mentions
from chatui.conversation.parts import Document, Part, Parts
from chatui.errors import ChatuiError
from chatui.files.text import argument_text, read_text


def read_file(name: str) -> Document:
    if not name:
        raise ChatuiError("The name of the file to attach is empty.")
    if os.path.isdir(os.path.expanduser(name)):
        raise ChatuiError(f"{name} is a folder, not a file.")
    return Document(argument_text(name), read_text(Path(name)).rstrip("\n"))


def read_mentioned(name: str) -> Document | None:
    """None if there is no such file, as with @someone or @scope/package."""
    path = os.path.expanduser(name)
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise ChatuiError(f"{name} is a device or a pipe, not a file.")  # It may never end.
    return read_file(name) if exists(name) else None


def attach(draft: Parts, earlier: Parts = ()) -> Parts:
    """Adds the files that it mentions. They go first: a model answers best with the question last.

    One that is gone from the disk is taken from the `earlier` version of the message.
    """
    present, copies = _files(draft), _files(earlier)
    files = (read_mentioned(n) or copies.get(n) for n in mentions(draft) if n not in present)
    return (*filter(None, files), *draft)


def detach(parts: Parts, *, even_if_gone: bool = False) -> Parts:
    """Undoes `attach`, for the files that are still there to be attached again."""
    names = [name for name in mentions(parts) if even_if_gone or is_file(name)]
    return tuple(part for part in parts if _file_name(part) not in names)


def _files(parts: Parts) -> dict[str, Part]:
    return {name: part for part in parts if (name := _file_name(part))}


def _file_name(part: Part) -> str:
    return part.name if isinstance(part, Document) else ""
