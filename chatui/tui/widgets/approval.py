"""Asks whether a tool call may run. It never takes the focus, so typing can't answer it."""

import asyncio
import time
from contextlib import suppress

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Static

from chatui.chat.tool_use import Verdict
from chatui.errors import ChatuiError
from chatui.render.sanitise import one_line
from chatui.tools import Tool
from chatui.tui.keymap import key_label
from chatui.tui.preferences import Preferences
from chatui.tui.text import plain
from chatui.tui.widgets.choices import Choices

_DOUBLE_CLICK_S = 0.5
_VERDICTS = (Verdict(True), Verdict(True, always=True), Verdict(False))


class Approval(Vertical):
    SCOPED_CSS = False
    DEFAULT_CSS = """
    Approval {
        display: none;
        height: auto;
        margin: 0 1;
        padding: 0 1;
        background: $surface;
        border-left: outer $primary;
    }
    Pane Approval > Choices { padding: 0; }
    """

    def __init__(self, preferences: Preferences) -> None:
        super().__init__()
        self._preferences = preferences
        self._question, self._asked_at = Static(), 0.0
        self._choices = Choices((), lambda index: self._clicked(_VERDICTS[index]))
        self._verdict: asyncio.Future[Verdict] | None = None

    def compose(self) -> ComposeResult:
        yield from (self._question, self._choices)

    async def ask(self, tool: Tool) -> Verdict:
        key = "".join(f"{key_label(k)} or " for k in self._preferences.keymap.keys("allow")[:1])
        self._choices.labels = (f"[{key}/allow] once", "[/always] in this chat", "[/refuse WHY]")
        self._choices.mark(-1)
        self._question.update(plain(f"Run {one_line(tool.path)} with the arguments above?", "bold"))
        self._verdict, self.display, self._asked_at = asyncio.Future(), True, time.monotonic()
        try:
            return await self._verdict
        finally:
            self.display = False

    @property
    def is_waiting(self) -> bool:
        return self._verdict is not None and not self._verdict.done()

    def decide(self, verdict: Verdict) -> None:
        if not (self._verdict and self.is_waiting):
            raise ChatuiError("No tool call is waiting for an answer.")
        self._verdict.set_result(verdict)

    def _clicked(self, verdict: Verdict) -> None:
        """The second click of a double one must not answer for the next call."""
        if self.display and time.monotonic() - self._asked_at > _DOUBLE_CLICK_S:
            with suppress(ChatuiError):
                self.decide(verdict)
