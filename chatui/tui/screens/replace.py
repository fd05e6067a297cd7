"""A dialog that shows what writing a file would change."""

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from chatui.commands.files import differences
from chatui.render.adapters import shortened
from chatui.tui.screens.dialog import Dialog, framed
from chatui.tui.text import plain

_STYLES = {"+": "$secondary", "-": "$error", "@": "$text-muted"}


class ConfirmReplace(Dialog[bool]):
    BINDINGS = [Binding("y", "dismiss(True)"), Binding("escape,n,ctrl+c", "dismiss(False)")]

    def __init__(self, name: str, old: str, new: str, warning: str) -> None:
        super().__init__()
        self._warning = [plain(warning, "$warning")] if warning else []
        self._file_name = name
        self._differences = differences(old, new)

    def compose(self) -> ComposeResult:
        summary, diff = self._differences
        lines = [plain(line, _STYLES.get(line[:1], "")) for line in diff]
        title = f"Replace {shortened(self._file_name, 50)}?"
        with framed(VerticalScroll(), title, "y replaces it · ↑ ↓ scroll · Esc keeps it"):
            yield Static(Content("\n").join([*self._warning, plain(summary, "bold"), *lines]))
