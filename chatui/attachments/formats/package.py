"""A document that is a zip of XML files, and the means to spell things out in it.

anydoc drops or flattens superscripts, comments, headers, symbols and more. So those are first
written into the XML as ordinary text, and what stays out is counted.
"""

import io
import posixpath
import re
import zipfile
from collections import Counter
from collections.abc import Iterator

from lxml import etree
from lxml.etree import _Element as Element

from chatui.attachments.formats.notation import (
    lowered,
    raised,
)

OFF = ("0", "false", "off", "none")
_PARSER = etree.XMLParser(resolve_entities=False)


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
        return [found for name in self.names(pattern) for found in find_all(self.xml(name), *tags)]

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


def mark_scripts(runs: list[tuple[Element, str]]) -> None:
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


def script_of(position: str) -> str:
    """From a rise, such as "30000", "-25%" or "super 58%"."""
    if position.startswith(("-", "sub")):
        return "subscript"
    return "superscript" if re.match("super|[1-9]", position) else ""


def slide_mark(number: int, is_hidden: bool) -> str:
    return f"[Slide {number}, hidden]" if is_hidden else f"[Slide {number}]"


def margin_lines(kind: str, parts: Iterator[list[str]]) -> list[str]:
    """One for each different header or footer."""
    texts = dict.fromkeys(" / ".join(each) for each in parts if each)
    return [f"[{kind.title()}: {text}]" for text in texts]


def paragraphs(element: Element) -> list[str]:
    unseen = ("Fallback", "instrText", "del", "posOffset", "align")
    etree.strip_elements(element, *(f"{{*}}{tag}" for tag in unseen), with_tail=False)
    for blank in find_all(element, "tab", "ptab", "br", "s", "line-break"):
        blank.text = " "
    outermost = element.xpath(
        ".//*[local-name()='p'][not(ancestor::*[local-name()='txbxContent'])]"
    )
    texts = ("".join(paragraph.itertext()) for paragraph in outermost)
    return [" ".join(text.split()) for text in texts if text.strip()]


def find_all(element: Element, *tags: str) -> list[Element]:
    """In any namespace, since each format has a strict and a usual one."""
    return list(element.iter(*(f"{{*}}{tag}" for tag in tags)))


def attribute(element: Element | None, name: str) -> str:
    """An attribute in any namespace, or nothing."""
    attributes = () if element is None else element.items()
    return next((value for key, value in attributes if key.rpartition("}")[2] == name), "")


def holding(kin: Element, text: str, *tags: str) -> Element:
    """New elements, each inside the one before and in the namespace of `kin`, around a text."""
    namespace = etree.QName(kin).namespace
    outer = inner = etree.Element(f"{{{namespace}}}{tags[0]}")
    for tag in tags[1:]:
        inner = etree.SubElement(inner, f"{{{namespace}}}{tag}")
    inner.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
    inner.text = text
    return outer
