"""Reads a PDF with PDFium: its text, what was filled in or noted on it, and its scanned pages."""

import ctypes
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache

import pypdfium2
from pypdfium2 import PdfPage, raw

from chatui import limits
from chatui.attachments.formats import Extracted, Unreadable, counted, encrypted, page_range
from chatui.attachments.formats.notation import comment, tick_box, with_symbols
from chatui.attachments.formats.pdf_shapes import Box
from chatui.attachments.formats.pdf_spans import PageText
from chatui.attachments.formats.pdf_tables import TableFinder
from chatui.phrases import plural

_SCAN_SIDE = 1600
_STAMP_WORDS = 12
"""A scan may have this many words stamped on it, besides any in its margins."""
_OUTLINES = 500
"""So many shapes on a page with few words are probably letters."""
_ICON_SHARE = 0.001
_LEADER = re.compile(r"(?: ?\.){6,} ?")
_LINE_END_HYPHEN = re.compile(r"(?<![\w-])([\w-]*\w)-\n(\w[\w-]*)")


def read(data: bytes, pages: str) -> Extracted:
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if re.search("password|security", str(error), re.IGNORECASE):
            raise encrypted() from None
        raise
    document.init_forms()
    wanted = page_range(pages, len(document))
    if len(wanted) > limits.PAGES:
        raise Unreadable(f"has over {limits.PAGES:,} pages. Name some, with #1-50")

    texts = []
    scanned = []
    tables = TableFinder()
    left_out = Counter({"embedded file": document.count_attachments()})
    left_out["XFA form"] = document.get_formtype() == raw.FORMTYPE_XFA_FULL
    for number in wanted:
        page = document[number - 1]
        text, is_scan = _read_page(page, tables, left_out)
        texts.append(f"[Page {number}]\n{text}".rstrip())
        if is_scan:
            scanned.append(number)
        page.close()

    scans = {
        number: _picture_of(document[number - 1]) for number in scanned[: limits.SCANNED_PAGES]
    }
    if len(scanned) < len(wanted):
        missing = counted(left_out)
        if scanned:
            missing += [f"the text of {plural(len(scanned), 'scanned page')}"]
        return Extracted(_with_whole_words("\n\n".join(texts)), missing, scans)
    if len(scanned) > len(scans):
        raise Unreadable(f"has over {len(scans)} scanned pages. Name some, with #1-5")
    return Extracted(scans=scans)


def _read_page(page: PdfPage, tables: TableFinder, left_out: Counter[str]) -> tuple[str, bool]:
    """Its text, and whether it is a scan."""
    text = PageText(page)
    comments = []
    has_fields = False
    for annotation in _annotations(page):
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        contents = _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
        if kind == raw.FPDF_ANNOT_WIDGET:
            has_fields = True
            text.place(_field_value(page.formenv, annotation), _box_of(annotation))
        elif kind == raw.FPDF_ANNOT_FREETEXT:
            text.place(contents, _box_of(annotation))
        elif contents.strip() and kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
            author = _string(raw.FPDFAnnot_GetStringValue, annotation, b"T")
            comments.append(comment(author, contents).strip())
        elif kind in (raw.FPDF_ANNOT_INK, raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_STRIKEOUT):
            left_out["added mark"] += 1

    if not has_fields:
        text.place_drawn_tick_boxes()
    written = text.laid_out(tables)
    shares = list(map(text.shapes.share, text.shapes.pictures))
    left_out["hidden phrase"] += text.has_hidden_text
    shapes = text.shapes
    if not (written or comments or shares or shapes.others or shapes.rules):
        left_out["blank or damaged page"] += 1
        return "", False
    if _is_garbled(written):
        written = ""
    elif not _is_scan(text, sum(shares)):
        left_out["picture"] += sum(share > _ICON_SHARE for share in shares)
        left_out["drawing"] += text.has_drawing()
        return "\n".join([_LEADER.sub(" … ", with_symbols(written)), *comments]), False
    lines = ["(This page is a picture, with no text.)", written, *comments]
    return "\n".join(filter(None, lines)), True


def _is_scan(text: PageText, pictured_share: float) -> bool:
    if not text.spans:
        return bool(pictured_share or text.shapes.count)
    words = text.words_within_margins()
    is_mostly_picture = pictured_share > (0.5 if words else 0.2)
    return words <= _STAMP_WORDS and (is_mostly_picture or text.shapes.count > _OUTLINES)


def _is_garbled(text: str) -> bool:
    """A font may not say which letters its shapes are."""
    letters = "".join(text.split())
    if letters.isprintable():
        return False
    unknown = sum(unicodedata.category(letter) in ("Cc", "Co", "Cn") for letter in letters)
    return unknown > len(letters) / 3


def _picture_of(page: PdfPage) -> bytes:
    file = io.BytesIO()
    picture = page.render(_SCAN_SIDE / max(page.get_size())).to_pil()
    picture.convert("RGB").save(file, "JPEG", quality=90)
    return file.getvalue()


def _annotations(page: PdfPage) -> Iterator[object]:
    """Those that a viewer shows."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        hidden = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
        if annotation and not raw.FPDFAnnot_GetFlags(annotation) & hidden:
            yield annotation
        raw.FPDFPage_CloseAnnot(annotation)


def _box_of(annotation: object) -> Box:
    box = raw.FS_RECTF()
    raw.FPDFAnnot_GetRect(annotation, box)
    return box.left, box.bottom, box.right, box.top


def _field_value(form: object, field: object) -> str:
    kind = raw.FPDFAnnot_GetFormFieldType(form, field)
    if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        return tick_box(raw.FPDFAnnot_IsChecked(form, field))
    if kind < 0:  # Merging PDFs often loses the list of fields, and leaves their values.
        if state := _string(raw.FPDFAnnot_GetStringValue, field, b"AS"):
            return tick_box(state != "Off")
        return _string(raw.FPDFAnnot_GetStringValue, field, b"V")
    if kind == raw.FPDF_FORMFIELD_TEXTFIELD:
        if raw.FPDFAnnot_GetFormFieldFlags(form, field) & raw.FPDF_FORMFLAG_TEXT_PASSWORD:
            return ""
    elif chosen := [
        _string(raw.FPDFAnnot_GetOptionLabel, form, field, option)
        for option in range(raw.FPDFAnnot_GetOptionCount(form, field))
        if raw.FPDFAnnot_IsOptionSelected(form, field, option)
    ]:
        return ", ".join(chosen)
    blank = "" if kind == raw.FPDF_FORMFIELD_PUSHBUTTON else "____"
    return _string(raw.FPDFAnnot_GetFormFieldValue, form, field).strip() or blank


def _string(getter: Callable[..., int], *arguments: object) -> str:
    size = getter(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(size)
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw.decode("utf-16-le", "replace").rstrip("\0")


def _with_whole_words(text: str) -> str:
    """Joins what line ends divide. A hyphen goes only if the word is known to have none.

    One that stays by mistake is harmless, and one that goes turns re-sign into resign.
    """
    text = text.replace("\xad\n", "").replace("\xad", "-")
    words = set(re.findall(r"\w+(?:-\w+)*", text.lower()))

    def has_no_hyphen(start: str, end: str) -> bool:
        if f"{start}-{end}" in words:
            return False
        if start + end in words:
            return True
        may_be_prefixed = start in ("re", "co", "un") and end in _english()
        return start + end in _english() and not may_be_prefixed

    def joined(found: re.Match[str]) -> str:
        start, end = found.groups()
        halves = start.rpartition("-")[2].lower(), end.partition("-")[0].lower()
        is_divided = (start[-1] + end[0]).isalpha() and has_no_hyphen(*halves)
        return start + end if is_divided else f"{start}-{end}"

    return _LINE_END_HYPHEN.sub(joined, text)


@cache
def _english() -> frozenset[str]:
    from spellchecker import SpellChecker

    return frozenset(SpellChecker().word_frequency.dictionary)
