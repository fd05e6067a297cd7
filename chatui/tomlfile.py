"""A TOML file that a user edits: its values, and the line of any mistake in them."""

import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from chatui.errors import ChatuiError

_PLACE = re.compile(r"(.*) \(at (?:line (\d+), column \d+|end of document)\)", re.DOTALL)
_LONGEST_VALUE = 50  # In lines.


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
        line = self._line_of(keys)
        place = f"{self.path}, line {line}" if line else self.path
        return ChatuiError(f"{place}: {error.cause}", error.hint)

    def _line_of(self, keys: Sequence[str]) -> int | None:
        """tomllib keeps no positions, so this is the first line with which the file has the key."""
        for number, line in enumerate(self._lines, 1):
            if keys and keys[-1] in line and not line.lstrip().startswith("#"):
                values: Any = self._values_through(number)
                with suppress(KeyError, TypeError):
                    for key in keys:
                        values = values[key]
                    return number
        return None

    def _values_through(self, line: int) -> dict[str, Any]:
        for end in range(line, line + _LONGEST_VALUE):
            with suppress(ValueError):
                return tomllib.loads("\n".join(self._lines[:end]))
        return {}
