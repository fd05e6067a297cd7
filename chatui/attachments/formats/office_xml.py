"""Spells out, as ordinary text in a document's XML, what anydoc would drop or flatten.

That is superscripts, comments, headers and footers, symbols, tick boxes and the numbers of slides.
What stays out is counted.
"""

import io
import posixpath
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from html import escape, unescape

from lxml import etree
from lxml.etree import _Element as Element

from chatui.attachments.formats import Unreadable, encrypted
from chatui.attachments.formats.notation import (
    comment,
    lowered,
    raised,
    symbol,
    tick_box,
    with_symbols,
)

_PARSER = etree.XMLParser(resolve_entities=False)
_OFF = ("0", "false", "off", "none")


class Package:
    """A zip of XML files. Those that have been asked for are written again, with their changes."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.left_out = Counter[str]()
        self.replaced: dict[str, bytes] = {}
        self._trees: dict[str, Element] = {}

    def names(self, pattern: str) -> list[str]:
        return [name for name in self.archive.namelist() if re.fullmatch(pattern, name)]

    def xml(self, name: str) -> Element:
        if name not in self._trees:
            self._trees[name] = etree.fromstring(self.archive.read(name), _PARSER)
        return self._trees[name]

    def each(self, pattern: str, *tags: str) -> list[Element]:
        return [found for name in self.names(pattern) for found in _all(self.xml(name), *tags)]

    def related(self, name: str, kind: str) -> dict[str, str]:
        """The files of one kind that a file refers to, by their ids in it."""
        folder, base = posixpath.split(name)
        return {
            link.get("Id", ""): posixpath.normpath(
                posixpath.join(folder, link.get("Target", ""))
            ).lstrip("/")
            for link in self.each(re.escape(f"{folder}/_rels/{base}.rels"), "Relationship")
            if link.get("Type", "").endswith(f"/{kind}")
        }

    def zipped(self) -> bytes:
        for name, tree in self._trees.items():
            self.replaced[name] = etree.tostring(tree, encoding="utf-8")
        self._trees.clear()
        with zipfile.ZipFile(file := io.BytesIO(), "w") as new:
            for name in dict.fromkeys(self.archive.namelist()):
                new.writestr(name, self.replaced.get(name) or self.archive.read(name))
        return file.getvalue()


def _word(package: Package) -> None:
    body = r"word/(document\d*|footnotes|endnotes|header\d*|footer\d*)\.xml"
    styles = {
        _get(style, "styleId"): style
        for style in package.each(r"word/styles\.xml", "style")
        if _get(style, "type") == "character"
    }
    comments = {
        _get(each, "id"): comment(_get(each, "author"), " ".join(_paragraphs(each)))
        for each in package.each(r"word/comments\.xml", "comment")
    }

    def setting(run: Element, name: str) -> str:
        style = styles.get(_get(run.find("{*}rPr/{*}rStyle"), "val"), run)
        found = (owner.find(f"{{*}}rPr/{{*}}{name}") for owner in (run, style))
        return next((_get(each, "val") or "on" for each in found if each is not None), "off")

    for mark in package.each(body, "noBreakHyphen", "sym", "commentReference"):
        sign = symbol(int(_get(mark, "char") or "0", 16))
        spelled = {"sym": sign, "commentReference": comments.get(_get(mark, "id"), "")}
        mark.addnext(_holding(mark, spelled.get(etree.QName(mark).localname, "-"), "t"))
    for piece in package.each(body, "t"):
        piece.text = with_symbols(piece.text or "")
    for field in package.each(body, "checkBox", "ddList"):
        start = next(field.iterancestors("{*}r"))
        start.addprevious(_holding(start, _field_value(field), "r", "t"))
    for run in package.each(body, "r"):
        if setting(run, "vanish") not in _OFF:
            package.left_out["hidden phrase"] += bool(run.findtext("{*}t", "").strip())
            etree.strip_elements(run, "{*}t")
    for paragraph in package.each(body, "p"):
        runs = [run for run in _all(paragraph, "r") if next(run.iterancestors("{*}p")) is paragraph]
        _mark_scripts([(run, setting(run, "vertAlign")) for run in runs])

    for main in package.each(r"word/document\d*\.xml", "body"):
        for kind in ("header", "footer"):
            parts = map(package.xml, package.names(rf"word/{kind}\d*\.xml"))
            for line in _margin_lines(kind, (_paragraphs(part) for part in parts)):
                main.insert(
                    0 if kind == "header" else len(main), _holding(main, line, "p", "r", "t")
                )


def _field_value(field: Element) -> str:
    """Of a tick box or a list in one of Word's older forms."""
    chosen = field.find("{*}checked")
    state = "" if chosen is None else _get(chosen, "val") or "on"
    state = state or _get(field.find("{*}result"), "val") or _get(field.find("{*}default"), "val")
    if entries := _all(field, "listEntry"):
        return _get(entries[int(state or 0)], "val")
    return tick_box((state or "off") not in _OFF)


def _excel(package: Package) -> None:
    for text in package.each(r"xl/(sharedStrings|worksheets/[^/]*)\.xml", "si", "is"):
        runs = _all(text, "r")
        _mark_scripts([(run, _get(run.find("{*}rPr/{*}vertAlign"), "val")) for run in runs])
    left_out = package.left_out
    left_out["chart"] = len(package.names(r"xl/charts/chart[^/]*\.xml"))
    left_out["picture"] = len(package.each(r"xl/drawings/[^/]*\.xml", "pic"))
    left_out["text box"] = len(package.each(r"xl/drawings/[^/]*\.xml", "txBody"))
    files = package.related("xl/workbook.xml", "worksheet")
    for listed in package.each(r"xl/workbook\.xml", "sheet"):
        if listed.get("state", "visible") != "visible":
            left_out["hidden sheet"] += 1
        elif name := files.get(_get(listed, "id")):
            _sheet(package, name)


def _sheet(package: Package, name: str) -> None:
    sheet = package.xml(name)
    for line in sheet.iter("{*}row", "{*}col"):
        if line.get("hidden", "0") not in _OFF and len(line):
            package.left_out["hidden row"] += 1
        elif line.get("hidden", "0") not in _OFF and line.get("min"):
            count = int(line.attrib["max"]) - int(line.attrib["min"]) + 1
            package.left_out["hidden column"] += count
    for formula in _all(sheet, "f"):  # Only a spreadsheet program saves their results.
        cell = next(formula.iterancestors())
        if (
            etree.QName(cell).localname == "c"
            and not cell.findtext("{*}v")
            and cell.get("t") != "str"
        ):
            cell.set("t", "inlineStr")
            cell[:] = [_holding(cell, f"={formula.text or '…'}", "is", "t")]
    for data in _all(sheet, "sheetData"):
        for notes in package.related(name, "comments").values():
            authors = [author.text or "" for author in _all(package.xml(notes), "author")]
            for note in _all(package.xml(notes), "comment"):
                author = authors[int(note.get("authorId", 0))]
                words = "".join(piece.text or "" for piece in _all(note, "t"))
                text = comment(author.strip(), words, note.get("ref", ""))
                number = re.sub(r"\D", "", note.get("ref", ""))
                if (row := data.find(f"{{*}}row[@r='{number}']")) is None:
                    data.append(row := _holding(data, "", "row"))
                row.append(cell := _holding(row, text, "c", "is", "t"))
                cell.set("t", "inlineStr")


def _powerpoint(package: Package) -> None:
    for paragraph in package.each(r"ppt/(slides|notesSlides)/[^/]*\.xml", "p"):
        runs = _all(paragraph, "r")
        _mark_scripts([(run, _script_of(_get(run.find("{*}rPr"), "baseline"))) for run in runs])
    files = package.related("ppt/presentation.xml", "slide")
    links = (each.values() for each in package.each(r"ppt/presentation\.xml", "sldId"))
    names = [files[value] for values in links for value in values if value in files]
    for number, name in enumerate(names, 1):
        slide = package.xml(name)
        shapes = _all(slide, "spTree")[0]
        hidden = ", hidden" if slide.get("show") in _OFF else ""
        shapes.insert(0, _text_shape(shapes, f"[Slide {number}{hidden}]"))
        for notes in package.related(name, "comments").values():
            for note in _all(package.xml(notes), "cm"):
                text = note.findtext("{*}text") or " ".join(_paragraphs(note))
                shapes.append(_text_shape(shapes, comment("", text)))


def _text_shape(shapes: Element, text: str) -> Element:
    shape = _holding(shapes, "", "sp", "txBody")
    drawing = etree.Element(f"{{{shapes.nsmap['a']}}}p")
    shape[0].append(_holding(drawing, text, "p", "r", "t"))
    return shape


def _open_document(package: Package) -> None:
    if package.each(r"META-INF/manifest\.xml", "encryption-data"):
        raise encrypted()
    files = r"(content|styles)\.xml"
    properties = {
        _get(each.getparent(), "name"): each for each in package.each(files, "text-properties")
    }
    for note in package.each(files, "annotation"):
        text = comment(note.findtext("{*}creator", ""), " ".join(_paragraphs(note)))
        in_text = next(note.iterancestors("{*}p", "{*}h"), None) is not None
        note.clear(keep_tail=True)
        note.tag = f"{{{note.nsmap['text']}}}{'span' if in_text else 'p'}"
        note.text = text
    for span in package.each(files, "span"):
        style = properties.get(_get(span, "style-name"))
        text = "".join(map(str, span.itertext()))
        script = _script_of(_get(style, "text-position"))
        if _get(style, "display") == "none":
            package.left_out["hidden phrase"] += 1
            span.clear(keep_tail=True)
        elif script and span.find(".//{*}note") is None:
            span[:] = []
            span.text = raised(text, span.tail or "") if script == "superscript" else lowered(text)
    package.left_out["embedded object"] = len(package.each(r"content\.xml", "object"))

    content = package.xml("content.xml")
    paragraph = etree.Element(f"{{{content.nsmap['text']}}}p")
    for number, slide in enumerate(content.findall("{*}body/{*}presentation/{*}page"), 1):
        slide.insert(0, frame := _holding(slide, "", "frame", "text-box"))
        frame.set(f"{{{content.nsmap['presentation']}}}class", "title")
        frame[0].append(_holding(paragraph, f"[Slide {number}]", "p"))
    for main in content.findall("{*}body/{*}text"):
        for kind in ("header", "footer"):
            parts = package.each(r"styles\.xml", kind, f"{kind}-left", f"{kind}-first")
            for line in _margin_lines(kind, (_paragraphs(part) for part in parts)):
                main.insert(0 if kind == "header" else len(main), _holding(paragraph, line, "p"))


def _book(package: Package) -> None:
    """A chapter isn't always well-formed, so this doesn't parse it."""
    for cipher in package.each(r"META-INF/encryption\.xml", "CipherReference"):
        if not cipher.get("URI", "").lower().endswith((".otf", ".ttf", ".woff", ".woff2")):
            raise Unreadable("is encrypted, with copy protection")

    pages = {
        name: package.archive.read(name).decode(errors="surrogateescape")
        for name in package.names(r"(?i).*\.(x?html?|css)")
    }
    rule = r"\.([\w-]{1,99}) ?\{[^{}]{0,999}?vertical-align: ?(sup|sub)"
    scripts = dict(pair for page in pages.values() for pair in re.findall(rule, page))

    def spelled(found: re.Match[str]) -> str:
        tag, attributes, inside, after = found.groups()
        classes = [scripts[word] for word in re.findall(r"[\w-]+", attributes) if word in scripts]
        styles = re.findall("vertical-align: ?(sup|sub)", attributes)
        if (script := [*classes, *styles, tag][0]) == "span":
            return found[0]
        text = unescape(re.sub("<[^<>]*>", "", inside))
        return escape(raised(text, after) if script == "sup" else lowered(text))

    innermost = r"(?s)<(su[pb]|span)\b([^<>]*)(?<!/)>((?:(?!<\1|<su[pb]).){0,200}?)</\1>(?=(.?))"
    for name, page in pages.items():
        package.replaced[name] = re.sub(innermost, spelled, page).encode(errors="surrogateescape")


SPELLERS: dict[str | None, Callable[[Package], None]] = {
    "docx": _word,
    "xlsx": _excel,
    "pptx": _powerpoint,
    "odt": _open_document,
    "ods": _open_document,
    "odp": _open_document,
    "epub": _book,
}


def _mark_scripts(runs: list[tuple[Element, str]]) -> None:
    """Each run comes with its position. Editors often cut one superscript into several runs."""
    pieces = [(piece, script) for run, script in runs for piece in run.findall("{*}t")]
    text = ""
    for at, (piece, script) in enumerate(pieces):
        if script not in ("superscript", "subscript"):
            continue
        text += piece.text or ""
        piece.text = ""
        following, next_script = pieces[at + 1] if at + 1 < len(pieces) else (piece, "")
        if next_script != script:
            after = following.text or ""
            piece.text = raised(text, after) if script == "superscript" else lowered(text)
            text = ""


def _script_of(position: str) -> str:
    """From a rise, such as "30000", "-25%" or "super 58%"."""
    if position.startswith(("-", "sub")):
        return "subscript"
    return "superscript" if re.match("super|[1-9]", position) else ""


def _margin_lines(kind: str, parts: Iterator[list[str]]) -> list[str]:
    """One for each different header or footer."""
    texts = dict.fromkeys(" / ".join(paragraphs) for paragraphs in parts if paragraphs)
    return [f"[{kind.title()}: {text}]" for text in texts]


def _paragraphs(element: Element) -> list[str]:
    unseen = ("Fallback", "instrText", "del", "posOffset", "align")
    etree.strip_elements(element, *(f"{{*}}{tag}" for tag in unseen), with_tail=False)
    for blank in _all(element, "tab", "ptab", "br", "s", "line-break"):
        blank.text = " "
    outermost = element.xpath(
        ".//*[local-name()='p'][not(ancestor::*[local-name()='txbxContent'])]"
    )
    texts = ("".join(paragraph.itertext()) for paragraph in outermost)
    return [" ".join(text.split()) for text in texts if text.strip()]


def _all(element: Element, *tags: str) -> list[Element]:
    """In any namespace, since each format has a strict and a usual one."""
    return list(element.iter(*(f"{{*}}{tag}" for tag in tags)))


def _get(element: Element | None, name: str) -> str:
    """An attribute in any namespace, or nothing."""
    attributes = () if element is None else element.items()
    return next((value for key, value in attributes if key.rpartition("}")[2] == name), "")


def _holding(kin: Element, text: str, *tags: str) -> Element:
    """New elements, each inside the one before and in the namespace of `kin`, around a text."""
    namespace = etree.QName(kin).namespace
    outer = inner = etree.Element(f"{{{namespace}}}{tags[0]}")
    for tag in tags[1:]:
        inner = etree.SubElement(inner, f"{{{namespace}}}{tag}")
    inner.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
    inner.text = text
    return outer
