"""The keys and commands."""

from collections.abc import Sequence
from itertools import groupby

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.widget import Widget
from textual.widgets import Input, Static

from chatui.models.pool import ModelChoice
from chatui.tui.actions import OTHER_KEYS
from chatui.tui.keymap import Keymap, key_label
from chatui.tui.screens.dialog import Dialog, framed
from chatui.tui.widgets.field import Field

_NAME_WIDTH = 21
_SCROLLING = {"up": -1, "down": 1, "pageup": -12, "pagedown": 12, "home": -999, "end": 999}


class _Section(Widget):
    """Rows of a name, what it does and perhaps a key. A widget for each is slow to mount."""

    COMPONENT_CLASSES = {"help--title", "help--key"}
    DEFAULT_CSS = """
    _Section {
        height: auto;
        margin-bottom: 1;
        & > .help--title { color: $primary; text-style: bold; }
        & > .help--key { color: $accent; }
    }
    """

    def __init__(self, title: str, rows: Sequence[tuple[str, ...]]) -> None:
        super().__init__()
        self._title = title
        self._all = rows
        self._rows = rows

    def narrow(self, words: list[str]) -> None:
        texts = ((row, " ".join((self._title, *row)).casefold()) for row in self._all)
        self._rows = [row for row, text in texts if all(word in text for word in words)]
        self.display = bool(self._rows)
        self.refresh(layout=True)

    def render(self) -> RenderableType:
        heading, accent = map(self.get_component_rich_style, ("help--title", "help--key"))
        parts: list[RenderableType] = [Text(self._title, heading)]
        for name, about, *keys in self._rows:
            label = Text(name, accent)
            key = Text("".join(f" {key} " for key in keys), accent)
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
    DEFAULT_CSS = "Help VerticalScroll { height: 75vh; margin-top: 1; scrollbar-size: 1 1; }"
    BINDINGS = [
        Binding("escape,f1,ctrl+c", "dismiss", priority=True),
        *(Binding(key, f"scroll({lines})", priority=True) for key, lines in _SCROLLING.items()),
    ]

    def __init__(self, keymap: Keymap, models: ModelChoice, *, first: str = "") -> None:
        """`first` is the section of `OTHER_KEYS` to begin with."""
        super().__init__()
        sections: dict[str, Sequence[tuple[str, ...]]] = {first: ()} if first else {}
        for title, actions in groupby(keymap.actions.values(), lambda a: a.section):
            sections[title] = [
                (a.usage, a.about(models), *map(key_label, keymap.keys(a.name)[:1]))
                for a in actions
            ]
        self._sections = [_Section(*each) for each in (sections | OTHER_KEYS).items()]
        self._nothing = Static("Nothing matches.")
        self._nothing.display = False
        self._scroll = VerticalScroll(*self._sections, self._nothing, can_focus=False)

    def compose(self) -> ComposeResult:
        with framed(Vertical(), "Help", "↑ ↓ scroll · Esc closes"):
            yield Field(placeholder="Type to search")
            yield self._scroll

    def on_input_changed(self, event: Input.Changed) -> None:
        for section in self._sections:
            section.narrow(event.value.casefold().split())
        self._nothing.display = not any(section.display for section in self._sections)
        self._scroll.scroll_home(animate=False)

    def action_scroll(self, lines: int) -> None:
        self._scroll.scroll_relative(y=lines, animate=False)
