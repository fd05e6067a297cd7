"""A file of records, each with the number by which a user can find it."""

import json
import re
import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple

from chatui import limits
from chatui.errors import ChatuiError
from chatui.files.fingerprints import digest
from chatui.files.table import find_header, read_rows
from chatui.files.text import read_stream, read_text


class NumberedLine(NamedTuple):
    number: int
    text: str
    unit: Literal["line", "row"] = "line"
    """In a row of CSV, numbers are still text."""

    def stamp(self, setup: str) -> dict[str, Any]:
        """What ties a row to its line. `setup` is a digest of all else that decides the answer."""
        return {"line": self.number, "input": digest(self.text, setup)[:12]}


def read_lines(path: Path) -> list[NumberedLine]:
    """JSON Lines, CSV, a prompt on each line, or one JSON document. `-` is standard input."""
    if str(path) == "-":
        text = read_stream(sys.stdin.buffer, "The piped input", limits.DATA)
    else:
        text = read_text(path, limits.DATA)
    is_csv = path.suffix.lower() in (".csv", ".tsv")
    if header := find_header(text, is_csv=is_csv):
        rows = read_rows(text, header, str(path))
        return [NumberedLine(number, json.dumps(row), "row") for number, row in rows]
    if is_csv and text.strip():
        raise ChatuiError(f"{path} has no header row.", "Name its columns, such as id,prompt.")
    numbered = enumerate(text.split("\n"), 1)
    lines = [NumberedLine(number, line.strip()) for number, line in numbered if line.strip()]
    if "json" not in path.suffix.lower() and not _looks_like_json(lines):
        return [NumberedLine(line.number, json.dumps(line.text)) for line in lines]
    try:
        items = json.loads(text)
    except (ValueError, RecursionError) as error:
        if any(line.text == "[" for line in lines) or (lines and lines[0].text == "{"):
            raise ChatuiError(f"{path} is not valid JSON: {error}.") from None
        return lines
    if not isinstance(items, list) or any(isinstance(i, dict) and "role" in i for i in items[:1]):
        return [NumberedLine(lines[0].number, text.strip())]
    return [NumberedLine(number, json.dumps(item)) for number, item in enumerate(items, 1)]


def _looks_like_json(lines: list[NumberedLine]) -> bool:
    opens = re.compile(r'\{\s*("|$)|\[\s*(["{]|$)').match
    strings = sum(line.text[0] == line.text[-1] == '"' for line in lines)
    return 2 * strings >= len(lines) or any(opens(line.text) for line in lines)
