"""Works out a page's reading order, its tables and its superscripts from where its text stands.

A PDF has only pieces of text at positions. The order in which they are drawn is nearly always the
reading order, so it is kept, except where the text jumps up the page to fill in rows that have
been begun. Distances are in ems, and y runs down the page.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from chatui.attachments.formats.notation import lowered, raised, table
from chatui.attachments.formats.pdf_tables import CELL_GAP, Row, TableFinder, TextRun, under

_WORD_GAP = 0.15
_LINE_GAP = 1.5
_PARAGRAPH_GAP = 1.9
_ROW_GAP = 4
_PROSE_WIDTH = 11
_PROSE_LINES = 4
_CELL_LINES = 8
_MOST_JUMPS = 2000
"""A page with more is a map or a chart, and putting it in order would take minutes."""
_LIST_MARK = re.compile(r"\W|\(?\w{1,3}[.)]|\d+(\.\d+)+\.?|\[\d+\]|o")


def lay_out(drawn: list[TextRun], placed: list[TextRun], tables: TableFinder) -> str:
    """`drawn` is in the order of drawing. Each of `placed` joins the text that is nearest."""
    for span in drawn:
        span.text = f"~~{span.text}~~" if span.is_struck else span.text
    for before, span in pairwise(drawn):
        is_near = abs(before.gap_to(span)) < _WORD_GAP * before.size
        if (
            is_near
            and span.size < before.size
            and abs(span.baseline - before.baseline) < 0.7 * before.size
        ):
            span.host = before.host or before
    regions = _regions(drawn) or [[]]
    for span in placed:
        min(regions, key=lambda region: _distance(span, region)).append(span)
    rows = (list(map(_cells, _rows(region))) for region in regions)
    return "\n\n".join(block for each in rows for block in _blocks(each, tables))


def _distance(span: TextRun, region: list[TextRun]) -> float:
    gaps = (10 * abs(span.middle - each.middle) + max(0, span.gap_to(each)) for each in region)
    return min(gaps, default=0)


def _regions(spans: list[TextRun]) -> list[list[TextRun]]:
    """The parts that are read one after another, such as the columns of a newspaper."""
    flows = [[span] for span in spans[:1]]
    for before, span in pairwise(spans):
        if span.middle < before.middle and not span.is_level_with(before):
            flows.append([])
        flows[-1].append(span)
    if len(flows) > _MOST_JUMPS:
        return flows
    regions = flows[:1]
    for flow in flows[1:]:
        if _fills_rows_of(regions[-1], flow):
            regions[-1] += flow
        else:
            regions.append(flow)
    return regions


def _fills_rows_of(region: list[TextRun], flow: list[TextRun]) -> bool:
    """Whether text that starts further up is the next cell or column of a table, or form values."""
    first = flow[0]
    beside = [span for span in region if span.middle > first.middle - first.size]
    bottom = max(span.middle for span in beside)
    new = [span for span in flow if span.middle < bottom + span.size]
    lines = len(_rows(beside))
    if _is_prose(beside) and _is_prose(new):
        above = [s for s in region if 0 < first.middle - s.middle < _ROW_GAP * first.size]
        is_in_table = any(len(_cells(row)) > 1 for row in _rows(above))
        return is_in_table and lines <= 2 * _CELL_LINES
    middles = sorted(span.middle for span in beside)

    def is_in_a_row(span: TextRun) -> bool:
        nearest = bisect_left(middles, span.middle - span.size / 3)
        return nearest < len(middles) and middles[nearest] < span.middle + span.size / 3

    is_aligned = sum(map(is_in_a_row, new)) > 0.9 * len(new)
    is_prose_column = _is_prose(beside) and len(new) > len(_rows(new))
    return lines <= _CELL_LINES or (is_aligned and not is_prose_column)


def _is_prose(spans: list[TextRun]) -> bool:
    cells = [cell for row in _rows(spans) for cell in _cells(row)]
    wide = [cell for cell in cells if cell.right - cell.left > _PROSE_WIDTH * cell.size]
    share = sum(len(cell.text) for cell in wide) / max(1, sum(len(cell.text) for cell in cells))
    return len(wide) >= _PROSE_LINES and share > 0.5


def _rows(spans: list[TextRun]) -> list[Row]:
    rows: list[Row] = []
    largest = None
    for span in sorted(spans, key=lambda span: span.middle):
        if largest and span.is_level_with(largest):
            rows[-1].append(span)
            largest = span if span.size > largest.size else largest
        else:
            rows.append([span])
            largest = span
    return rows


def _cells(row: Row) -> Row:
    """From left to right, with the spans that stand close together made one."""
    groups: list[Row] = []
    edge = 0.0
    for span in sorted(row, key=lambda span: span.left):
        if groups and span.left - edge < CELL_GAP * max(span.size, groups[-1][-1].size):
            groups[-1].append(span)
            edge = max(edge, span.right)
        else:
            groups.append([span])
            edge = span.right
    return [group[0] if len(group) == 1 else _joined(group) for group in groups]


def _joined(spans: Row) -> TextRun:
    """With superscripts and subscripts marked. Each touches larger text, and is off its line."""
    if _runs_leftwards(spans):
        spans = spans[::-1]
    main = max(spans, key=lambda span: (round(span.size), len(span.text)))
    touches = [
        one.gap_to(other) < _WORD_GAP * main.size and not (one.is_apart or other.is_apart)
        for one, other in pairwise(spans)
    ]
    text = ""
    for at, span in enumerate(spans):
        touches_last = at > 0 and touches[at - 1]
        touches_next = at < len(touches) and touches[at]
        rise = (main.baseline - span.baseline) / main.size
        may_be_script = (touches_last or touches_next) and span.size > 0.4 * main.size
        text += "" if touches_last or at == 0 else " "
        if may_be_script and rise > 0.18:
            text += raised(span.text, spans[at + 1].text if touches_next else "")
        elif may_be_script and rise < -0.08 and span.size < 0.9 * main.size:
            text += lowered(span.text)
        else:
            text += span.text
    left = min(span.left for span in spans)
    return replace(main, text=text, left=left, right=max(span.right for span in spans))


def _runs_leftwards(spans: Row) -> bool:
    kinds = [unicodedata.bidirectional(letter) for span in spans for letter in span.text]
    return kinds.count("R") + kinds.count("AL") > kinds.count("L")


def _blocks(rows: list[Row], tables: TableFinder) -> Iterator[str]:
    """Paragraphs and tables."""
    lines: list[str] = []
    at = 0
    while at < len(rows):
        end = _end_of_table(rows, at)
        is_list = all(_is_list_item(row) for row in rows[at:end] if len(row) > 1)
        grid = [] if is_list else tables.grid(rows[at:end])
        for number in range(at, end):
            row = rows[number]
            starts_block = bool(grid) or _gap(rows[number - 1], row) > _PARAGRAPH_GAP
            if lines and starts_block:
                yield "\n".join(lines)
                lines = []
            if not grid:
                cells = row[::-1] if len(row) > 1 and _runs_leftwards(row) else row
                lines.append(" ".join(cell.text for cell in cells))
        if grid:
            yield table(grid)
        at = end
    if lines:
        yield "\n".join(lines)


def _gap(upper: Row, lower: Row) -> float:
    return (lower[0].baseline - upper[0].baseline) / min(upper[0].size, lower[0].size)


def _end_of_table(rows: list[Row], start: int) -> int:
    """It goes on through rows of several cells, and through single ones that keep to a column."""
    end = start + 1
    widest = rows[start]
    if len(widest) < 2:
        return end
    for at in range(start + 1, len(rows)):
        row = rows[at]
        gap = _gap(rows[at - 1], row)
        spans_columns = len(row) == 1 and len(under(row[0], widest)) > 1
        follows_page_header = start == 0 and at == 1 and gap > 2.5 and len(row) != len(widest)
        starts_list = _is_list_item(row) and not _is_list_item(rows[at - 1])
        if (
            gap > _ROW_GAP
            or spans_columns
            or follows_page_header
            or (starts_list and len(widest) > 2)
        ):
            break
        is_wrapped_cell = at == end and gap < _LINE_GAP
        if len(row) > 1 or is_wrapped_cell:
            end = at + 1
            widest = row if len(row) > len(widest) else widest
    return end


def _is_list_item(row: Row) -> bool:
    is_close = len(row) == 2 and row[0].gap_to(row[1]) < 3 * row[1].size
    return is_close and bool(_LIST_MARK.fullmatch(row[0].text))
