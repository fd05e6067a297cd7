"""Reads CSV under a header row, however a spreadsheet has saved it."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from typing import NamedTuple

from chatui import limits
from chatui.errors import ChatuiError

_LEADING_COLUMNS = {"prompt", "messages", "instruction", "question", "conversations", "chosen"}
"""A row that names one of these is the header."""
_JSON_COLUMNS = {"messages", "conversations", "tools"}
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_MOST_TITLE_ROWS = 20


class TableHeader(NamedTuple):
    number: int
    names: list[str]
    delimiter: str


def find_header(text: str, *, is_csv: bool) -> TableHeader | None:
    """Unless the file's name says that it `is_csv`, its first row must be several bare names."""
    csv.field_size_limit(limits.DATA)
    found = []
    for delimiter in _DELIMITERS:
        with suppress(csv.Error):
            reader = csv.reader(io.StringIO(text[: 2**16]), delimiter=delimiter)
            for number, cells in enumerate(islice(reader, _MOST_TITLE_ROWS if is_csv else 1), 1):
                names = ["_".join(cell.strip(' "').lower().split()) for cell in cells]
                is_bare = len(names) > 1 and all(re.fullmatch(r" ?[\w-]*", cell) for cell in cells)
                if _LEADING_COLUMNS.intersection(names) and (is_csv or is_bare):
                    # Where there is one column, a comma in it needs no quotes.
                    found.append(
                        TableHeader(number, names, delimiter if names[1:] else _NO_DELIMITER)
                    )
    return min(found, key=lambda header: (header.number, -len(header.names)), default=None)


def read_rows(
    text: str, header: TableHeader, source: str
) -> Iterator[tuple[int, dict[str, object]]]:
    """Each row's number, as a spreadsheet shows it, and its cells that aren't empty."""
    names = header.names
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise ChatuiError(f"Row {header.number} of {source} names {twice} twice.", "Rename one.")
    for number, cells in islice(_numbered(text, header.delimiter, source), header.number, None):
        place = f"Row {number:,} of {source}"
        if any(cell.strip() for cell in cells[len(names) :]):
            hint = f"Put quotes around a cell that has {header.delimiter!r} in it."
            raise ChatuiError(f"{place} has more cells than the header.", hint)
        # A column with no name holds row numbers or remarks.
        pairs = zip_longest(names, cells, fillvalue="")
        row = {name: _value(name, cell, place) for name, cell in pairs if name and cell.strip()}
        if row:
            yield number, row


def _numbered(text: str, delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            yield number, cells
    except csv.Error:
        cause = f"Row {number + 1:,} of {source} has a quote that doesn't close its cell."
        raise ChatuiError(cause, 'Within a quoted cell, write a quote as "".') from None


def _value(name: str, cell: str, place: str) -> object:
    if name not in _JSON_COLUMNS:
        return cell.strip()
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        raise ChatuiError(f"{place} has no valid JSON under {name}.", "Give a JSON list.") from None
