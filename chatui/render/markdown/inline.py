"""Emphasis, code and links within a line."""

import re

from rich.segment import Segment
from rich.style import Style

from chatui.render.lines import Row, standing_for
from chatui.render.palette import Palette
from chatui.render.sanitise import sanitise

_MARKUP = re.compile(r"[*_`~<\[\\$]")
_EMPHASIS = {"em": Style(italic=True), "strong": Style(bold=True), "s": Style(strike=True)}


def inline(text: str, base: Style, palette: Palette, *, in_cell: bool = False) -> Row:
    """In a table's cell, a line break comes as a segment of its own."""
    if not _MARKUP.search(text):
        return [Segment(text, base)]
    from chatui.markdown.inline import parse  # Not at the start, which it would slow.

    row: Row = []
    # For each open span: its style, and the text that follows it when it closes.
    spans = [(base, Segment(""))]
    for token in parse(text, in_cell=in_cell):
        style = spans[-1][0]
        if token.nesting < 0:
            row.append(spans.pop()[1])
        elif token.type == "link_open":
            # A link is never followed, so its address has to be in sight.
            target = sanitise(" ".join(map(str, token.attrs.values())))
            spans.append((style + palette.link, Segment(f" ({target})", palette.muted)))
        elif token.nesting > 0:
            spans.append((style + _EMPHASIS[token.tag], Segment("")))
        elif token.type == "code_inline":
            row.append(Segment(token.content, style + palette.inline_code))
        elif token.type == "formula" and palette.draws_maths:
            from chatui.render.maths import on_one_line

            drawn = on_one_line(token.content)
            row.append(
                Segment(drawn, style + standing_for(token.content))
                if drawn
                else Segment(token.content, style)
            )
        elif token.type == "hardbreak":
            row.append(Segment.line())
        elif token.content:
            row.append(Segment(token.content, style))
    return [segment for segment in row if segment.text]


def is_settled(text: str) -> bool:
    """Whether no span seems to be open at the end of `text`."""
    prose = re.sub(r"`[^`]*`", "", text)
    marks = (
        prose.count("`"),
        prose.count("**"),
        prose.replace("**", "").count("*"),
        prose.count("~~"),
        prose.count("$"),
        prose.count("\\(") + prose.count("\\)"),
    )
    return not any(count % 2 for count in marks) and prose.count("[") <= prose.count("]")
