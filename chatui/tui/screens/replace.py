"""A dialog that shows what writing a file would change."""

import difflib
from itertools import islice

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from chatui.render.adapters import shortened
from chatui.tui.screens.dialog import Dialog, framed
from chatui.tui.text import plain

_STYLES = {"+": "$secondary", "-": "$error", "@": "$text-muted"}
_MOST_COMPARED, _MOST_SHOWN, _WIDEST = 20_000, 1000, 400


class ConfirmReplace(Dialog[bool]):
    BINDINGS = [Binding("y", "dismiss(True)"), Binding("escape,n,ctrl+c", "dismiss(False)")]

    def __init__(self, name: str, old: str, new: str, warning: str) -> None:
        super().__init__()
        self._warning = [plain(warning, "$warning")] * bool(warning)
        self._file_name, self._old, self._new = name, old.splitlines(), new.splitlines()

    def compose(self) -> ComposeResult:
        old, new = self._old, self._new
        diff = difflib.unified_diff(old[:_MOST_COMPARED], new[:_MOST_COMPARED], lineterm="")
        lines = [
            plain(line[:_WIDEST], _STYLES.get(line[:1], ""))
            for line in islice(diff, 2, 2 + _MOST_SHOWN)
        ]
        summary = f"Lines: {len(old):,} now, {len(new):,} afterwards."
        if len(lines) == _MOST_SHOWN or max(len(old), len(new)) > _MOST_COMPARED:
            summary += " Only the first differences are shown."
        title = f"Replace {shortened(self._file_name, 50)}?"
        with framed(VerticalScroll(), title, "y replaces it · ↑ ↓ scroll · Esc keeps it"):
            yield Static(Content("\n").join([*self._warning, plain(summary, "bold"), *lines]))
