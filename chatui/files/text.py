"""Reads the text that users bring, however their editor saved it, and writes it back alike."""

import contextlib
import difflib
import io
import json
import os
import shutil
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import IO

from chatui import limits
from chatui.errors import ChatuiError

# ASCII can look like the first two, and a short text from Windows like these pages of DOS.
_UNLIKELY_ENCODINGS = ["utf-7", "hz", *(f"cp{n}" for n in (720, 737, 775, 856, 862, 864, 869))]


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def any_encoding(data: bytes) -> str:
    """For text that people wrote, with any editor."""
    import chardet

    eras = chardet.EncodingEra.ALL & ~chardet.EncodingEra.MAINFRAME
    found = chardet.detect(
        data, encoding_era=eras, max_bytes=len(data) + 1, exclude_encodings=_UNLIKELY_ENCODINGS
    )
    return "utf-8" if found["encoding"] in (None, "ascii") else str(found["encoding"])


def decode(data: bytes, source: str) -> str:
    """As text with LF line ends."""
    text = data.decode(any_encoding(data), "replace")
    if "\0" in text:
        raise ChatuiError(f"{source} is binary, not text.")
    return unix_lines(text)


def read_stream(stream: IO[bytes], source: str, limit: int = limits.TEXT) -> str:
    return decode(_at_most(limit, stream, source), source)


def read_text(path: Path, limit: int = limits.TEXT) -> str:
    return decode(read_bytes(path, limit), str(path))


def read_unicode(path: Path, limit: int = limits.TEXT) -> str:
    """For JSON and TOML, which are never in an older encoding, and are read at every start."""

    def refuse(cause: str) -> None:
        raise ChatuiError(cause, "Save it as UTF-8.")

    return _unicode(read_bytes(path, limit), str(path), refuse)


def read_output(stream: IO[bytes], source: str, warn: Callable[[str], None]) -> str:
    """Another program's, such as a diff. One stray byte must not change how the rest is read."""

    def replace(cause: str) -> None:
        warn(f"{cause} The bytes that aren't became \ufffd. -a takes a file in any encoding.")

    return _unicode(_at_most(limits.TEXT, stream, source), source, replace)


def _unicode(data: bytes, source: str, on_other_bytes: Callable[[str], None]) -> str:
    encoding = json.detect_encoding(data)
    try:
        if "\0" not in (text := data.decode(encoding)):
            return unix_lines(text)
    except UnicodeDecodeError as error:
        if b"\0" not in data:
            line = data.count(b"\n", 0, error.start) + 1
            on_other_bytes(f"{source} is not Unicode text (line {line}).")
            return unix_lines(data.decode(encoding, "replace"))
    raise ChatuiError(f"{source} is binary, not text.")


def _at_most(limit: int, stream: IO[bytes], source: str) -> bytes:
    """A pipe may never end."""
    if len(data := stream.read(limit + 1)) > limit:
        raise limits.exceeded(source, limit)
    return data


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > limit or len(data := file.read(limit + 1)) > limit:
                raise limits.exceeded(str(path), limit, size)
            return data
    except (OSError, ValueError) as error:  # The second: a NUL in the name.
        raise ChatuiError(f"Can't read {path}: {getattr(error, 'strerror', error)}.") from None


def write_text(
    path: Path, text: str, encoding_of: Callable[[bytes], str] = json.detect_encoding
) -> None:
    """All or nothing. A file that is there keeps its encoding, line ends, permissions and links."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        before = target.read_bytes() if target.exists() else None
        if before is not None:
            target.open("ab").close()  # Replacing a read-only file would succeed.
        encoding = encoding_of(before or b"")
        old = (before or b"").decode(encoding, "replace")
        data = _with_line_ends_of(old, valid_unicode(text)).encode(encoding)
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if before is not None:
            shutil.copymode(target, partial)
        partial.replace(target)
    except UnicodeEncodeError as error:
        cause = f"{path} is in {encoding}, which has no {error.object[error.start]}."
        raise ChatuiError(cause, "Save that file as UTF-8 first.") from None
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise ChatuiError(f"Can't write {path}: {error.strerror}.") from None


def _with_line_ends_of(old: str, new: str) -> str:
    """A line that hasn't changed keeps its end. Any other gets the file's commonest."""
    old_lines = io.StringIO(old, newline="").readlines()
    ends = Counter(line[len(line.rstrip("\r\n")) :] for line in old_lines)
    del ends[""]
    usual = max(ends, key=ends.__getitem__, default="\n")
    new_lines = io.StringIO(new, newline="\n").readlines()
    lines = [line.replace("\n", usual) for line in new_lines]
    if len(ends) > 1:
        matcher = difflib.SequenceMatcher(None, list(map(unix_lines, old_lines)), new_lines)
        for old_start, start, count in matcher.get_matching_blocks():
            lines[start : start + count] = old_lines[old_start : old_start + count]
    return "".join(lines)


def valid_unicode(text: str) -> str:
    """Replaces the lone surrogates that JSON escapes and undecodable arguments can bring."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def argument_text(argument: str) -> str:
    """In the C locale, Python leaves an argument's UTF-8 undecoded."""
    return argument.encode("utf-8", sys.getfilesystemencodeerrors()).decode("utf-8", "replace")
