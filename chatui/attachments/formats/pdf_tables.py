"""Puts the rows of a PDF's table into columns. Distances are in ems, and y runs down the page."""

import re
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace

CELL_GAP = 0.9
"""More than a space, even in justified text."""
_FIGURE = re.compile(r"[^\d\s]{0,3} ?\d[\d\W]*\w{0,3}")

Grid = list[list[str]]
Rule = tuple[float, float, float, float]
"""A line's left, top, right and bottom."""


@dataclass(slots=True)
class TextRun:
    """Text in one size, on one line, with no wide gap."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    is_apart: bool = False
    """Whether it is neither part of a word nor a superscript, however near the next span is."""
    is_struck: bool = False
    host: "TextRun | None" = None
    """The text that it is a superscript or a subscript of."""

    @property
    def middle(self) -> float:
        on_the_line = self.host or self
        return on_the_line.baseline - on_the_line.size / 3

    def goes_on_at(self, left: float, right: float, baseline: float, size: float) -> bool:
        """On either side, since some scripts run from right to left."""
        reach = CELL_GAP * size
        return (
            abs(baseline - self.baseline) < size / 10
            and abs(size - self.size) < size / 10
            and left < self.right + reach
            and right > self.left - reach
        )

    def gap_to(self, other: "TextRun") -> float:
        """Sideways. It is negative if one is above the other."""
        return max(other.left - self.right, self.left - other.right)

    def is_level_with(self, other: "TextRun") -> bool:
        return abs(self.middle - other.middle) < max(self.size, other.size) / 2


Row = list[TextRun]


class TableFinder:
    """Those of one document, in order, since one may go on from the page before."""

    def __init__(self) -> None:
        self._rules: Sequence[Rule] = ()
        self._last: tuple[Row, list[str]] | None = None
        """The columns and the headings of this page's last table."""
        self._unfinished: tuple[Row, list[str]] | None = None

    def begin_page(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._unfinished = self._last
        self._last = None

    def grid(self, rows: list[Row]) -> Grid:
        """Their text by column, or nothing if they are only loosely set lines."""
        several = sum(len(row) > 1 for row in rows)
        columns = _columns(rows)
        headings: Grid = []
        if self._unfinished and several and _goes_on(rows, columns, self._unfinished[0]):
            columns, *headings = self._unfinished
        elif several < 2 or sum(_spans_columns(row, columns) for row in rows) >= several / 2:
            return []
        else:
            columns = _with_headings_over_values(columns, rows)
        grid = [*headings, *(self._by_rules(rows, columns) or _by_lines(rows, columns))]
        self._unfinished = None
        self._last = (columns, grid[0])
        return grid

    def _by_rules(self, rows: list[Row], columns: Row) -> Grid:
        """If each cell has a frame. One may then have several lines, or stand for several rows."""
        top, bottom = rows[0][0].middle, rows[-1][0].middle
        upright = [x for x, y, end, down in self._rules if x == end and y < bottom and down > top]
        if not any(columns[0].left < x < columns[-1].right for x in upright):
            return []
        edges = []
        for column in columns:
            x = (column.left + column.right) / 2
            across = (y for start, y, end, _ in self._rules if start < x < end and top < y < bottom)
            edges.append(sorted(across))
        cells: dict[tuple[int, int], list[str]] = {}
        for row, texts in zip(rows, _by_lines(rows, columns), strict=True):
            for at, text in enumerate(texts):
                if text:
                    cells.setdefault((at, bisect(edges[at], row[0].middle)), []).append(text)
        starts = sorted({top, *(round(y) + 2 for each in edges for y in each)})
        has_rows_in_a_frame = any(
            len(list(filter(_FIGURE.fullmatch, c))) > 1 for c in cells.values()
        )
        if len(starts) < 3 or has_rows_in_a_frame:
            return []
        places = dict.fromkeys(tuple(bisect(each, y) for each in edges) for y in starts)
        grid = [[" ".join(cells.get(cell, ())) for cell in enumerate(place)] for place in places]
        return [row for row in grid if any(row)]


def under(cell: TextRun, columns: Row) -> list[int]:
    return [at for at, column in enumerate(columns) if cell.gap_to(column) < 0]


def _spans_columns(row: Row, columns: Row) -> bool:
    return any(len(under(cell, columns)) > 1 for cell in row)


def _goes_on(rows: list[Row], columns: Row, earlier: Row) -> bool:
    """Whether it starts with figures and not headings, and each column lines up with its own."""
    places = [under(column, earlier) for column in columns]
    if any(len(place) != 1 for place in places) or len({*map(tuple, places)}) < max(3, len(places)):
        return False
    return any(_FIGURE.fullmatch(cell.text) for cell in rows[0]) and not any(
        cell.text == heading.text for cell in rows[0] for heading in earlier
    )


def _by_lines(rows: list[Row], columns: Row) -> Grid:
    grid = [[""] * len(columns) for _ in rows]
    for texts, row in zip(grid, rows, strict=True):
        is_heading = row is rows[0] and len(rows) > 2
        for cell in row:
            places = under(cell, columns) or [0]
            for at in places if is_heading else places[:1]:
                texts[at] = f"{texts[at]} {cell.text}".strip()
    return grid


def _columns(rows: list[Row]) -> Row:
    """The fullest rows mark them out, so that a cell that spans two doesn't make them one."""
    columns: Row = []
    for row in sorted(rows, key=len, reverse=True):
        for cell in row:
            match under(cell, columns):
                case []:
                    columns.append(replace(cell, right=max(cell.right, cell.left + 1)))
                case [at]:
                    columns[at].left = min(columns[at].left, cell.left)
                    columns[at].right = max(columns[at].right, cell.right)
    return sorted(columns, key=lambda column: column.left)


def _with_headings_over_values(columns: Row, rows: list[Row]) -> Row:
    """A heading may be set to the left or centred, and its numbers to the right."""
    grid = _by_lines(rows, columns)
    kinds = [(bool(heading), any(values)) for heading, *values in zip(*grid, strict=True)]
    only_heading, only_values = (True, False), (False, True)
    joined: Row = []
    last: tuple[bool, bool] | None = None
    for column, kind in zip(columns, kinds, strict=True):
        follows_heading = (last, kind) == (only_heading, only_values)
        if follows_heading or ((last, kind) == (only_values, only_heading) and len(joined) > 1):
            joined[-1].right = column.right
            last = None
        else:
            joined.append(column)
            last = kind
    return joined
