"""Reads a file or a folder into parts. A file's kind is told from its content."""

import glob
import io
import os
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from chatui import limits
from chatui.attachments.extract import extract
from chatui.attachments.mentions import is_glob, split_option
from chatui.attachments.paths import list_files
from chatui.conversation.parts import Document, Media, Part, Parts
from chatui.errors import ChatuiError, UsageError
from chatui.files.fingerprints import file_version
from chatui.files.pictures import NotAPicture, open_picture
from chatui.files.text import argument_text, read_bytes, read_stream, read_text
from chatui.protocol.media import sound_format


def read_file(name: str) -> Parts:
    """The name may be a glob, or end in `#text`, lines as `:10-40`, or a PDF's pages as `#3-5`."""
    if not name:
        raise ChatuiError("The name of the file to attach is empty.")
    if is_glob(name):
        return _matching(name)
    path = os.path.expanduser(split_option(name)[0])
    if os.path.isdir(path):
        return _folder(name, path)
    if not os.path.isfile(path):
        return _read(name)
    return _read_version(name, file_version(Path(path)))


@lru_cache(maxsize=8)
def _read_version(name: str, _version: object) -> Parts:
    """The composer reads its attachments again at each pause in typing."""
    return _read(name)


def _read(name: str) -> Parts:
    path, option = split_option(name)
    if option.startswith(":"):
        lines, chosen = line_range(path, option[1:])
        return (Document(argument_text(name), "\n".join(lines[chosen])),)
    return parts_of(read_bytes(Path(path), limits.MEDIA), argument_text(name), path, option)


def line_range(path: str, span: str) -> tuple[list[str], slice]:
    """A file's lines, and those that `10-40`, `10-` or `10` stands for."""
    lines = read_text(Path(path)).removesuffix("\n").split("\n")
    first, dash, last = span.partition("-")
    start = int(first)
    end = int(last or (len(lines) if dash else first))
    if not 1 <= start <= end <= len(lines):
        noun = "lines" if dash else "line"
        raise UsageError(f"{path} has no {noun} {span}: it has 1-{len(lines)}.")
    return lines, slice(start - 1, end)


def _matching(pattern: str) -> Parts:
    """As a shell would expand it, without the files that can't be attached."""
    found = filter(os.path.isfile, glob.iglob(os.path.expanduser(pattern), recursive=True))
    names = sorted(islice(found, limits.FOLDER_FILES + 1))
    if len(names) > limits.FOLDER_FILES:
        raise ChatuiError(
            f"{pattern} matches too many files: the limit is {limits.FOLDER_FILES:,}."
        )
    parts: list[Part] = []
    text = media = 0
    for name in names:
        with suppress(ChatuiError):
            parts += (read := read_file(name))
            text += sum(len(part.text) for part in read if isinstance(part, Document))
            media += sum(len(part.data) for part in read if isinstance(part, Media))
        for size, limit in ((text, limits.TEXT), (media, limits.MEDIA)):
            if size > limit:
                raise limits.exceeded(f"What {pattern} matches", limit)
    if not parts:
        what = "file that can be attached" if names else "file"
        raise ChatuiError(f"{pattern} matches no {what}.")
    return tuple(parts)


def parts_of(data: bytes, shown: str, path: str, option: str = "") -> Parts:
    """`shown` names the parts, and `path` names the file in errors."""
    if data.lstrip().startswith(b"%PDF-"):
        pdf = extract("PDF", data, path, "" if option == "text" else option)
        scans = (Media("image", f"{shown}#page {n}", scan, True) for n, scan in pdf.scans.items())
        return (Document(shown, pdf.text), *scans) if pdf.text else tuple(scans)
    if option not in ("", "text"):
        raise UsageError(f"{path} is not a PDF, so it has no pages to choose from.")
    try:
        text = read_stream(io.BytesIO(data), path).rstrip("\n")
    except ChatuiError:
        if data.startswith(b"PK") and b"word/document" in data:
            return (Document(shown, extract("DOCX", data, path).text),)
        if sound_format(data):
            return (Media("audio", shown, data),)
        with suppress(NotAPicture):
            open_picture(data, path)
            return (Media("image", shown, data),)
        raise
    return (
        Document(shown, extract("HTML or notebook", text.encode(), path).text if option else text),
    )


def _folder(name: str, path: str) -> Parts:
    """Its text files, without links, what git ignores, or hidden files such as `.env`."""
    documents = []
    size = 0
    for file in sorted(list_files(path)):
        with suppress(ChatuiError):
            whole = os.path.join(path, file)
            is_hidden = "/." in f"/{file}"
            if os.path.isfile(whole) and not (is_hidden or os.path.islink(whole)):
                shown = argument_text(f"{name.rstrip('/')}/{file}")
                documents.append(Document(shown, read_text(Path(whole)).rstrip("\n")))
                size += len(documents[-1].text)
        if size > limits.TEXT:
            raise limits.exceeded(f"The folder {name}", limits.TEXT)
        if len(documents) > limits.FOLDER_FILES:
            raise ChatuiError(f"{name} has too many files: the limit is {limits.FOLDER_FILES:,}.")
    if not documents:
        raise ChatuiError(f"There are no text files in the folder {name}.")
    return tuple(documents)
