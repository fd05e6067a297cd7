"""Asks whether a tool call may run. It never takes the focus, so typing can't answer it."""

import time
from collections.abc import Callable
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

    def __init__(self, preferences: Preferences, decide: Callable[[Verdict], None]) -> None:
        super().__init__()
        self._preferences = preferences
        self._question = Static()
        self._asked_at = 0.0
        self._choices = Choices((), lambda index: self._clicked(_VERDICTS[index]))
        self._decide = decide

    def compose(self) -> ComposeResult:
        yield from (self._question, self._choices)

    def show(self, tool: Tool | None) -> None:
        self.display = tool is not None
        if tool is None:
            return
        key = "".join(f"{key_label(k)} or " for k in self._preferences.keymap.keys("allow")[:1])
        self._choices.labels = (f"[{key}/allow] once", "[/always] in this chat", "[/refuse WHY]")
        self._choices.mark(-1)
        self._question.update(plain(f"Run {one_line(tool.path)} with the arguments above?", "bold"))
        self._asked_at = time.monotonic()

    def _clicked(self, verdict: Verdict) -> None:
        """The second click of a double one must not answer for the next call."""
        if self.display and time.monotonic() - self._asked_at > _DOUBLE_CLICK_S:
            with suppress(ChatuiError):
                self._decide(verdict)
