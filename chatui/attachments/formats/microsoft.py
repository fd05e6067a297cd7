"""Spells out what anydoc would drop from a Word, Excel or PowerPoint file."""

import re
from contextlib import suppress
from datetime import date, timedelta
from itertools import zip_longest

from lxml import etree
from lxml.etree import _Element as Element

from chatui.attachments.formats.notation import (
    comment,
    in_symbol_font,
    symbol,
    tick_box,
)
from chatui.attachments.formats.package import (
    OFF,
    Package,
    attribute,
    find_all,
    holding,
    margin_lines,
    mark_scripts,
    paragraphs,
    script_of,
    slide_mark,
)

_PRINT_CODE = re.compile(r'&("[^"]*"|K\w{6}|\d+|\w)|Page (?=&P)')


def word(package: Package) -> None:
    body = r"word/(document\d*|footnotes|endnotes|header\d*|footer\d*)\.xml"
    styles = {
        attribute(style, "styleId"): style
        for style in package.each(r"word/styles\.xml", "style")
        if attribute(style, "type") == "character"
    }
    comments = {
        attribute(each, "id"): comment(attribute(each, "author"), " ".join(paragraphs(each)))
        for each in package.each(r"word/comments\.xml", "comment")
    }

    def setting(run: Element, name: str) -> str:
        style = styles.get(attribute(run.find("{*}rPr/{*}rStyle"), "val"), run)
        found = (owner.find(f"{{*}}rPr/{{*}}{name}") for owner in (run, style))
        return next((attribute(each, "val") or "on" for each in found if each is not None), "off")

    for mark in package.each(body, "noBreakHyphen", "sym", "commentReference"):
        sign = symbol(int(attribute(mark, "char") or "0", 16))
        spelled = {"sym": sign, "commentReference": comments.get(attribute(mark, "id"), "")}
        mark.addnext(holding(mark, spelled.get(etree.QName(mark).localname, "-"), "t"))
    for field in package.each(body, "checkBox", "ddList"):
        start = next(field.iterancestors("{*}r"))
        start.addprevious(holding(start, _field_value(field), "r", "t"))
    for run in package.each(body, "r"):
        if setting(run, "vanish") not in OFF:
            package.left_out["hidden phrase"] += bool(run.findtext("{*}t", "").strip())
            etree.strip_elements(run, "{*}t")
        elif attribute(run.find("{*}rPr/{*}rFonts"), "ascii") in ("Symbol", "Wingdings"):
            for piece in run.findall("{*}t"):
                piece.text = in_symbol_font(piece.text or "")
    for paragraph in package.each(body, "p"):
        runs = [
            run for run in find_all(paragraph, "r") if next(run.iterancestors("{*}p")) is paragraph
        ]
        mark_scripts([(run, setting(run, "vertAlign")) for run in runs])

    _charts(package)
    for name in package.names(r"word/document\d*\.xml"):
        main = find_all(package.xml(name), "body")[0]
        for kind in ("header", "footer"):
            files = package.related(name, kind)
            links = (
                link for link in find_all(main, f"{kind}Reference") if _is_shown(link, package)
            )
            parts = [package.xml(files[attribute(link, "id")]) for link in links]
            for line in margin_lines(kind, (paragraphs(part) for part in parts)):
                main.insert(
                    0 if kind == "header" else len(main), holding(main, line, "p", "r", "t")
                )


def _is_shown(reference: Element, package: Package) -> bool:
    """A header for the first page or for even ones keeps its text when it is switched off."""
    switches = {
        "first": find_all(next(reference.iterancestors()), "titlePg"),
        "even": package.each(r"word/settings\.xml", "evenAndOddHeaders"),
    }.get(attribute(reference, "type"))
    return switches is None or any(attribute(each, "val") not in OFF for each in switches)


def _field_value(field: Element) -> str:
    """Of a tick box or a list in one of Word's older forms."""
    chosen = field.find("{*}checked")
    state = "" if chosen is None else attribute(chosen, "val") or "on"
    state = (
        state
        or attribute(field.find("{*}result"), "val")
        or attribute(field.find("{*}default"), "val")
    )
    if entries := find_all(field, "listEntry"):
        return attribute(entries[int(state or 0)], "val")
    return tick_box((state or "off") not in OFF)


def excel(package: Package) -> None:
    for text in package.each(r"xl/(sharedStrings|worksheets/[^/]*)\.xml", "si", "is"):
        runs = find_all(text, "r")
        mark_scripts([(run, attribute(run.find("{*}rPr/{*}vertAlign"), "val")) for run in runs])
    left_out = package.left_out
    left_out["chart"] = len(package.names(r"xl/charts/chart[^/]*\.xml"))
    left_out["picture"] = len(package.each(r"xl/drawings/[^/]*\.xml", "pic"))
    left_out["text box"] = len(package.each(r"xl/drawings/[^/]*\.xml", "txBody"))
    files = package.related("xl/workbook.xml", "worksheet")
    for listed in package.each(r"xl/workbook\.xml", "sheet"):
        if listed.get("state", "visible") != "visible":
            left_out["hidden sheet"] += 1
        elif name := files.get(attribute(listed, "id")):
            _sheet(package, name)


def _sheet(package: Package, name: str) -> None:
    sheet = package.xml(name)
    for line in sheet.iter("{*}row", "{*}col"):
        if line.get("hidden", "0") not in OFF and len(line):
            package.left_out["hidden row"] += 1
        elif line.get("hidden", "0") not in OFF and line.get("min"):
            count = int(line.attrib["max"]) - int(line.attrib["min"]) + 1
            package.left_out["hidden column"] += count
    for formula in find_all(sheet, "f"):  # Only a spreadsheet program saves their results.
        cell = next(formula.iterancestors())
        if (
            etree.QName(cell).localname == "c"
            and not cell.findtext("{*}v")
            and cell.get("t") != "str"
        ):
            cell.set("t", "inlineStr")
            cell[:] = [holding(cell, f"={formula.text or '…'}", "is", "t")]
    for data in find_all(sheet, "sheetData"):
        for notes in package.related(name, "comments").values():
            _add_comments(package.xml(notes), data)
        for margin in find_all(sheet, "oddHeader", "oddFooter"):
            if words := _PRINT_CODE.sub(" ", margin.text or "").split():
                data.append(row := holding(data, "", "row"))
                _add_cell(row, f"[Printed on each page: {' '.join(words)}]")


def _add_comments(notes: Element, data: Element) -> None:
    """Each at the end of its cell's row."""
    authors = [author.text or "" for author in find_all(notes, "author")]
    rows = {row.get("r"): row for row in data}
    for note in find_all(notes, "comment"):
        place = note.get("ref", "")
        if (row := rows.get(re.sub(r"\D", "", place))) is None:
            data.append(row := holding(data, "", "row"))
        words = "".join(piece.text or "" for piece in find_all(note, "t"))
        _add_cell(row, comment(authors[int(note.get("authorId", 0))].strip(), words, place))


def _add_cell(row: Element, text: str) -> None:
    row.append(cell := holding(row, text, "c", "is", "t"))
    cell.set("t", "inlineStr")


def powerpoint(package: Package) -> None:
    for paragraph in package.each(r"ppt/(slides|notesSlides)/[^/]*\.xml", "p"):
        runs = find_all(paragraph, "r")
        mark_scripts([(run, script_of(attribute(run.find("{*}rPr"), "baseline"))) for run in runs])
    _charts(package)
    files = package.related("ppt/presentation.xml", "slide")
    links = (each.values() for each in package.each(r"ppt/presentation\.xml", "sldId"))
    names = [files[value] for values in links for value in values if value in files]
    for number, name in enumerate(names, 1):
        slide = package.xml(name)
        shapes = find_all(slide, "spTree")[0]
        shapes[:] = sorted(shapes, key=_place_on_slide)
        shapes.insert(0, _text_shape(shapes, slide_mark(number, slide.get("show") in OFF)))
        for notes in package.related(name, "comments").values():
            for note in find_all(package.xml(notes), "cm"):
                text = note.findtext("{*}text") or " ".join(paragraphs(note))
                shapes.append(_text_shape(shapes, comment("", text)))


def _place_on_slide(shape: Element) -> tuple[int, int]:
    """Its line, of a quarter of an inch, and its left edge. A placeholder has its layout's."""
    corner = shape.find(".//{*}xfrm/{*}off")
    return round(int(attribute(corner, "y") or 0) / 228_600), int(attribute(corner, "x") or 0)


def _text_shape(shapes: Element, text: str) -> Element:
    shape = holding(shapes, "", "sp", "txBody")
    drawing = etree.Element(f"{{{shapes.nsmap['a']}}}p")
    shape[0].append(holding(drawing, text, "p", "r", "t"))
    return shape


def _charts(package: Package) -> None:
    """anydoc would close the gaps in a series, ignore formats, and drop a scatter chart."""
    for series in package.each(r"\w+/charts/chart[^/]*\.xml", "ser"):
        points = {
            tag: _points(series.find(f"{{*}}{tag}")) for tag in ("cat", "val", "xVal", "yVal")
        }
        if points["yVal"]:
            pairs = zip_longest(points.pop("xVal"), points.pop("yVal"), fillvalue="")
            points["val"] = [f"({x}, {y})" for x, y in pairs]
        if not points["cat"]:
            siblings = find_all(next(series.iterancestors()), "ptCount")
            count = max([len(points["val"]), *(int(each.get("val", 0)) for each in siblings)])
            points["cat"] = [f"Point {number}" for number in range(1, count + 1)]
        etree.strip_elements(series, "{*}cat", "{*}val")
        for tag in ("cat", "val"):
            series.append(data := holding(series, "", tag, "strRef", "strCache"))
            data[0][0].extend(holding(series, value, "pt", "v") for value in points[tag])


def _points(data: Element | None) -> list[str]:
    if data is None:
        return []
    form = re.sub(r'"[^"]*"|\[[^]]*\]|General', "", data.findtext(".//{*}formatCode", ""))
    values: dict[int, str] = {}
    for point in find_all(data, "pt"):
        value = point.findtext("{*}v", "")
        with suppress(ValueError, OverflowError):
            if "%" in form:
                value = f"{float(value) * 100:g}%"
            elif re.search("[dy]", form):
                value = str(date(1899, 12, 30) + timedelta(float(value)))
        at = int(point.get("idx", 0))
        values[at] = f"{values.get(at, '')} {value}".strip()  # Categories may have levels.
    return [values.get(at, "–") for at in range(max(values, default=-1) + 1)]
