"""Reads a JSON array or JSON Lines of any size, one record at a time."""

import io
import json
import re
from collections.abc import Generator, Iterator
from decimal import Decimal
from typing import IO, Any

import ijson

from chatui import limits
from chatui.errors import ChatuiError

_CHUNK = 2**16
_ESCAPES = re.compile(r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..")


def read_records(file: IO[bytes], name: str) -> Generator[Any, None, None]:
    """A line that can't be read comes as a `ChatuiError`. In an array, that ends the file."""
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    text = io.TextIOWrapper(file, encoding, errors="replace")
    try:
        is_array = text.read(_CHUNK).lstrip().startswith("[")
        text.seek(0)
        yield from _items(text, name) if is_array else _lines(text, name)
    finally:
        if not file.closed:
            text.detach()


def _lines(text: IO[str], name: str) -> Iterator[Any]:
    """Or one value on several lines."""
    number = 0
    is_first = True
    while line := text.readline(limits.DATA + 1):
        number += 1
        if is_first and line.strip() and not line.rstrip().endswith("}"):
            line += text.read(limits.DATA + 1 - len(line))
        if len(line) > limits.DATA:
            raise limits.exceeded(f"A conversation in {name}", limits.DATA)
        if line.strip():
            is_first = False
            try:
                yield json.loads(line)
            except (ValueError, RecursionError) as error:
                place = number + getattr(error, "lineno", 1) - 1
                yield ChatuiError(f"{name} is not valid JSON at line {place:,}.")


def _items(text: IO[str], name: str) -> Iterator[Any]:
    """ijson's own `items` needs memory as the square of the nesting, and can't be given a limit."""
    feed = _Feed(text, name)
    count = 0
    key = ""
    stack: list[Any] = []
    try:
        for event, value in ijson.basic_parse(feed, multiple_values=True):
            if event == "map_key":
                key = value
            elif event in ("end_map", "end_array"):
                value = stack.pop()
                if len(stack) == 1:
                    count = count + 1
                    feed.size = 0
                    yield value
            else:
                if opens := event in ("start_map", "start_array"):
                    value = {} if event == "start_map" else []
                elif isinstance(value, Decimal):
                    value = float(value)
                if len(stack) > 1 and isinstance(parent := stack[-1], dict):
                    parent[key] = value
                elif len(stack) > 1:
                    parent.append(value)
                elif stack and not opens:
                    count += 1
                    yield value
                if opens:
                    stack.append(value)
                    if len(stack) > limits.NESTING:
                        raise ChatuiError(f"{name} is nested over {limits.NESTING} levels deep.")
    except (ijson.JSONError, ValueError, ArithmeticError):
        cause = f"{name} is cut off, or is not valid JSON, in record {count + 1:,}."
        raise ChatuiError(cause, "The rest of it can't be read.") from None


class _Feed:
    """UTF-8 for ijson, without the halves of characters that JavaScript writes, which stop it."""

    def __init__(self, text: IO[str], name: str) -> None:
        self._text = text
        self._name = name
        self.size = 0
        """Since the last record ended."""

    def read(self, count: int) -> bytes:
        pieces = [self._take(count)]
        while "\\" in pieces[-1][-12:]:  # So that no escape is cut in two.
            pieces.append(self._take(256))
        chunk = "".join(pieces)
        if "\\ud" in chunk or "\\uD" in chunk:
            chunk = _ESCAPES.sub(lambda found: found[1] or "\ufffd", chunk)
        return chunk.encode()

    def _take(self, count: int) -> str:
        self.size += len(piece := self._text.read(count))
        if self.size > limits.DATA:
            raise limits.exceeded(f"A conversation in {self._name}", limits.DATA)
        return piece
