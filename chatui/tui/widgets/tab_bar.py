"""The row of tabs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from textual import events
from textual.content import Content
from textual.message import Message as Signal

from chatui.render.sanitise import one_line
from chatui.tui.text import plain
from chatui.tui.widgets.activity import OneLine

_WIDEST = 26
_NARROWEST = 12
_MARKS = {
    "busy": ("●", "$primary"),
    "unread": ("✓", "$secondary"),
    "failed": ("!", "$error"),
    "asks": ("?", "$warning"),
}


class TabLabel(NamedTuple):
    title: str
    state: str = ""


class TabBar(OneLine):
    """As many tabs as fit around the active one. One tab alone needs no bar."""

    DEFAULT_CSS = "TabBar { display: none; background: $surface; }"

    @dataclass
    class Chosen(Signal):
        index: int | None
        """None asks for a new tab."""

    def __init__(self) -> None:
        super().__init__()
        self._labels: Sequence[TabLabel] = ()
        self._active = 0
        self._ends: list[tuple[int, int | None]] = []

    def list_tabs(self, labels: Sequence[TabLabel], active: int) -> None:
        self._labels = labels
        self._active = active
        self.display = len(labels) > 1
        self.on_resize()

    def on_resize(self) -> None:
        count = len(self._labels)
        room = self.size.width - 3
        if count < 2:
            return
        fitting = count if count * _NARROWEST <= room else max(1, (room - 6) // _NARROWEST)
        first = max(0, min(self._active - fitting // 2, count - fitting))
        arrows = 6 if fitting < count else 0
        width = max(_NARROWEST, min(_WIDEST, (room - arrows) // fitting))
        parts: list[tuple[Content, int | None]] = [
            (self._tab(index, width), index) for index in range(first, first + fitting)
        ]
        if first:
            parts.insert(0, (plain(" ‹ ", "$text-muted"), first - 1))
        if first + fitting < count:
            parts.append((plain(" › ", "$text-muted"), first + fitting))
        parts.append((plain(" + ", "$text-muted"), None))
        line = Content()
        self._ends = []
        for part, index in parts:
            line += part
            self._ends.append((line.cell_length, index))
        self.show(line)

    def _tab(self, index: int, width: int) -> Content:
        title, state = self._labels[index]
        active = index == self._active
        mark, colour = _MARKS.get(state, (" ", ""))
        name = plain(f"{index + 1} {one_line(title)}").truncate(width - 4, ellipsis=True)
        name = name.stylize("bold underline $primary" if active else "$text-muted")
        return plain(" ") + name + plain(" ") + plain(mark, colour) + plain("│", "$border-blurred")

    def on_click(self, event: events.Click) -> None:
        for end, index in self._ends:
            if event.x < end:
                self.post_message(self.Chosen(index))
                return
