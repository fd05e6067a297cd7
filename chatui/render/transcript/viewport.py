"""Scrolls through entries whose heights are known only once they have been laid out.

The view is anchored to a line of one entry, not to a distance from the top, so nothing outside it
is ever measured, and a long conversation costs what a short one does.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from chatui.render.lines import Joined, Line


class ScrollPosition(NamedTuple):
    entry: int
    line: int


class Viewport:
    """`entries` gives the range of entries, and `lines` an entry's lines, if it has any."""

    def __init__(self, entries: Callable[[], range], lines: Callable[[int], Joined]) -> None:
        self._entries = entries
        self._lines = lines
        self.height = 0
        self._top: ScrollPosition | None = None

    @property
    def following(self) -> bool:
        """Whether the view stays at the end as it grows."""
        return self._top is None

    def follow(self) -> None:
        self._top = None

    def go_to(self, top: ScrollPosition) -> None:
        self._top = None if top >= self._last_top() else top

    def scroll(self, distance: int) -> None:
        self.go_to(self._moved(self.top(), distance))

    def reveal(self, entry: int) -> None:
        """Bring an entry's start into view, and as much of the rest as fits."""
        start = ScrollPosition(entry, 0)
        lowest = self._moved(ScrollPosition(entry, len(self._lines(entry)) - 1), 1 - self.height)
        self.go_to(min(start, max(self.top(), lowest)))

    def top(self) -> ScrollPosition:
        if self._top is not None:
            entry = max(self._entries()[0], min(self._top.entry, self._entries()[-1]))
            self.go_to(ScrollPosition(entry, min(self._top.line, len(self._lines(entry)) - 1)))
        return self._top or self._last_top()

    def visible(self) -> list[tuple[ScrollPosition, Line]]:
        return list(islice(self.walk(self.top()), self.height))

    def walk(self, start: ScrollPosition) -> Iterator[tuple[ScrollPosition, Line]]:
        for entry in range(start.entry, self._entries().stop):
            lines = self._lines(entry)
            for index in range(start.line if entry == start.entry else 0, len(lines)):
                yield ScrollPosition(entry, index), lines[index]

    def _last_top(self) -> ScrollPosition:
        last = self._entries()[-1]
        return self._moved(ScrollPosition(last, len(self._lines(last)) - 1), 1 - self.height)

    def _moved(self, place: ScrollPosition, distance: int) -> ScrollPosition:
        entries = self._entries()
        entry = place.entry
        line = place.line + distance
        while line < 0 and entry > entries[0]:
            entry -= 1
            line += len(self._lines(entry))
        while entry < entries[-1] and line >= len(self._lines(entry)):
            line -= len(self._lines(entry))
            entry += 1
        return ScrollPosition(entry, max(0, line))
