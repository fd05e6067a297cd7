"""Reads the text that users bring, however their editor saved it."""

import json
from pathlib import Path

from chatui.errors import ChatuiError


def decode_text(data: bytes, source: str) -> str:
    """UTF-8, -16 or -32, with or without a BOM, as text with LF line ends."""
    hint = "Save it as UTF-8 text."
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ChatuiError(f"{source} is not Unicode text (line {line}).", hint) from None
    if "\0" in text:
        raise ChatuiError(f"{source} is binary, not text.", hint)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    try:
        data = path.expanduser().read_bytes()
    except OSError as error:
        raise ChatuiError(f"Can't read {path}: {error.strerror}.") from None
    return decode_text(data, str(path))


def valid_unicode(text: str) -> str:
    """Replaces the lone surrogates that JSON escapes and undecodable arguments can bring."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
