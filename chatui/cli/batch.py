"""`chatui batch`."""

import asyncio
import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from rich import progress
from rich.console import Console

from chatui.cli.console import complain, load_model
from chatui.cli.opening import ModelOptions, read_config
from chatui.cli.options import MODEL_HELP, with_model_options
from chatui.conversation.conversation import Conversation
from chatui.errors import ChatuiError, EngineUnavailable
from chatui.session import batch as batching
from chatui.session.session import Session

_PARALLEL = 8


@with_model_options
def batch(
    model: Annotated[str, typer.Argument(help=MODEL_HELP, metavar="MODEL")],
    prompts: Annotated[
        Path, typer.Argument(help='A {"prompt"} or {"messages"} on each line.', metavar="IN.jsonl")
    ],
    out: Annotated[
        Path,
        typer.Option("-o", "--output", help="If it is there, it is resumed.", metavar="OUT.jsonl"),
    ],
    *,
    options: ModelOptions,
) -> None:
    """Answer many prompts at once.

    For this command, --parallel is 8 unless it is given.
    """
    lines, out = batching.read_lines(prompts), out.expanduser()
    errors = tokens = 0
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        refresh_per_second=2,
    )

    async def run(session: Session) -> float:
        nonlocal errors
        await load_model(session.model)
        await batching.check_settings(session)
        rows = batching.resume(out, stamped := batching.under(session, lines))
        done, errors = len(rows), sum("error" in row for row in rows)
        if done:
            complain(f"{done:,} of {len(lines):,} lines have their rows already.")
        task, began = bar.add_task("", total=len(lines), completed=done), time.perf_counter()

        def written(row: batching.Row) -> None:
            nonlocal errors, tokens
            errors, tokens = errors + ("error" in row), tokens + row.get("completion_tokens", 0)
            bar.update(
                task, advance=1, description=f"{tokens / (time.perf_counter() - began):.0f} tok/s"
            )

        try:
            with bar, out.open("ab") as file:
                await batching.run(session, stamped[done:], file, written)
        except OSError as error:
            raise ChatuiError(f"Can't write {out}: {error.strerror}.") from None
        return time.perf_counter() - began

    fixed = {"parallel": options.settings.get("parallel", _PARALLEL)}
    try:
        with options.open_session(model, Conversation(), read_config(), fixed=fixed) as session:
            seconds = asyncio.run(run(session))
    except (KeyboardInterrupt, EngineUnavailable):
        complain("Stopped. The same command goes on from here.")
        raise
    summary = f"{len(lines) - errors:,} answered, {errors:,} with an error"
    complain(f"{summary}; {tokens:,} tokens in {seconds:.2f} s.")
