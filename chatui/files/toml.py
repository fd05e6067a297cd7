"""A TOML file that a user edits: its values, and the line of any mistake in them."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from chatui.errors import ChatuiError

_PLACE = re.compile(r"(.*) \(at (?:line (\d+), column \d+|end of document)\)", re.DOTALL)
_LONGEST_VALUE = 50  # In lines.
_DEEPEST = 8


class TomlFile:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self._lines = text.split("\n")
        try:
            self.values = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            place = _PLACE.fullmatch(str(error))
            line = int(place[2]) if place and place[2] else len(text.rstrip().split("\n"))
            raise ChatuiError(
                f"{path}, line {line}: {place[1] if place else 'A value is too large'}.",
                'Each line is name = value, with text in "quotes".',
            ) from None

    def mistake(self, keys: Sequence[str], error: ChatuiError) -> ChatuiError:
        """The error, with the place of the value at `keys`."""
        line = self._places.get(tuple(keys))
        place = f"{self.path}, line {line}" if line else self.path
        return ChatuiError(f"{place}: {error.cause}", error.hint)

    @cached_property
    def _places(self) -> dict[tuple[str, ...], int]:
        """Each key's first line. tomllib keeps none, so each statement is read by itself."""
        places: dict[tuple[str, ...], int] = {}
        table, start = "", 0
        while start < len(self._lines):
            is_heading = self._lines[start].lstrip().startswith("[")
            table = "" if is_heading else table
            values, end = self._statement(table, start)
            for keys in _paths(values):
                places.setdefault(keys, start + 1)
            table, start = self._lines[start] if is_heading else table, end
        return places

    def _statement(self, table: str, start: int) -> tuple[dict[str, Any], int]:
        for end in range(start + 1, start + _LONGEST_VALUE):
            with suppress(ValueError, RecursionError):
                return tomllib.loads("\n".join([table, *self._lines[start:end]])), end
        return {}, start + 1


def _paths(values: dict[str, Any], *above: str) -> Iterator[tuple[str, ...]]:
    for key, value in values.items():
        yield (*above, key)
        if isinstance(value, dict) and len(above) < _DEEPEST:
            yield from _paths(value, *above, key)
