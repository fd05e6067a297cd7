"""The keys and commands."""

from collections.abc import Sequence
from itertools import groupby

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.widget import Widget

from chatui.session.models import Models
from chatui.tui.actions import OTHER_KEYS
from chatui.tui.keymap import Keymap, key_label
from chatui.tui.screens.dialog import Dialog, framed

_NAME_WIDTH = 21


class _Section(Widget):
    """Rows of a name, what it does and perhaps a key. A widget for each is slow to mount."""

    COMPONENT_CLASSES = {"help--title", "help--key"}
    DEFAULT_CSS = """
    _Section {
        height: auto;
        margin-top: 1;
        &:first-child { margin-top: 0; }
        & > .help--title { color: $primary; text-style: bold; }
        & > .help--key { color: $accent; }
    }
    """

    def __init__(self, title: str, rows: Sequence[tuple[str, ...]]) -> None:
        super().__init__()
        self._title, self._rows = title, rows

    def render(self) -> RenderableType:
        heading, accent = map(self.get_component_rich_style, ("help--title", "help--key"))
        parts: list[RenderableType] = [Text(self._title, heading)]
        for name, about, *keys in self._rows:
            label, key = Text(name, accent), Text("".join(f" {key} " for key in keys), accent)
            if self.screen.has_class("-narrow"):
                parts += [label + key, Padding.indent(Text(about), 2)]
            else:
                row = Table.grid(expand=True)
                row.add_column(width=_NAME_WIDTH)
                row.add_column(ratio=1)
                row.add_row(label, Text(about), key)
                parts.append(row)
        return Group(*parts)


class Help(Dialog[None]):
    BINDINGS = [Binding("escape,f1,q,ctrl+c", "dismiss")]

    def __init__(self, keymap: Keymap, models: Models, *, first: str = "") -> None:
        """`first` is the section of `OTHER_KEYS` to begin with."""
        super().__init__()
        self._keymap, self._models, self._first = keymap, models, first

    def compose(self) -> ComposeResult:
        with framed(VerticalScroll(), "Help", "↑ ↓ scroll · Esc closes"):
            if self._first:
                yield _Section(self._first, OTHER_KEYS[self._first])
            for title, actions in groupby(self._keymap.actions.values(), lambda a: a.section):
                rows = [
                    (a.usage, a.about(self._models), *map(key_label, self._keymap.keys(a.name)[:1]))
                    for a in actions
                ]
                yield _Section(title, rows)
            for title, keys in OTHER_KEYS.items():
                if title != self._first:
                    yield _Section(title, keys)
