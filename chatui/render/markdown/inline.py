"""Emphasis, code and links within a line."""

import re

from rich.segment import Segment
from rich.style import Style

from chatui.render.lines import Row
from chatui.render.palette import Palette
from chatui.render.sanitise import sanitise

_MARKUP = re.compile(r"[*_`~\[\\]")
_EMPHASIS = {"em": Style(italic=True), "strong": Style(bold=True), "s": Style(strike=True)}
# Other backslashes belong to the text, as in `\(x\)` or `C:\[old]`.
_ESCAPABLE = "*_`|#~"


def inline(text: str, base: Style, palette: Palette) -> Row:
    if not _MARKUP.search(text):
        return [Segment(text, base)]
    from chatui.render.markdown.inline_parser import (
        PARSER,  # Not at the start, which it would slow.
    )

    row: Row = []
    # For each open span: its style, and the text that follows it when it closes.
    spans = [(base, Segment(""))]
    for token in PARSER.parseInline(text)[0].children or ():
        style = spans[-1][0]
        if token.nesting < 0:
            row.append(spans.pop()[1])
        elif token.type == "link_open":
            # A link is never followed, so its address has to be in sight.
            target = sanitise(" ".join(map(str, token.attrs.values())))
            spans.append((style + palette.link, Segment(f" ({target})", palette.muted)))
        elif token.nesting > 0 and _is_literal(token.markup, row):
            row.append(Segment(token.markup, style))
            spans.append((style, row[-1]))
        elif token.nesting > 0:
            spans.append((style + _EMPHASIS[token.tag], Segment("")))
        elif token.type == "code_inline":
            row.append(Segment(token.content, style + palette.inline_code))
        elif token.type == "text_special" and token.content not in _ESCAPABLE:
            row.append(Segment(token.markup, style))
        elif token.content:
            row.append(Segment(token.content, style))
    return [segment for segment in row if segment.text]


def _is_literal(markup: str, before: Row) -> bool:
    """`__init__` and `2*3*4` are not emphasis, whatever CommonMark says."""
    last = before[-1].text[-1:] if before else ""
    return markup == "__" or (markup == "*" and last.isascii() and last.isalnum())


def is_settled(text: str) -> bool:
    """Whether no span seems to be open at the end of `text`."""
    prose = re.sub(r"`[^`]*`", "", text)
    marks = (
        prose.count("`"),
        prose.count("**"),
        prose.replace("**", "").count("*"),
        prose.count("~~"),
    )
    return not any(count % 2 for count in marks) and prose.count("[") <= prose.count("]")
