"""What the commands print: results on stdout, notices and progress on stderr."""

import errno
import gc
import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Annotated

import typer

from chatui.chat.events import ChatEvent, Warned
from chatui.errors import ChatuiError
from chatui.library.progress import Report
from chatui.models.pool import Model
from chatui.protocol.messages import Notice, Progress
from chatui.render.sanitise import one_line, sanitise

if TYPE_CHECKING:
    from rich import progress

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_STATUS_WIDTH = 39  # It is cleared with spaces, since Windows' old console has no code for that.


def started() -> None:
    """Begin to collect garbage, among only what is created from here on."""
    gc.freeze()
    gc.enable()


def prepare_output() -> None:
    """A pipe gets UTF-8 with LF on every system; a terminal, what its encoding can show."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.isatty():
            stream.reconfigure(errors="replace")
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="surrogateescape", newline="\n")


def complain(text: str) -> None:
    with suppress(OSError):  # The terminal may have been closed.
        print(sanitise(text), file=sys.stderr, flush=True)


def output(text: str) -> None:
    """A pipe gets the text as it is; a terminal gets no control characters from it."""
    try:
        sys.stdout.write(sanitise(text) if sys.stdout.isatty() else text)
        sys.stdout.flush()
    except OSError as error:
        # Python would fail again when it flushes stdout on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError) or error.errno == errno.EINVAL:  # Windows'.
            raise typer.Exit from None
        raise ChatuiError(f"Can't write the output: {error.strerror}.") from None


def output_json(value: object) -> None:
    # A terminal gets escapes, since sanitising would change the strings.
    output(json.dumps(value, ensure_ascii=sys.stdout.isatty()) + "\n")


def status(text: str) -> None:
    """A line on a terminal's stderr that the next one replaces. Empty text clears it."""
    if _can_overwrite():
        print(f"\r{'':{_STATUS_WIDTH}}\r{text}", end="", file=sys.stderr, flush=True)


def progress_line(text: str) -> None:
    """As `status`, for a step so slow that it is worth a line where none can be replaced."""
    if not _can_overwrite():
        complain(text)
    elif len(text) > _STATUS_WIDTH:
        status(f"…{text[1 - _STATUS_WIDTH :]}")
    else:
        status(text)


def _can_overwrite() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def warn(text: str, *, in_mid_line: bool = False) -> None:
    """On a line of its own, in place of the status line or below a reply's unfinished line."""
    if text and in_mid_line and sys.stdout.isatty():
        complain(f"\n{text}")
    elif text:
        status("")
        complain(text)


def print_warnings(event: ChatEvent) -> None:
    if isinstance(event, Warned):
        warn(event.text)


async def load_model(model: Model) -> None:
    def watch(event: Progress | Notice) -> None:
        if isinstance(event, Notice):
            warn(event.text)
        else:
            status(f"Loading the model… {event.done}%")

    try:
        info = await model.load(watch)
    finally:
        status("")
    for notice in info.notices:
        complain(notice)


def _bars() -> "progress.Progress":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        console=Console(stderr=True),
        redirect_stdout=sys.stdout.isatty(),  # So that what is printed goes above the bars.
        disable=not sys.stderr.isatty(),
    )


@contextmanager
def file_progress() -> Iterator[Report]:
    """Bars for downloads and conversions; plain lines where stderr is not a terminal."""
    bars = cache(_bars)  # Most runs have nothing to fetch, and never import rich for it.
    tasks: dict[str, progress.TaskID] = {}

    def report(task: str, done: int, total: int) -> None:
        if 0 < total < 5_000_000:
            return
        if task not in tasks:
            bars().start()
            tasks[task] = bars().add_task(one_line(task), total=total or None, completed=done)
            if bars().disable:
                complain(f"{task}…")
        bars().update(tasks[task], completed=done)

    try:
        yield report
    except KeyboardInterrupt:
        if any(task.startswith(("Downloading", "Importing")) for task in tasks):
            bars().stop()
            complain("Stopped. The same command goes on from here.")
        raise
    finally:
        if tasks and not bars().disable:
            bars().stop()
