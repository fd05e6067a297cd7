"""`chatui batch`."""

import asyncio
import sys
import time
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from rich import progress
from rich.console import Console

from chatui.chat.chat import Chat
from chatui.chat.events import ChatEvent
from chatui.cli.console import complain, load_model, output
from chatui.cli.opening import ModelOptions, read_config
from chatui.cli.options import MODEL_HELP, ToolsOption, tool_flags, with_model_options
from chatui.completion.batch import answering as batching
from chatui.completion.batch import evaluation
from chatui.completion.batch import files as batch_files
from chatui.completion.batch.files import Row
from chatui.conversation.conversation import Conversation
from chatui.errors import ChatuiError, EngineUnavailable
from chatui.files.lines import NumberedLine, read_lines
from chatui.protocol.dialogue import Adapter
from chatui.protocol.messages import Accepted, Notice
from chatui.render.adapters import shortened

_PARALLEL = 8
_BAR = 20
_NAME = 38


@with_model_options
def batch(
    model: Annotated[str, typer.Argument(help=MODEL_HELP, metavar="MODEL")],
    prompts: Annotated[
        Path,
        typer.Argument(
            help='Each line a {"prompt"}, {"messages"} or text; a JSON list; or CSV. - is stdin.',
            metavar="IN.jsonl",
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(
            "-o",
            "--output",
            help="If this file exists, the batch goes on from it.",
            metavar="OUT.jsonl",
        ),
    ],
    each_lora: Annotated[
        list[str] | None,
        typer.Option(
            help="Answer every line under this adapter, under each checkpoint of this training "
            "run, or under none. Repeatable.",
            metavar="PATH",
        ),
    ] = None,
    tools: ToolsOption = None,
    *,
    options: ModelOptions,
) -> None:
    """Answer many prompts at once.

    For this command, --parallel is 8 unless it is given.
    """
    lines = read_lines(prompts)
    out = out.expanduser()
    run = _Run(lines, out)
    fixed = {"parallel": options.settings.get("parallel", _PARALLEL)}
    try:
        with (
            batch_files.locked(out),
            options.open_chat(
                model,
                Conversation(),
                read_config(),
                fixed=fixed,
                background=True,
                tools=tool_flags(tools=tools),
            ) as chat,
            batch_files.explained(out),
        ):
            seconds = asyncio.run(run.answer(chat, each_lora or []))
            if not lines:
                out.touch()
    except (KeyboardInterrupt, EngineUnavailable):
        complain("Stopped. The same command goes on from here.")
        raise
    failed = [row for row in run.rows if "error" in row]
    if failed:
        complain(f"{lines[0].unit.title()} {failed[0]['line']:,}: {failed[0]['error']}")
    summary = f"{len(run.rows) - len(failed):,} answered, {len(failed):,} with an error"
    complain(f"{summary}; {run.tokens:,} tokens in {seconds:.2f} s.")
    if any("expected" in row for row in run.rows):
        table = _table(evaluation.results(run.rows, run.digests))
        if out.is_file():
            output(table)
        else:  # The rows may be on stdout.
            complain(table.rstrip())


class _Run:
    def __init__(self, lines: list[NumberedLine], out: Path) -> None:
        self._lines = lines
        self._out = out
        self.rows: list[Row] = []
        self.digests: set[str] = set()
        self.tokens = 0
        self._told_at = 0.0
        self._warned: set[str] = set()

    async def answer(self, chat: Chat, each_lora: list[str]) -> float:
        """Returns the seconds that it took once the model was loaded."""
        await load_model(chat.model)
        await batching.check_settings(chat)
        setups = await batching.setup_digests(chat)
        conversation = chat.conversation

        def setups_of(row: Row) -> tuple[str, ...]:
            return (evaluation.setup_of(setups[0], row["adapters"]),) if each_lora else setups

        self.rows = batch_files.resume(self._out, self._lines, setups_of, retry=True)
        began = time.perf_counter()
        resumed = bool(self.rows)
        shared = conversation.adapters
        chat.events.subscribe(self._tell)
        sets: Iterable[tuple[Adapter, ...]] = [()]
        if each_lora:
            sets = evaluation.candidates(chat.model, each_lora, complain)
        for adapters in sets:
            conversation.set_setup(adapters=(*shared, *adapters))
            self.digests.update(adapter.digest for adapter in conversation.adapters)
            name = " + ".join(a.name for a in adapters) or ("none" if each_lora else "")
            own = setups_of({"adapters": [a.as_json() for a in conversation.adapters]})
            done = {row["line"] for row in self.rows if setups_of(row) == own}
            if done:
                count = f"{len(done):,} of {len(self._lines):,} lines are answered already."
                complain(f"{name}: {count}" if name else count)
            if left := [line for line in self._lines if line.number not in done]:
                await self._answer_lines(chat, left, own[0], name)
        if each_lora and self._lines and not self.rows:
            raise ChatuiError("None of those adapters can be used with this model.")
        if resumed:  # This puts a mended line's row in its place.
            self.rows = batch_files.resume(self._out, self._lines, setups_of)
        return time.perf_counter() - began

    async def _answer_lines(
        self, chat: Chat, lines: list[NumberedLine], setup: str, name: str
    ) -> None:
        bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
            console=Console(stderr=True),
            disable=not sys.stderr.isatty(),
            refresh_per_second=2,
        )
        total = len(self._lines)
        began = time.perf_counter()
        before = self.tokens
        task = bar.add_task("", total=total, completed=total - len(lines))

        def write(row: Row) -> None:
            file.write(batch_files.encode(row).encode())
            file.flush()
            self.rows.append(row)
            self.tokens += row.get("completion_tokens", 0)
            rate = (self.tokens - before) / (time.perf_counter() - began)
            bar.update(task, advance=1, description=f"{shortened(name, 24)} {rate:.0f} tok/s")

        with nullcontext() if bar.disable else bar, self._out.open("ab") as file:
            await batching.run(chat, lines, setup, write)

    def _tell(self, event: ChatEvent) -> None:
        """Replies that are held up together get one notice."""
        if isinstance(event, Notice) and event.text and time.monotonic() - self._told_at > 0.9:
            self._told_at = time.monotonic()
            complain(event.text)
        elif isinstance(event, Accepted) and event.warning and event.warning not in self._warned:
            self._warned.add(event.warning)
            complain(event.warning)


def _table(results: list[evaluation.Result]) -> str:
    losses = [result.loss for result in results if result.loss is not None]
    most = max(result.expected for result in results)
    comparable = [r.loss for r in results if r.loss is not None and r.expected == most]
    width = min(_NAME, max(len("Adapter"), *(len(result.name) for result in results)))
    lines = [f"{'Adapter':<{width}}  {'Exact':>7}  {'Loss':>6}"]
    for name, loss, matches, expected, is_absent in results:
        line = f"{shortened(name, width):<{width}}  {f'{matches}/{expected}':>7}"
        if loss is not None:
            line += f"  {loss:6.3f} " + "█" * round(_BAR * loss / (max(losses) or 1))
            is_best = len(comparable) > 1 and loss == min(comparable)
            if expected < most:
                line += " fewer lines"
            elif is_best:
                line += " best"
        lines.append(line + (" (not in this run)" if is_absent else ""))
    return "\n".join(lines) + "\n"
