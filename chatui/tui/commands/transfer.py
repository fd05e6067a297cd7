"""Commands that write a conversation to a file, and bring conversations in."""

import asyncio
import re
import sys
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from chatui.errors import ChatuiError, UsageError
from chatui.tui.commands import files
from chatui.tui.commands.context import Context
from chatui.tui.typed import unquoted

_REPORT_EVERY_S, _LINES_SHOWN = 0.5, 8


def export(ui: Context, file: str) -> None:
    from chatui.transfer.documents import SUFFIXES, WRITERS

    if not ui.conversation.messages:
        raise ChatuiError("There are no messages to export yet.")
    stem = re.sub(r"\W+", "-", ui.conversation.name).strip("-")[:60] or "chat"
    path = files.target(file or f"{stem}.md")
    if (kind := SUFFIXES.get(path.suffix.lower())) is None:
        raise UsageError(f"The file's name must end in {', '.join(SUFFIXES)}.")
    if not (document := WRITERS[kind](ui.conversation)):
        raise ChatuiError(
            f"This conversation has no {kind} yet.", "/compare makes them." * (kind == "picks")
        )
    files.write(ui, path, document)


def import_(ui: Context, file: str) -> None:
    """In a process of its own, so that gigabytes neither slow the keys nor stay in memory."""
    store = ui.workspace.store
    if not file:
        raise UsageError("/import takes the path of an export: a file, a zip or a folder.")
    if store.incognito or store.store_error:
        raise store.store_error or ChatuiError("Importing stores text, which incognito never does.")
    command = (sys.executable, "-P", "-m", "chatui", "import", "--", unquoted(file))

    async def run() -> None:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
        assert process.stdout
        assert process.stderr
        said, count = asyncio.create_task(process.stderr.read()), 0
        try:
            while names := await process.stdout.read(2**20):
                count += names.count(b"\n")
                ui.pane.flash(f"Importing: {count:,} conversations so far")
                await asyncio.sleep(_REPORT_EVERY_S)
            lines = (await said).decode(errors="replace").removeprefix("Importing…\n").splitlines()
            failed = await process.wait()
        finally:
            with suppress(ProcessLookupError):
                process.kill()
        ui.pane.changed()
        summary = "\n".join(lines[-_LINES_SHOWN:]).removeprefix("chatui: ")
        ui.pane.fail(ChatuiError(summary)) if failed else ui.pane.warn(summary)

    ui.workspace.run_worker(run())
