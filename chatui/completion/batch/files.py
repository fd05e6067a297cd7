"""A batch's input and output files, and which prompts the output has answered."""

import json
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from chatui.errors import ChatuiError
from chatui.files.lines import NumberedLine
from chatui.files.text import valid_unicode, write_text

Row = dict[str, Any]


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
    lines: list[NumberedLine],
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
