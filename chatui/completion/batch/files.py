"""A batch's input and output files, and which prompts the output has answered."""

import json
import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from chatui import limits
from chatui.errors import ChatuiError
from chatui.files.fingerprints import digest
from chatui.files.text import read_stream, read_text, valid_unicode, write_text

Row = dict[str, Any]


class Line(NamedTuple):
    number: int
    text: str

    def stamp(self, setup: str) -> Row:
        """What ties a row to its line. `setup` is a digest of all else that decides the answer."""
        return {"line": self.number, "input": digest(self.text, setup)[:12]}


def read_lines(path: Path) -> list[Line]:
    """JSON Lines, text with a prompt on each line, or one JSON document. `-` is standard input."""
    if str(path) == "-":
        text = read_stream(sys.stdin.buffer, "The piped input", limits.DATA)
    else:
        text = read_text(path, limits.DATA)
    numbered = enumerate(text.split("\n"), 1)
    lines = [Line(number, line.strip()) for number, line in numbered if line.strip()]
    if "json" not in path.suffix.lower() and not _looks_like_json(lines):
        return [Line(line.number, json.dumps(line.text)) for line in lines]
    try:
        items = json.loads(text)
    except (ValueError, RecursionError) as error:
        if any(line.text == "[" for line in lines) or (lines and lines[0].text == "{"):
            raise ChatuiError(f"{path} is not valid JSON: {error}.") from None
        return lines
    if not isinstance(items, list) or any(isinstance(i, dict) and "role" in i for i in items[:1]):
        return [Line(lines[0].number, text.strip())]
    return [Line(number, json.dumps(item)) for number, item in enumerate(items, 1)]


def _looks_like_json(lines: list[Line]) -> bool:
    opens = re.compile(r'\{\s*("|$)|\[\s*(["{]|$)').match
    strings = sum(line.text[0] == line.text[-1] == '"' for line in lines)
    return 2 * strings >= len(lines) or any(opens(line.text) for line in lines)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps a second run from writing to the same file."""
    if path.exists() and not path.is_file():
        yield
        return
    target = Path(os.path.realpath(path))
    lock = FileLock(target.with_name(f".{target.name}.lock"), blocking=False)
    with explained(path):
        target.parent.stat()
        try:
            lock.acquire()
        except Timeout:
            hint = "Wait for it to end, or name another file."
            raise ChatuiError(f"Another chatui is writing to {path}.", hint) from None
    try:
        yield
    finally:
        with suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ChatuiError(f"Can't write {path}: {error.strerror or error}.") from None


def encode(row: Row) -> str:
    return valid_unicode(json.dumps(row, ensure_ascii=False)) + "\n"


def resume(
    path: Path,
    lines: list[Line],
    setups_of: Callable[[Row], tuple[str, ...]],
    *,
    retry: bool = False,
) -> list[Row]:
    """Leaves the file with the rows that it has for these lines, in their order, and gives those.

    `setups_of` gives the digests that a row's set-up may have. Rows of one set-up stay together.
    Only half of a last row, and the error of a line that has since changed, are ever dropped.
    With `retry`, all errors are.
    """
    *whole, torn = path.read_bytes().split(b"\n") if path.is_file() else [b""]
    waiting: dict[str, deque[Row]] = defaultdict(deque)
    try:
        found = [json.loads(row) for row in whole]
        for row in sorted(found, key=lambda row: row["line"]):
            waiting[row["input"]].append(row)
        rows = []
        for setups, line in product(dict.fromkeys(map(setups_of, found)), lines):
            if mine := next(filter(None, (waiting[line.stamp(s)["input"]] for s in setups)), None):
                rows.append(mine.popleft() | {"line": line.number})
        is_ours = all("error" in row for rest in waiting.values() for row in rest)
    except (ValueError, LookupError, TypeError, RecursionError):
        is_ours = False
    if not (is_ours and b'{"line"'.startswith(torn[:7])):
        cause = f"{path} is there already, with other lines, another model or other settings."
        raise ChatuiError(cause, "It has been left as it is. Name another, or delete it.")
    rows = [row for row in rows if not (retry and "error" in row)]
    if torn or rows != found:
        write_text(path, "".join(map(encode, rows)))
    return rows
