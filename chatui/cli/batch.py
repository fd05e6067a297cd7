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
from chatui.cli.options import MODEL_HELP, ToolsOption, tool_flags, with_model_options
from chatui.conversation.conversation import Conversation
from chatui.errors import EngineUnavailable
from chatui.protocol.messages import Notice
from chatui.session import batch as batching
from chatui.session import batch_files
from chatui.session.events import SessionEvent
from chatui.session.session import Session

_PARALLEL = 8


@with_model_options
def batch(
    model: Annotated[str, typer.Argument(help=MODEL_HELP, metavar="MODEL")],
    prompts: Annotated[
        Path,
        typer.Argument(
            help='A {"prompt"} or {"messages"} on each line, or a JSON list of them.',
            metavar="IN.jsonl",
        ),
    ],
    out: Annotated[
        Path,
        typer.Option("-o", "--output", help="If it is there, it is resumed.", metavar="OUT.jsonl"),
    ],
    tools: ToolsOption = None,
    *,
    options: ModelOptions,
) -> None:
    """Answer many prompts at once.

    For this command, --parallel is 8 unless it is given.
    """
    lines, out = batch_files.read_lines(prompts), out.expanduser()
    errors, tokens, told_at = 0, 0, 0.0
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        refresh_per_second=2,
    )

    def tell(event: SessionEvent) -> None:
        """Replies that are held up together get one notice."""
        nonlocal told_at
        if isinstance(event, Notice) and event.text and time.monotonic() - told_at > 0.9:
            told_at = time.monotonic()
            complain(event.text)

    async def run(session: Session) -> float:
        nonlocal errors
        await load_model(session.model)
        await batching.check_settings(session)
        setups = await batching.setup_digests(session)
        rows = batch_files.resume(out, lines, setups)
        done, errors = {row["line"] for row in rows}, sum("error" in row for row in rows)
        if done:
            complain(f"{len(done):,} of {len(lines):,} lines have their rows already.")
        task, began = bar.add_task("", total=len(lines), completed=len(done)), time.perf_counter()

        def write(row: batch_files.Row) -> None:
            nonlocal errors, tokens
            file.write(batch_files.encode(row).encode())
            file.flush()
            errors, tokens = errors + ("error" in row), tokens + row.get("completion_tokens", 0)
            bar.update(
                task, advance=1, description=f"{tokens / (time.perf_counter() - began):.0f} tok/s"
            )

        session.listener, left = tell, [line for line in lines if line.number not in done]
        with bar, out.open("ab") as file:
            await batching.run(session, left, setups[0], write)
        if done:
            batch_files.resume(out, lines, setups)  # This puts a mended line's row in its place.
        return time.perf_counter() - began

    fixed = {"parallel": options.settings.get("parallel", _PARALLEL)}
    try:
        with (
            batch_files.locked(out),
            options.open_session(
                model, Conversation(), read_config(), fixed=fixed, tools=tool_flags(tools=tools)
            ) as session,
            batch_files.explained(out),
        ):
            seconds = asyncio.run(run(session))
    except (KeyboardInterrupt, EngineUnavailable):
        complain("Stopped. The same command goes on from here.")
        raise
    summary = f"{len(lines) - errors:,} answered, {errors:,} with an error"
    complain(f"{summary}; {tokens:,} tokens in {seconds:.2f} s.")
