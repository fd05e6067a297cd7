"""A line on the screen, and wrapping text into lines."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.style import Style

Row = list[Segment]

_IDEOGRAPHS = "\u2e80-\u9fff\uf900-\ufaff\uff01-\uff60"
_CLOSING = "，。、！？；：）」』\u3099\u309a"
# A line may break after spaces, and between ideographs unless closing punctuation follows.
# So wide a class is slow to compile, which is left to its first use.
_ATOM = f"[{_IDEOGRAPHS}][{_CLOSING}]* *|[^ {_IDEOGRAPHS}]+ *| +"


@dataclass(frozen=True, slots=True)
class Line:
    segments: tuple[Segment, ...] = ()
    margin: int = 0
    """How many leading cells are decoration, which copying leaves out."""
    wrapped: bool = False
    """Whether it goes on in the next line."""
    action: tuple[str, int] | None = None
    """What a click on it does."""
    fill: Style | None = None
    """The style of the space after it."""

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments)


BLANK = Line()
DECORATION = -1
"""The margin of a line that has nothing to copy."""


def standing_for(source: str) -> Style:
    """Marks the segments of a drawn formula, so that copying them gives its source."""
    return Style(meta={"source": source})


def source_of(segment: Segment) -> str | None:
    return segment.style.meta.get("source") if segment.style else None


def width_of(row: Iterable[Segment]) -> int:
    return sum(cell_len(segment.text) for segment in row)


def wrap(segments: Iterable[Segment], width: int) -> list[Row]:
    """Break between words. The spaces at a break stay on their row, and may hang past `width`."""
    rows: list[Row] = [[]]
    used = 0
    for word in _words(segments):
        length = width_of(word)
        visible = length - (len(word[-1].text) - len(word[-1].text.rstrip(" ")))
        if visible > width:
            *full, last = fold([*rows.pop(), *word], width)
            rows += [*full, last]
            used = width_of(last)
            continue
        if visible and used + visible > width:
            rows.append([])
            used = 0
        rows[-1] += word
        used += length
    return [list(Segment.simplify(row)) for row in rows]


def fold(segments: Iterable[Segment], width: int) -> list[Row]:
    """Break at the edge, as code needs."""
    rows: list[Row] = [[]]
    room = width = max(2, width)
    for text, style, _ in segments:
        while (length := cell_len(text)) > room:
            head = next(
                (part for part in chop_cells(text[: room * 16 + 16], max(1, room)) if part), ""
            )
            if cell_len(head) <= room or room == width:
                rows[-1].append(Segment(head, style))
                text = text[len(head) :]
            rows.append([])
            room = width
        if text:
            rows[-1].append(Segment(text, style))
            room -= length
    return rows


def _words(segments: Iterable[Segment]) -> Iterable[Row]:
    """Runs that must stay together, even where their style changes."""
    word: Row = []
    for text, style, _ in segments:
        for index, atom in enumerate(re.findall(_ATOM, text)):
            if word and (index or word[-1].text.endswith(" ")):
                yield word
                word = []
            word.append(Segment(atom, style))
    if word:
        yield word


def as_lines(rows: Sequence[Row], first: Row, rest: Row, *, more: bool = False) -> list[Line]:
    """One source line's rows behind their margins. With `more`, the last is wrapped too."""
    margin = width_of(rest)
    return [
        Line((*rest, *row), margin, more or index < len(rows) - 1)
        if index
        else Line((*first, *row), 0 if first != rest else margin, more or len(rows) > 1)
        for index, row in enumerate(rows)
    ]


class Joined:
    """Lists of lines read as one, so that a long reply isn't copied for every frame."""

    def __init__(self, *parts: Sequence[Line]) -> None:
        self.parts = parts
        self._length = sum(map(len, parts))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Line:
        for part in self.parts:
            if index < len(part):
                return part[index]
            index -= len(part)
        raise IndexError(index)

    def __iter__(self) -> Iterator[Line]:
        return chain(*self.parts)
