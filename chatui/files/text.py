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


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_stream(
    stream: IO[bytes],
    source: str,
    limit: int = limits.TEXT,
    warn: Callable[[str], None] | None = None,
) -> str:
    """UTF-8, -16 or -32, as text with LF line ends. A pipe may never end, hence the limit.

    With `warn`, bytes that are not text are replaced rather than refused.
    """
    if len(data := stream.read(limit + 1)) > limit:
        raise limits.exceeded(source, limit)
    try:
        if "\0" not in (text := data.decode(json.detect_encoding(data))):
            return unix_lines(text)
    except UnicodeDecodeError as error:
        if b"\0" not in data:
            line = data.count(b"\n", 0, error.start) + 1
            cause = f"{source} is not Unicode text (line {line})."
            if not warn:
                raise ChatuiError(cause, "Save it as UTF-8.") from None
            warn(f"{cause} The bytes that aren't have been replaced with \ufffd.")
            return unix_lines(data.decode("utf-8-sig", "replace"))
    raise ChatuiError(f"{source} is binary, not text.")


def read_text(path: Path, limit: int = limits.TEXT) -> str:
    return read_stream(io.BytesIO(read_bytes(path, limit)), str(path), limit)


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > limit or len(data := file.read(limit + 1)) > limit:
                raise limits.exceeded(str(path), limit, size)
            return data
    except (OSError, ValueError) as error:  # The second: a NUL in the name.
        raise ChatuiError(f"Can't read {path}: {getattr(error, 'strerror', error)}.") from None


def write_text(path: Path, text: str) -> None:
    """All or nothing. A file that is there keeps its encoding, line ends, permissions and links."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        before = target.read_bytes() if target.exists() else None
        if before is not None:
            target.open("ab").close()  # Replacing a read-only file would succeed.
        encoding = json.detect_encoding(before or b"")
        with partial.open("w", encoding=encoding, newline="") as file:
            old = (before or b"").decode(encoding, "replace")
            file.write(_with_line_ends_of(old, valid_unicode(text)))
            file.flush()
            os.fsync(file.fileno())
        if before is not None:
            shutil.copymode(target, partial)
        partial.replace(target)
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
