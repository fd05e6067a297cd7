"""Prints a chat's replies as they stream."""

import asyncio
import signal
from collections.abc import Callable

from chatui.chat.chat import Chat
from chatui.chat.events import ChatEvent, Progressed, ReadingDocument, ToolChanged, Warned
from chatui.cli.console import complain, output, progress_line, status, warn
from chatui.protocol.messages import Delta, Notice, Progress, WasThinking
from chatui.render.sanitise import one_line


def stop_on_interrupt(loop: asyncio.AbstractEventLoop, stop: Callable[[], object]) -> None:
    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second one doesn't wait.
        loop.call_soon_threadsafe(stop)

    signal.signal(signal.SIGINT, interrupt)


class Printer:
    """Streams the answer, with a status line until it begins."""

    def __init__(self, chat: Chat, *, quiet: bool) -> None:
        self._chat = chat
        self._quiet = quiet
        self._last = ""
        self.is_inside_a_call = False

    def show(self, event: ChatEvent) -> None:
        if isinstance(event, Delta):
            self.is_inside_a_call = bool(event.calling)
        event = event.as_text() if isinstance(event, WasThinking) else event
        if isinstance(event, Warned | Notice):
            warn(event.text, in_mid_line=bool(self._last) and not self._last.endswith("\n"))
        elif isinstance(event, ToolChanged) and (run := event.result.run):
            self.end()
            if run.state == "failed":
                complain(f"{run.tool} failed. {event.result.text[:300]}")
            status(f"Running {one_line(run.tool)[:28]}…" if run.state == "running" else "")
        elif isinstance(event, Delta) and event.text and not self._quiet:
            if not self._last:
                status("")
            output(event.text)
            self._last = event.text
        elif self._last:
            return
        elif isinstance(event, ReadingDocument):
            progress_line(one_line(event.doing))
        elif isinstance(event, Progressed):
            status(one_line(self._chat.recall.indexing))
        elif isinstance(event, Progress):
            status(f"Reading… {event.done:,} of {event.total:,} tokens")
        elif isinstance(event, Delta):
            status("Thinking…" if event.reasoning else "")

    def end(self) -> None:
        if not self._last:
            status("")
        elif not self._last.endswith("\n"):
            output("\n")
        self._last = ""
