"""The keys and commands."""

from collections.abc import Iterable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Static

from chatui.tui.actions import ACTIONS, MESSAGE_KEYS, key_label
from chatui.tui.text import plain

_WRITING = (
    ("Enter", "Send; during a reply, send when it ends"),
    ("Ctrl+J, Shift+Enter", "Start a new line"),
    ("↑ ↓", "Recall what you sent"),
    ("Tab", "Complete a command"),
    ("Ctrl+A E K U W", "Edit the line as in a shell"),
    ("Ctrl+P", "Search the commands"),
    ("Ctrl+D", "Quit, when nothing is typed"),
)
_READING = (
    ("PageUp, PageDown", "Scroll; so does the wheel"),
    ("End", "Jump to the latest, and follow the reply"),
    ("Drag", "Select and copy"),
    ("Click", "Copy a code block, unfold thinking, change branch"),
)


class Help(ModalScreen[None]):
    DEFAULT_CSS = """
    Help .section { margin-top: 1; color: $primary; text-style: bold; }
    Help .section:first-child { margin-top: 0; }
    Help Horizontal { height: auto; }
    Help .name { width: 21; color: $accent; }
    Help .about { width: 1fr; }
    Help .keys { width: auto; padding: 0 1; color: $accent; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,f1,q,ctrl+c", "dismiss")]

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as dialog:
            dialog.border_title = "Help"
            dialog.border_subtitle = "↑ ↓ scroll · Esc closes"
            commands = [(a.usage, a.help, *map(key_label, a.keys[:1])) for a in ACTIONS]
            yield from _section("Commands", commands)
            yield from _section("Writing", _WRITING)
            yield from _section("Reading", _READING)
            browsing = [(key.label, key.help) for key in MESSAGE_KEYS if key.label]
            yield from _section("Browsing messages", browsing)


def _section(title: str, rows: Iterable[tuple[str, ...]]) -> Iterable[Widget]:
    yield Static(title, classes="section")
    for row in rows:
        cells = zip(row, ("name", "about", "keys"), strict=False)
        yield Horizontal(*(Static(plain(text), classes=kind) for text, kind in cells))
