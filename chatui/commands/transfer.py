"""Commands that write a conversation to a file, and bring conversations in."""

import asyncio
import json
import re
import sys
import time
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from chatui.chat.events import Changed, Remarked, TaskFailed
from chatui.commands import files
from chatui.commands.command import Front
from chatui.commands.typed import unquoted
from chatui.errors import ChatuiError, UsageError
from chatui.transfer import rescue

_REPORT_EVERY_S = 0.5
_LINES_SHOWN = 8


def export(front: Front, file: str) -> None:
    from chatui.transfer.documents import SUFFIXES, WRITERS

    conversation = front.chat.conversation
    if not conversation.messages:
        raise ChatuiError("There are no messages to export yet.")
    stem = re.sub(r"\W+", "-", conversation.name).strip("-")[:60] or "chat"
    path = files.target(file or f"{stem}.md")
    if (kind := SUFFIXES.get(path.suffix.lower())) is None:
        raise UsageError(f"The file's name must end in {', '.join(SUFFIXES)}.")
    if not (document := WRITERS[kind](conversation)):
        hint = "/compare makes them." if kind == "picks" else ""
        raise ChatuiError(f"This conversation has no {kind} yet.", hint)
    files.write(front, files.NewFile(path, document))


def import_(front: Front, file: str) -> None:
    app = front.chat.app
    if not file:
        raise UsageError("/import takes the path of an export: a file, a zip or a folder.")
    if app.store.store_error:
        raise app.store.store_error
    if app.store.incognito:
        raise ChatuiError("An incognito chat can't import, because it stores nothing.")
    app.chores.start(_import(front, unquoted(file)))


async def _import(front: Front, path: str) -> None:
    """In a process of its own, so that gigabytes neither slow the keys nor stay in memory."""
    command = (sys.executable, "-P", "-m", "chatui", "import", "--json", "--", path)
    process = await asyncio.create_subprocess_exec(
        *command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, limit=2**24
    )
    assert process.stdout
    count = 0
    reported_at = time.monotonic()
    lines: list[str] = []
    try:
        async for line in process.stdout:
            match json.loads(line):
                case {"conversation": _}:
                    count += 1
                case {"damaged": text} | {"summary": text} | {"error": text}:
                    lines = [*lines, *text.splitlines()][-_LINES_SHOWN:]
            if time.monotonic() - reported_at > _REPORT_EVERY_S:
                reported_at = time.monotonic()
                text = f"Importing: {count:,} conversations so far"
                front.chat.events.emit(Remarked(text, is_progress=True))
        has_failed = await process.wait()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    events = front.chat.events
    report = "\n".join(lines)
    events.emit(Changed())
    if has_failed:
        events.emit(TaskFailed(ChatuiError(report or "The import stopped unexpectedly.")))
    else:
        events.warn(report)


def recover(front: Front, _: str) -> None:
    app = front.chat.app
    if app.store.incognito or not (paths := rescue.rescued()):
        raise ChatuiError("There is nothing to recover.")
    for chat in app.chats:
        chat.require_free()
        chat.events.emit(Changed())  # Its front saves its draft.
    for path in paths:
        front.open(app.store.named(rescue.recover(app.store, path)))
    front.chat.events.remark("Recovered" if len(paths) == 1 else f"Recovered {len(paths)} chats")
