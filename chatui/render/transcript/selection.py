"""A stretch of the transcript that the user has marked."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment

from chatui.conversation.database.search import spans
from chatui.render.lines import DECORATION, Line, source_of
from chatui.render.transcript.viewport import ScrollPosition

_FAR = 10**6


class Point(NamedTuple):
    place: ScrollPosition
    column: int


class Selection(NamedTuple):
    anchor: Point
    head: Point

    def columns(self, place: ScrollPosition) -> tuple[int, int] | None:
        """The cells that it covers in one line, the cell under the pointer included."""
        start, end = sorted(self)
        if not start.place <= place <= end.place:
            return None
        return (
            start.column if place == start.place else 0,
            end.column + 1 if place == end.place else _FAR,
        )

    def text(self, lines: Iterable[tuple[ScrollPosition, Line]]) -> str:
        """What it covers of `lines`, without margins, and with wrapped lines joined again."""
        parts = []
        formula = None
        for place, line in lines:
            if not (columns := self.columns(place)):
                break
            if line.margin != DECORATION:
                start = max(columns[0], line.margin)
                pieces = list(Segment.divide(line.segments, [start, max(start, columns[1])]))
                for segment in (each for piece in pieces[1:] for each in piece if each.text):
                    source = source_of(segment)
                    if source is None:
                        parts.append(segment.text)
                    elif source != formula:
                        parts.append(source)
                    formula = source
                if not line.wrapped:
                    parts.append("\n")
                    formula = None
        return "".join(parts).strip("\n")


def find(lines: Iterable[Line], entry: int, query: str, from_line: int = 1) -> Selection | None:
    """The first place below an entry's byline that has a word of the query."""
    for number, line in islice(enumerate(lines), from_line, None):
        for start, end in spans(line.text, query)[:1]:
            place = ScrollPosition(entry, number)
            text = line.text
            return Selection(
                Point(place, cell_len(text[:start])), Point(place, cell_len(text[:end]) - 1)
            )
    return None
