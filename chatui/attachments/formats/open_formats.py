"""Spells out what anydoc would drop from an OpenDocument file or an EPUB book."""

import posixpath
import re
from collections import Counter
from html import escape, unescape
from urllib.parse import unquote

from lxml import etree
from lxml.etree import _Element as Element

from chatui.attachments.formats import Unreadable, encrypted
from chatui.attachments.formats.notation import (
    comment,
    lowered,
    raised,
)
from chatui.attachments.formats.package import (
    Package,
    attribute,
    find_all,
    holding,
    margin_lines,
    paragraphs,
    script_of,
    slide_mark,
)


def open_document(package: Package) -> None:
    if package.each(r"META-INF/manifest\.xml", "encryption-data"):
        raise encrypted()
    files = r"(content|styles)\.xml"
    properties = {
        attribute(each.getparent(), "name"): each for each in package.each(files, "text-properties")
    }
    for note in package.each(files, "annotation"):
        text = comment(note.findtext("{*}creator", ""), " ".join(paragraphs(note)))
        in_text = next(note.iterancestors("{*}p", "{*}h"), None) is not None
        note.clear(keep_tail=True)
        note.tag = f"{{{note.nsmap['text']}}}{'span' if in_text else 'p'}"
        note.text = text
    for span in package.each(files, "span"):
        style = properties.get(attribute(span, "style-name"))
        text = "".join(map(str, span.itertext()))
        script = script_of(attribute(style, "text-position"))
        if attribute(style, "display") == "none":
            package.left_out["hidden phrase"] += 1
            span.clear(keep_tail=True)
        elif script and span.find(".//{*}note") is None:
            span[:] = []
            span.text = raised(text, span.tail or "") if script == "superscript" else lowered(text)
    package.left_out["embedded object"] = len(package.each(r"content\.xml", "object"))

    content = package.xml("content.xml")
    etree.strip_elements(content, "{*}page-number", with_tail=False)
    hidden = {
        attribute(each.getparent(), "name")
        for each in find_all(content, "table-properties", "drawing-page-properties")
        if attribute(each, "display") == "false" or attribute(each, "visibility") == "hidden"
    }
    for sheet in content.findall("{*}body/{*}spreadsheet/{*}table"):
        _open_sheet(sheet, attribute(sheet, "style-name") in hidden, package.left_out)
    paragraph = etree.Element(f"{{{content.nsmap['text']}}}p")
    for number, slide in enumerate(content.findall("{*}body/{*}presentation/{*}page"), 1):
        slide.insert(0, frame := holding(slide, "", "frame", "text-box"))
        frame.set(f"{{{content.nsmap['presentation']}}}class", "title")
        frame[0].append(
            holding(paragraph, slide_mark(number, attribute(slide, "style-name") in hidden), "p")
        )
    for main in content.findall("{*}body/{*}text"):
        for kind in ("header", "footer"):
            parts = package.each(r"styles\.xml", kind, f"{kind}-left", f"{kind}-first")
            for line in margin_lines(kind, (paragraphs(part) for part in parts)):
                main.insert(0 if kind == "header" else len(main), holding(paragraph, line, "p"))


def _open_sheet(sheet: Element, is_hidden: bool, left_out: Counter[str]) -> None:
    def shows(line: Element) -> bool:
        return attribute(line, "visibility") in ("", "visible")

    def width(each: Element) -> int:
        return int(attribute(each, "number-columns-repeated") or 1)

    if is_hidden:
        left_out["hidden sheet"] += 1
        sheet.clear()
    is_shown = [
        shows(c) for c in find_all(sheet, "table-column") for _ in range(min(width(c), 2**14))
    ]
    left_out["hidden column"] += is_shown.count(False)
    for row in find_all(sheet, "table-row"):
        left_out["hidden row"] += not shows(row)
        at = 0
        for cell in row:
            count = width(cell)
            if not (shows(row) and any(is_shown[at : at + count] or [True])):
                cell.clear()
                cell.set(f"{{{etree.QName(cell).namespace}}}number-columns-repeated", str(count))
            at += count


def book(package: Package) -> None:
    """A chapter isn't always well-formed, so this doesn't parse it."""
    for cipher in package.each(r"META-INF/encryption\.xml", "CipherReference"):
        if not cipher.get("URI", "").lower().endswith((".otf", ".ttf", ".woff", ".woff2")):
            raise Unreadable("is encrypted, with copy protection")

    for name in package.names(r".*\.opf"):
        files = {
            item.get("id"): item.get("href", "") for item in find_all(package.xml(name), "item")
        }
        for listed in find_all(package.xml(name), "itemref"):
            file = posixpath.join(
                posixpath.dirname(name), unquote(files.get(listed.get("idref"), ""))
            )
            package.left_out["missing chapter"] += (
                posixpath.normpath(file) not in package.archive.NameToInfo
            )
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
        page = re.sub(r"<img\b(?![^<>]*\balt=)", '<img alt="unnamed"', page.replace(' alt=""', ""))
        package.replaced[name] = re.sub(innermost, spelled, page).encode(errors="surrogateescape")
