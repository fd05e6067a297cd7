"""Highlights code one line at a time."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from pygments.token import Comment, String, is_token_subtype
from rich.segment import Segment

from chatui.render.lines import Row
from chatui.render.palette import Palette

if TYPE_CHECKING:
    from pygments.lexer import Lexer

# Some lexers know a comment only once it is closed, so every line is lexed as if it soon were.
_CLOSERS = "\n*/ -->\n"
_CONTEXT_LINES = 8
_NESTED = ("CSS", "JSON")


@lru_cache(maxsize=64)
def lexer_for(language: str) -> "Lexer | None":
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        return get_lexer_by_name(language, startinline=True)
    except ClassNotFound:
        return None


@dataclass(frozen=True)
class Highlighter:
    """`context` holds the first and last few lines of a string or comment that is still open."""

    language: str = ""
    context: tuple[str, ...] = ()

    def highlight(self, line: str, palette: Palette) -> tuple["Highlighter", Row]:
        lexer = lexer_for(self.language) if self.language else None
        if lexer is None:
            return self, [Segment(line, palette.code)]
        before = "".join(earlier + "\n" for earlier in self.context)
        start = len(before)
        end = len(before) + len(line)
        source = before + line + _CLOSERS
        row: Row = []
        at = 0
        is_open = False
        for _, kind, text in lexer.get_tokens_unprocessed(source):
            if part := text[max(0, start - at) : max(0, end - at)]:
                row.append(Segment(part, palette.token(tuple(kind))))
            at += len(text)
            if at > end + 1:
                is_open = is_token_subtype(kind, String) or kind is Comment.Multiline
                is_open |= is_token_subtype(kind, Comment) and at - len(text) < end
                break
        if "".join(segment.text for segment in row) != line:  # A lexer may rewrite its input.
            row = [Segment(line, palette.code)]

        lines = (*self.context, line)
        if lexer.name in _NESTED:
            is_open |= sum(part.count("{") - part.count("}") for part in lines) > 0
        context = (lines[0], *lines[1:][-_CONTEXT_LINES:]) if is_open else ()
        return replace(self, context=context), row
