"""Writes Markdown as HTML, with the reading that the screen has."""

from collections.abc import Iterator
from html import escape
from itertools import groupby, pairwise, takewhile

from chatui.markdown import cells, inline, maths
from chatui.markdown.blocks import Block, Kind, read_blocks

_ALIGNED = {0.0: "", 0.5: ' align="center"', 1.0: ' align="right"'}


def to_html(text: str) -> str:
    return "".join(_containers(read_blocks(text), 0))


def _containers(blocks: list[Block], depth: int) -> Iterator[str]:
    """Gathers the lines of each quote and list item at this depth."""
    groups: list[tuple[str, list[Block]]] = []
    for block in blocks:
        marker = block.containers[depth].marker if depth < len(block.containers) else ""
        begins = marker and depth >= len(block.containers) - block.opened
        if begins or not groups or groups[-1][0] != marker:
            groups.append((marker, []))
        groups[-1][1].append(block)
    for tag, members in groupby(groups, lambda group: _tag(group[0])):
        yield f"<{tag}>" if tag else ""
        for marker, lines in members:
            inner = "".join(_containers(lines, depth + 1) if tag else _leaves(lines))
            number = f' value="{int(marker[:-1])}"' if tag == "ol" else ""
            yield f"<li{number}>{inner}</li>" if tag in ("ul", "ol") else inner
        yield f"</{tag}>\n" if tag else ""


def _tag(marker: str) -> str:
    return {"": "", ">": "blockquote"}.get(marker, "ol" if marker[:1].isdigit() else "ul")


def _leaves(blocks: list[Block]) -> Iterator[str]:
    for (kind, level), group in groupby(blocks, lambda block: (block.kind, block.level)):
        run = list(group)
        lines = [block.text for block in run]
        match kind:
            case Kind.FORMULA:
                ends = [at for at, block in enumerate(run, 1) if block.closes or at == len(run)]
                for source in ("\n".join(lines[a:b]) for a, b in pairwise([0, *ends])):
                    yield maths.to_mathml(source, display=True) or _verbatim(source)
            case Kind.TEXT:
                yield from _text(lines)
            case Kind.CODE | Kind.VERBATIM:
                yield _verbatim("\n".join(lines))
            case Kind.HEADING:
                yield from (f"<h{level}>{inline.to_html(line)}</h{level}>\n" for line in lines)
            case Kind.RULE:
                yield "<hr>\n"


def _verbatim(text: str) -> str:
    return f"<pre><code>{escape(text)}</code></pre>\n"


def _text(lines: list[str]) -> Iterator[str]:
    """Paragraphs, and the tables among them."""
    start = at = 0
    while at < len(lines) - 1:
        if "|" in lines[at] and (columns := cells.alignments(lines[at], lines[at + 1])):
            rows = list(takewhile(lambda line: "|" in line, lines[at + 2 :]))
            yield _paragraph(lines[start:at])
            body = "".join(_row("td", row, columns) for row in rows)
            yield f"<table>\n{_row('th', lines[at], columns)}{body}</table>\n"
            start = at = at + 2 + len(rows)
        else:
            at += 1
    yield _paragraph(lines[start:])


def _paragraph(lines: list[str]) -> str:
    return "<p>{}</p>\n".format("<br>\n".join(map(inline.to_html, lines))) if lines else ""


def _row(tag: str, line: str, columns: tuple[float, ...]) -> str:
    drawn = (
        f"<{tag}{_ALIGNED[share]}>{inline.to_html(cell, in_cell=True)}</{tag}>"
        for cell, share in zip(cells.fitted(line, len(columns)), columns, strict=True)
    )
    return f"<tr>{''.join(drawn)}</tr>\n"
