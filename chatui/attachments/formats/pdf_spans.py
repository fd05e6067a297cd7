"""Gathers the characters of a PDF's page into spans, as they stand when the page is upright."""

import ctypes
import math
from collections import defaultdict
from itertools import islice, pairwise

from pypdfium2 import PdfPage, raw

from chatui.attachments.formats.notation import tick_box
from chatui.attachments.formats.pdf_layout import lay_out
from chatui.attachments.formats.pdf_shapes import Box, PageShapes, centre, holds
from chatui.attachments.formats.pdf_tables import CELL_GAP, TableFinder, TextRun
from chatui.files.text import valid_unicode

_MARGIN = 0.12
_FIELD_SIZE = 10
_LINE_END_HYPHENS = "\x02\ufffe"  # PDFium's marks for them.


class PageText:
    def __init__(self, page: PdfPage) -> None:
        self._page = page
        self.shapes = PageShapes(page)
        self.has_hidden_text = False
        by_angle = self._spans_by_angle()
        self._angle = max(by_angle, key=lambda a: _length(by_angle[a]), default=page.get_rotation())
        if self._angle != page.get_rotation() and self._angle % 90 == 0:
            # PDFium puts the lines of text that is shown sideways in the wrong order.
            shown = page.get_rotation()
            page.set_rotation(self._angle)
            by_angle = self._spans_by_angle()
            page.set_rotation(shown)
        self._upright = by_angle.pop(self._angle, [])
        self._placed: list[TextRun] = []
        self._slanted: list[list[TextRun]] = []
        for angle, spans in by_angle.items():
            spans.sort(key=lambda span: span.baseline)
            if _are_headings(spans):
                self._placed += (self._stood_up(span, angle) for span in spans)
            else:
                self._slanted.append(spans)

    @property
    def spans(self) -> list[TextRun]:
        return [*self._upright, *self._placed, *(span for each in self._slanted for span in each)]

    def place(self, text: str, box: Box) -> None:
        """Adds text that isn't part of the page's contents, such as a field's value."""
        left, top, right, bottom = _turned_box(box, self._angle)
        middle = top + min(bottom - top, 2.5 * _FIELD_SIZE) / 2
        if words := " ".join(text.split()):
            span = TextRun(words, left, right, middle + _FIELD_SIZE / 3, _FIELD_SIZE, is_apart=True)
            self._placed.append(span)

    def place_drawn_tick_boxes(self) -> None:
        """One with a letter in it needs no more."""
        marks = [centre(mark) for mark in self.shapes.others]
        for square in self.shapes.squares:
            if not self._has_text_in(square):
                self.place(tick_box(any(holds(square, *mark) for mark in marks)), square)

    def has_drawing(self) -> bool:
        """Such as a chart: several shapes that are no tick, and no background of any text."""
        shapes = (box for box in self.shapes.others if max(box[2] - box[0], box[3] - box[1]) > 20)
        return len(list(islice((box for box in shapes if not self._has_text_in(box)), 3))) == 3

    def _has_text_in(self, box: Box) -> bool:
        left, top, right, bottom = _turned_box(box, self._angle)
        return any(
            top < span.middle < bottom and span.left < right - 1 and span.right > left + 1
            for span in self._upright
        )

    def words_within_margins(self) -> int:
        _, top, _, bottom = _turned_box(self._page.get_bbox(), self._angle)
        margin = (bottom - top) * _MARGIN
        inner = [s for s in self._upright if top + margin < s.baseline < bottom - margin]
        return _length([*inner, *self._placed]) // 6  # Some scripts have no spaces to count.

    def laid_out(self, tables: TableFinder) -> str:
        if len(self._upright) > 50 and _length(self._upright) < 1.5 * len(self._upright):
            # Its lines run downwards, as Japanese may, and PDFium has them in order.
            return str(self._page.get_textpage().get_text_range()).replace("\r", "")
        tables.begin_page([_turned_box(rule, self._angle) for rule in self.shapes.rules])
        blocks = [lay_out(self._upright, self._placed, tables)]
        blocks += (lay_out(spans, [], TableFinder()) for spans in self._slanted)
        return valid_unicode("\n\n".join(filter(None, blocks)))

    def _stood_up(self, span: TextRun, angle: int) -> TextRun:
        x, y = _turned(*_turned(span.left, span.baseline, angle), self._angle)
        return TextRun(span.text, x - span.size / 2, x + span.size / 2, y, span.size, is_apart=True)

    def _spans_by_angle(self) -> dict[int, list[TextRun]]:
        """In the order in which they are drawn."""
        text_page = self._page.get_textpage()
        handle = text_page.raw
        spans = defaultdict(list)
        box = raw.FS_RECTF()
        span = None
        blank = ""
        angle = 0
        size = baseline = 0.0
        line = None
        strokes: list[Box] = []
        for index in range(text_page.count_chars()):
            letter = chr(min(raw.FPDFText_GetUnicode(handle, index), 0x10FFFF))
            if letter.isspace() or letter == "\0":
                blank = " " if letter not in "\r\n\0" else blank
                continue
            letter = "-" if letter in _LINE_END_HYPHENS else letter
            raw.FPDFText_GetLooseCharBox(handle, index, box)
            left, bottom, right, top = box.left, box.bottom, box.right, box.top
            x = (left + right) / 2
            if self.shapes.hides(handle, index, x, (bottom + top) / 2):
                self.has_hidden_text = True
                continue
            # Asking for more is slow, and a letter as tall as the last is on its line, in its size.
            if angle or line != (top, bottom):
                line = (top, bottom)
                earlier_angle = angle
                angle, size, baseline = _setting_of(handle, index)
                span = span if angle == earlier_angle else None
                strokes = [] if angle else self.shapes.strokes_through(-baseline, size)
            if angle:
                left, _, right, _ = _turned_box((left, bottom, right, top), angle)
            is_struck = bool(strokes) and any(stroke[0] < x < stroke[2] for stroke in strokes)
            if (
                span
                and span.is_struck == is_struck
                and span.goes_on_at(left, right, baseline, size)
            ):
                span.text += blank + letter
                span.left = min(span.left, left)
                span.right = max(span.right, right)
                span.baseline = baseline
            else:
                span = TextRun(letter, left, right, baseline, size, is_struck=is_struck)
                spans[angle].append(span)
            blank = ""
        return spans


def _setting_of(handle: object, index: int) -> tuple[int, float, float]:
    """A letter's angle in degrees, its size and its baseline."""
    matrix = raw.FS_MATRIX()
    x = ctypes.c_double()
    y = ctypes.c_double()
    raw.FPDFText_GetMatrix(handle, index, matrix)
    raw.FPDFText_GetCharOrigin(handle, index, x, y)
    angle = round(math.degrees(math.atan2(matrix.b, matrix.a)) / 15) * 15 % 360
    size = abs(raw.FPDFText_GetFontSize(handle, index)) * math.hypot(matrix.c, matrix.d)
    return angle, max(size, 1), _turned(x.value, y.value, angle)[1]


def _turned(x: float, y: float, angle: int) -> tuple[float, float]:
    """How far along and down a point is, for text at that angle. It is its own inverse."""
    cos = math.cos(math.radians(angle))
    sin = math.sin(math.radians(angle))
    return x * cos + y * sin, x * sin - y * cos


def _turned_box(box: Box, angle: int) -> Box:
    """Left, top, right and bottom."""
    xs, ys = zip(*(_turned(x, y, angle) for x in box[::2] for y in box[1::2]), strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def _are_headings(spans: list[TextRun]) -> bool:
    """Whether they stand on one line and well apart, as those of a table's narrow columns do."""
    return len(spans) > 1 and all(
        abs(one.left - other.left) < one.size
        and other.baseline - one.baseline > (1 + CELL_GAP) * one.size
        for one, other in pairwise(spans)
    )


def _length(spans: list[TextRun]) -> int:
    return sum(len(span.text) for span in spans)
