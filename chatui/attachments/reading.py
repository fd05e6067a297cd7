"""Reads a file or a folder into parts. A file's kind is told from its content."""

import glob
import io
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from chatui import limits
from chatui.attachments.extract import extract
from chatui.attachments.formats import Extracted
from chatui.attachments.mentions import is_glob, split_option
from chatui.attachments.paths import is_hidden, list_files
from chatui.conversation.parts import Document, Media, Part, Parts
from chatui.errors import ChatuiError, UsageError
from chatui.files.fingerprints import file_version
from chatui.files.pictures import NotAPicture, count_pages, open_picture
from chatui.files.text import argument_text, read_bytes, read_stream, read_text
from chatui.protocol.media import sound_format

_PDF = re.compile(rb"(?:\xef\xbb\xbf)?\s*%PDF-")
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_OFFICE = (b"PK\3\4", b"\xd0\xcf\x11\xe0")  # A zip, or the container that Office used before.
_HEADER = rb"(?:[!-9;-~]+:(?:[^\r\n]*+(?:\r\n?|\n)(?=[ \t]))*+[^\r\n]*+(?:\r\n?|\n))"
# A block of headers with a sender, and with one that nobody would type.
_MAIL = re.compile(
    rb"(?i)(?:\xef\xbb\xbf)?\s*()(?=%b*?from:)(?=%b*?(?:mime-version|content-type|message-id):)"
    % (_HEADER, _HEADER)
)


def read_file(name: str) -> Parts:
    """The name may be a glob, or end in `#text`, lines as `:10-40`, or pages as `#3-5`."""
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


def read_document(path: str, shown: str) -> Document:
    """A file's text, for where pictures and sounds are of no use."""
    try:
        version = file_version(Path(path))
    except OSError as error:
        raise ChatuiError(f"Can't read {shown}: {error.strerror}.") from None
    result = _document_or_cause(path, shown, version)
    if isinstance(result, str):
        raise ChatuiError(result)
    return result


@lru_cache(maxsize=limits.FOLDER_FILES)
def _document_or_cause(path: str, shown: str, _version: object) -> Document | str:
    """The composer reads a folder again at each pause in typing, so a refusal is kept too."""
    try:
        parts = _document_parts(read_bytes(Path(path), limits.MEDIA), shown, shown, "")
    except ChatuiError as error:
        return error.cause.replace(path, shown)
    return parts[0] if parts and isinstance(parts[0], Document) else f"{shown} has no text."


def parts_of(data: bytes, shown: str, path: str, option: str = "") -> Parts:
    """`shown` names the parts, and `path` names the file in errors."""
    pages = "" if option == "text" else option
    if data.startswith(_TIFF) and (pages or count_pages(data) != 1):
        scans = extract("tiff", data, path, pages).scans
        return tuple(Media("image", f"{shown}#page {n}", scan) for n, scan in scans.items())
    try:
        return _document_parts(data, shown, path, option)
    except UsageError:
        raise
    except ChatuiError:
        if sound_format(data):
            return (Media("audio", shown, data),)
        with suppress(NotAPicture):
            open_picture(data, path)
            return (Media("image", shown, data),)
        raise


def _document_parts(data: bytes, shown: str, path: str, option: str) -> Parts:
    """Its text, and then any scanned pages."""
    if _PDF.match(data):
        found = extract("pdf", data, path, "" if option == "text" else option)
    elif option not in ("", "text"):
        raise UsageError(f"{path} is not a PDF or a TIFF, so it has no pages to choose from.")
    elif data.startswith(_OFFICE):
        found = extract("office", data, path)
    elif mail := _MAIL.match(data):
        found = extract("mail", data[mail.start(1) :], path)
    else:
        text = read_stream(io.BytesIO(data), path).rstrip("\n")
        found = extract("markup", text.encode(), path) if option else Extracted(text)
    scans = [Media("image", f"{shown}#page {n}", scan, True) for n, scan in found.scans.items()]
    if scans and not found.text:
        return tuple(scans)
    return (Document.lacking(found.left_out, shown, found.text), *scans)


def _matching(pattern: str) -> Parts:
    """As a shell would expand it."""
    found = filter(os.path.isfile, glob.iglob(os.path.expanduser(pattern), recursive=True))
    names = sorted(islice(found, limits.FOLDER_FILES + 1))
    if len(names) > limits.FOLDER_FILES:
        raise ChatuiError(
            f"{pattern} matches too many files: the limit is {limits.FOLDER_FILES:,}."
        )
    if not names:
        raise ChatuiError(f"{pattern} matches no file.")
    return _gathered(pattern, names, read_file)


def _folder(name: str, path: str) -> Parts:
    """Its text files and documents, without what git ignores, or hidden files such as `.env`."""
    shown = argument_text(f"{name.rstrip('/')}/")

    def read(file: str) -> Parts:
        whole = os.path.join(path, file)
        if os.path.islink(whole) or not os.path.isfile(whole):
            raise ChatuiError(f"{file} is not an ordinary file.")
        return (read_document(whole, shown + argument_text(file)),)

    files = list_files(path, limits.KNOWLEDGE_FILES + 1, limits.EXTRACTION_SECONDS)
    if len(files) > limits.KNOWLEDGE_FILES:
        raise _too_many_files(shown)
    return _gathered(shown, sorted(file for file in files if not is_hidden(file)), read)


def _gathered(shown: str, names: list[str], read: Callable[[str], Parts]) -> Parts:
    """Their parts, and then one that names those that can't be read."""
    parts: list[Part] = []
    skipped = []
    files = text = media = 0
    for name in names:
        try:
            parts += (new := read(name))
        except ChatuiError as error:
            why = re.split(r"[.,:]", error.cause.rpartition(argument_text(name))[2])[0].strip()
            bare = os.path.basename(name) if os.path.isabs(name) else name
            skipped.append(f"{argument_text(bare)} ({why.removeprefix('is ') or 'unreadable'})")
            continue
        files += 1
        text += sum(len(part.text) for part in new if isinstance(part, Document))
        media += sum(len(part.data) for part in new if isinstance(part, Media))
        for size, limit in ((text, limits.TEXT), (media, limits.MEDIA)):
            if size > limit:
                raise limits.exceeded(shown, limit)
        if files > limits.FOLDER_FILES:
            raise _too_many_files(shown)
    if not parts:
        raise ChatuiError(f"{shown} has no file that can be attached.")
    if skipped:
        parts.append(Document.lacking(skipped, shown))
    return tuple(parts)


def _too_many_files(name: str) -> ChatuiError:
    return ChatuiError(f"{name} has too many files: the limit is {limits.FOLDER_FILES:,}.")
