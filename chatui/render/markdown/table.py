"""Lays out a Markdown table as its rows arrive."""

from dataclasses import dataclass, replace
from itertools import chain

from rich.segment import Segment
from rich.style import Style

from chatui.markdown.cells import alignments, fitted
from chatui.render.lines import Row, width_of, wrap
from chatui.render.markdown.inline import inline
from chatui.render.palette import Palette

# After this many rows the columns keep their widths, so that a long table streams cheaply.
_MEASURED_ROWS = 24
_SLACK = 3

_Cells = tuple[list[Row], ...]
"""The lines of each cell."""


@dataclass(frozen=True)
class Table:
    room: int
    alignments: tuple[float, ...]
    """For each column, the share of its padding that goes on the left."""
    rows: tuple[_Cells, ...] = ()
    """The header and rows whose layout can still change."""
    widths: tuple[int, ...] = ()
    """Set once it can't."""

    @classmethod
    def open(cls, header: str, rule: str, room: int, palette: Palette) -> "Table | None":
        """None unless `rule` is a row of dashes, and the columns fit."""
        columns = alignments(header, rule)
        if not 0 < len(columns) * 5 < room:
            return None
        table = cls(room, columns)
        return replace(table, rows=(table._cells(header, palette.heading, palette),))

    def add(self, line: str, palette: Palette) -> tuple["Table", list[Row]]:
        """Returns the rows that are now final."""
        cells = self._cells(line, palette.text, palette)
        if self.widths:
            return self, self._draw(cells, self.widths, palette)
        grown = replace(self, rows=(*self.rows, cells))
        if len(grown.rows) <= _MEASURED_ROWS:
            return grown, []
        widths = grown._measure(_SLACK)
        return replace(self, rows=(), widths=widths), grown._draw_all(widths, palette)

    def close(self, palette: Palette) -> list[Row]:
        """The rows that remain, if the table were to end here."""
        widths = self.widths or self._measure(0)
        rows = self._draw_all(widths, palette) if self.rows else []
        return [*rows, _rule("╰┴╯", widths, palette)]

    def _cells(self, line: str, style: Style, palette: Palette) -> _Cells:
        cells = fitted(line, len(self.alignments))
        drawn = (inline(cell, style, palette, in_cell=True) for cell in cells)
        return tuple(list(Segment.split_lines(cell)) or [[]] for cell in drawn)

    def _measure(self, slack: int) -> tuple[int, ...]:
        """Narrow columns get what they want; the wide ones share the rest."""
        wanted = [
            max(2, *map(width_of, chain(*column))) + slack
            for column in zip(*self.rows, strict=True)
        ]
        room = self.room - 3 * len(wanted) - 1
        for done, column in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
            wanted[column] = min(wanted[column], room // (len(wanted) - done))
            room -= wanted[column]
        return tuple(wanted)

    def _draw_all(self, widths: tuple[int, ...], palette: Palette) -> list[Row]:
        header, *body = (self._draw(cells, widths, palette) for cells in self.rows)
        rows = [_rule("╭┬╮", widths, palette), *header, _rule("├┼┤", widths, palette)]
        return rows + [row for drawn in body for row in drawn]

    def _draw(self, cells: _Cells, widths: tuple[int, ...], palette: Palette) -> list[Row]:
        columns = [
            [row for line in cell for row in _wrapped(line, width)]
            for cell, width in zip(cells, widths, strict=True)
        ]
        bar = Segment("│", palette.border)
        rows = []
        for index in range(max(map(len, columns))):
            row = [bar]
            for column, width, alignment in zip(columns, widths, self.alignments, strict=True):
                content = column[index] if index < len(column) else []
                padding = width - width_of(content)
                left = int(padding * alignment)
                row += [
                    Segment(" " * (left + 1)),
                    *content,
                    Segment(" " * (padding - left + 1)),
                    bar,
                ]
            rows.append(row)
        return rows


def _wrapped(line: Row, width: int) -> list[Row]:
    return [line] if width_of(line) <= width else [_trimmed(row) for row in wrap(line, width)]


def _trimmed(row: Row) -> Row:
    while row and not row[-1].text.strip(" "):
        row = row[:-1]
    return [*row[:-1], Segment(row[-1].text.rstrip(" "), row[-1].style)] if row else row


def _rule(corners: str, widths: tuple[int, ...], palette: Palette) -> Row:
    left, point, right = tuple(corners)
    return [Segment(left + point.join("─" * (w + 2) for w in widths) + right, palette.border)]
