"""Splits Markdown into blocks one line at a time.

CommonMark parsers want the whole document. Here a line's meaning depends only on the lines before
it, so a finished line is never looked at again. It is lenient about indentation, as models are.
"""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

_MAX_DEPTH = 12
_QUOTE = re.compile(r" {0,3}>(?!=) ?")
_ITEM = re.compile(r"( {0,7})([-*+]|\d{1,9}[.)])( {1,4}(?! )| )")
_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,}) *(\S*)")
_LATE_FENCE = re.compile(r"([^`]+:) *```(\w+) *")
_HEADING = re.compile(r" {0,3}(#{1,6}) +(?=\S)")
_RULE = re.compile(r" {0,3}([-*_=])(?: *\1){2,} *$")
_FORMULA_OPENS = re.compile(
    r"^\$\$(?!.*\$\$)|^\\\[(?!.*\\\])|\\\[ *$|^\\begin(\{[^{}]*\})(?!.*\\end\1)"
)
_WHOLE_FORMULA = re.compile(
    r" *(?:\$\$[^$`]+\$\$|\\\[(?:(?!\\\]).)+\\\]|\\begin\{.+\\end\{[^{}]*\}) *"
)


class Kind(Enum):
    BLANK = auto()
    TEXT = auto()
    VERBATIM = auto()
    FORMULA = auto()
    HEADING = auto()
    RULE = auto()
    FENCE = auto()
    CODE = auto()
    FENCE_END = auto()


class Container(NamedTuple):
    """A quote, or a list item whose content is `indent` columns in from its parent's."""

    marker: str
    offset: int = 0
    indent: int = 0


class Block(NamedTuple):
    """One line. The last `opened` of its containers begin on it."""

    kind: Kind
    text: str = ""
    containers: tuple[Container, ...] = ()
    opened: int = 0
    level: int = 0
    then_fence: str = ""
    """The language of a fence that opens at the end of this line of text."""
    closes: bool = False
    """Whether it is a displayed formula's last line."""


@dataclass(frozen=True)
class BlockParser:
    containers: tuple[Container, ...] = ()
    fence: str = ""
    fence_indent: int = 0
    nested: int | None = None
    """In a fence that holds Markdown, how many fences are open inside it."""
    formula_end: str = ""

    def read(self, line: str) -> tuple["BlockParser", Block]:
        if self.fence:
            kept, rest = self._continue(line)
            if all(container.marker != ">" for container in self.containers[len(kept) :]):
                return self._read_code(rest)
        kept, rest = self._continue(line.expandtabs(4))
        if self.formula_end and rest.strip():
            end = "" if self.formula_end in rest else self.formula_end
            block = Block(Kind.FORMULA, rest, self.containers, closes=not end)
            return replace(self, formula_end=end), block
        opened, rest = _open(rest, _MAX_DEPTH - len(kept))
        parser = BlockParser(kept + opened)
        block = Block(Kind.TEXT, rest, parser.containers, len(opened))

        if not rest.strip():
            is_item = any(container.marker != ">" for container in opened)
            return parser, block._replace(kind=Kind.TEXT if is_item else Kind.BLANK, text="")
        if fence := _FENCE.match(rest):
            nested = 0 if fence[3].lower() in ("markdown", "md") else None
            parser = replace(parser, fence=fence[2], fence_indent=len(fence[1]), nested=nested)
            return parser, block._replace(kind=Kind.FENCE, text=rest[fence.start(3) :].strip())
        if late := _LATE_FENCE.fullmatch(rest):
            return replace(parser, fence="```"), block._replace(text=late[1], then_fence=late[2])
        if heading := _HEADING.match(rest):
            title = rest[heading.end() :]
            return parser, block._replace(kind=Kind.HEADING, text=title, level=len(heading[1]))
        if rule := _RULE.match(rest):
            return parser, block._replace(kind=Kind.RULE, text=rule[1])
        if formula := _FORMULA_OPENS.search(rest.lstrip(" ")):
            end = {"$$": "$$", "\\[": "\\]"}.get(formula[0].strip(), f"\\end{formula[1]}")
            parser = replace(parser, formula_end=end)
            if not formula.start():
                return parser, block._replace(kind=Kind.FORMULA)
        if _WHOLE_FORMULA.fullmatch(rest):
            return parser, block._replace(kind=Kind.FORMULA, closes=True)
        if rest.startswith("    ") and not parser.containers:
            return parser, block._replace(kind=Kind.VERBATIM)
        return parser, block._replace(text=rest.lstrip(" "))

    def _continue(self, line: str) -> tuple[tuple[Container, ...], str]:
        """The open containers that this line is still inside, and what is left of it."""
        for depth, container in enumerate(self.containers):
            if container.marker == ">":
                if not (quote := _QUOTE.match(line)):
                    return self.containers[:depth], line
                line = line[quote.end() :]
            else:
                # One column is enough further in, where a parent may have taken one too many.
                if line.strip() and _indent(line) < container.offset + (1 if depth else 2):
                    return self.containers[:depth], line
                line = line[min(_indent(line), container.indent) :]
        return self.containers, line

    def _read_code(self, line: str) -> tuple["BlockParser", Block]:
        mark = line.strip()
        parser = self
        block = Block(Kind.CODE, line[min(_indent(line), self.fence_indent) :], self.containers)
        if mark.startswith(self.fence) and _indent(line) < self.fence_indent + 4:
            is_bare = not mark.strip(self.fence[0])
            if is_bare and not self.nested:
                return BlockParser(self.containers), Block(Kind.FENCE_END, "", self.containers)
            if self.nested is not None and _FENCE.match(mark):
                parser = replace(self, nested=self.nested + (-1 if is_bare else 1))
        return parser, block


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _open(line: str, limit: int) -> tuple[tuple[Container, ...], str]:
    opened: list[Container] = []
    while len(opened) < limit and not _RULE.match(line):
        if line.startswith(">>> "):  # Python's prompt, far more often than a triple quote.
            break
        if match := _QUOTE.match(line):
            opened.append(Container(">"))
        elif match := _ITEM.match(line):
            opened.append(Container(match[2], len(match[1]), match.end()))
        else:
            break
        line = line[match.end() :]
    return tuple(opened), line


def read_blocks(text: str) -> list[Block]:
    parser = BlockParser()
    blocks = []
    for line in text.replace("\r", "").split("\n"):
        parser, block = parser.read(line)
        blocks.append(block)
        if block.then_fence:
            blocks.append(Block(Kind.FENCE, block.then_fence, block.containers))
    return blocks


class CodeBlock(NamedTuple):
    language: str
    code: str


def code_blocks(text: str) -> list[CodeBlock]:
    """The fenced blocks of a text, as they were written."""
    found: list[tuple[str, list[str]]] = []
    for block in read_blocks(text):
        if block.kind is Kind.FENCE:
            found.append((block.text, []))
        elif block.kind is Kind.CODE:
            found[-1][1].append(block.text)
    return [CodeBlock(language, "\n".join(lines)) for language, lines in found]
