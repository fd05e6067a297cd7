"""What the lines, boxes and pictures on a PDF's page mean for its text."""

import ctypes
from typing import Any, NamedTuple

from pypdfium2 import PdfMatrix, PdfObject, PdfPage, raw

Box = tuple[float, float, float, float]
"""Left, bottom, right and top, in the page's own coordinates."""

_THIN = 2.5
_TICK_BOX_SIDES = (6, 18)
_MOST_SHAPES = 2000
"""More are a map, or the outlines of letters. Comparing each letter with them would be slow."""
_WHITE = (255, 255, 255, 255)


class Shape(NamedTuple):
    box: Box
    order: int
    """Among the page's objects, of which a later one is drawn over an earlier."""


class PageShapes:
    def __init__(self, page: PdfPage) -> None:
        self.page_box: Box = page.get_bbox()
        self.pictures: list[Box] = []
        self.rules: list[Box] = []
        """Thin lines across or down the page, the sides of boxes among them."""
        self.squares: list[Box] = []
        self.others: list[Box] = []
        self.count = 0
        self._backgrounds: list[Box] = []
        self._covers: list[Shape] = []
        texts = []
        for order, each in enumerate(page.get_objects()):
            if each.type == raw.FPDF_PAGEOBJ_TEXT:
                texts.append((each, order))
            elif each.type in (raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_SHADING):
                self._backgrounds.append(_bounds(each))
                if each.type == raw.FPDF_PAGEOBJ_IMAGE:
                    self.pictures.append(_bounds(each))
            elif each.type == raw.FPDF_PAGEOBJ_PATH:
                self.count += 1
                if self.count <= _MOST_SHAPES:
                    self._add_path(each, Shape(_bounds(each), order))
        self._hiding: dict[int, list[Box]] = {}
        for text, order in texts:
            self._note_what_hides(text, order)
        self._strokes = [rule for rule in self.rules if rule[1] == rule[3]]

    def hides(self, text_page: object, index: int, x: float, y: float) -> bool:
        """Whether a letter is off the page, under a box, or white on white."""
        if not holds(self.page_box, x, y):
            return True
        if not self._hiding:
            return False
        text = raw.FPDFText_GetTextObject(text_page, index)
        return any(holds(box, x, y) for box in self._hiding.get(_address(text), ()))

    def strokes_through(self, baseline: float, size: float) -> list[Box]:
        """The lines that are at the height of the middle of small letters."""
        return [line for line in self._strokes if 0.15 < (line[1] - baseline) / size < 0.5]

    def share(self, box: Box) -> float:
        return _area(box) / _area(self.page_box)

    def _add_path(self, path: PdfObject, shape: Shape) -> None:
        left, bottom, right, top = box = shape.box
        fill_mode, is_stroked = ctypes.c_int(), ctypes.c_int()
        raw.FPDFPath_GetDrawMode(path, fill_mode, is_stroked)
        is_coloured = bool(fill_mode.value) and _fill_colour(path) != _WHITE
        is_rectangle = raw.FPDFPath_CountSegments(path) in (4, 5)
        sides = (right - left, top - bottom)
        if min(sides) < _THIN + bool(is_stroked.value):
            x, y = centre(box)
            self.rules.append((left, y, right, y) if sides[0] > sides[1] else (x, bottom, x, top))
            return
        if is_coloured:
            self._backgrounds.append(box)
        is_small = all(_TICK_BOX_SIDES[0] < side < _TICK_BOX_SIDES[1] for side in sides)
        if is_rectangle and is_stroked.value and is_small and not is_coloured:
            self.squares.append(box)
        elif is_coloured or (is_stroked.value and not is_rectangle):
            self.others.append(box)
        elif is_stroked.value:
            self.rules += [(left, y, right, y) for y in (bottom, top)]
            self.rules += [(x, bottom, x, top) for x in (left, right)]
        # A large one may be clipped to something small, which its bounds don't show.
        is_opaque = fill_mode.value and not raw.FPDFPageObj_HasTransparency(path)
        if is_rectangle and is_opaque and self.share(box) < 0.1:
            self._covers.append(shape)

    def _note_what_hides(self, text: PdfObject, order: int) -> None:
        is_white = _fill_colour(text) == _WHITE
        if not (is_white or self._covers):
            return
        box = _bounds(text)
        touching = [cover for cover in self._covers if _overlap(cover.box, box)]
        is_plain = raw.FPDFTextObj_GetTextRenderMode(text) == raw.FPDF_TEXTRENDERMODE_FILL
        is_on_paper = self.count <= _MOST_SHAPES and not any(
            _overlap(b, box) for b in self._backgrounds
        )
        if is_white and is_plain and is_on_paper:
            self._hiding[_address(text.raw)] = [self.page_box]
        elif over := [cover.box for cover in touching if cover.order > order]:
            self._hiding[_address(text.raw)] = over
        elif any(cover.box in boxes for cover in touching for boxes in self._hiding.values()):
            # PDFium drops a letter that stands exactly on its like, taking the two for bold type.
            text.transform(PdfMatrix().translate((box[3] - box[1]) / 5, 0))


def holds(box: Box, x: float, y: float) -> bool:
    return box[0] <= x <= box[2] and box[1] <= y <= box[3]


def centre(box: Box) -> tuple[float, float]:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def _overlap(one: Box, other: Box) -> bool:
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


def _area(box: Box) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def _bounds(each: PdfObject) -> Box:
    box: Box = each.get_bounds()
    while each := each.container:  # A form's contents have coordinates of their own.
        box = each.get_matrix().on_rect(*box)
    return box


def _fill_colour(each: PdfObject) -> tuple[int, ...]:
    channels = [ctypes.c_uint() for _ in "rgba"]
    raw.FPDFPageObj_GetFillColor(each, *channels)
    return tuple(channel.value for channel in channels)


def _address(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0
