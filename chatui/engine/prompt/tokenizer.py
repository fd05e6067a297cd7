"""Tokenizes a prompt so that only the template, never a message, can write a control token."""

import itertools
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from chatui.engine.native.vocabulary import Vocabulary
from chatui.engine.tokens import Span

_C_WHITESPACE = " \t\n\r\v\f"


class Markers:
    """Finds any of a set of strings. A vocabulary can have thousands: too many for one regex."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._lengths = sorted({len(name) for name in self._names}, reverse=True)
        openings = sorted({re.escape(name[:2]) for name in self._names})
        self._opening = re.compile(f"(?={'|'.join(openings)})" if openings else "(?!)")

    def find(self, text: str, start: int = 0, end: int | None = None) -> Iterator[Span]:
        """The longest marker at each place where one starts, overlaps included."""
        end = len(text) if end is None else end
        for match in self._opening.finditer(text, start, end):
            at = match.start()
            for length in self._lengths:
                if at + length <= end and text[at : at + length] in self._names:
                    yield Span(at, at + length)
                    break


class PromptTokenizer:
    """Splits a prompt at its special tokens as llama.cpp does, but for those that are broken.

    A break is a position inside a special token's spelling that says "this is only text".
    """

    def __init__(self, vocabulary: Vocabulary, template: str) -> None:
        self._vocabulary = vocabulary
        # Added tokens that the template doesn't mention, such as runs of spaces, are plain text.
        self._specials = {
            name: special
            for name, special in vocabulary.specials.items()
            if special.control or (len(name.strip()) > 1 and name in template)
        }
        self.markers = Markers(self._specials)
        self._added = Markers(name for name, s in self._specials.items() if not s.control)
        self._newline = vocabulary.tokenize("\n")
        self._plain = lru_cache(maxsize=4096)(self._tokenize_plain)

    def tokenize(
        self, text: str, span: Span, breaks: Sequence[int], *, follows_text: bool
    ) -> list[int]:
        """Ids for a span of `text`. It `follows_text` if ordinary tokens come right before it."""
        tokens: list[int] = []
        at = span.start
        strip = False
        for start, end in self.markers.find(text, *span):
            if start < at or bisect_right(breaks, start) != bisect_left(breaks, end):
                continue
            special = self._specials[text[start:end]]
            between = text[at:start].lstrip(_C_WHITESPACE) if strip else text[at:start]
            if special.strips_before:
                between = between.rstrip(_C_WHITESPACE)
            tokens += self._plain(between, follows_text)
            tokens.append(special.token)
            at = end
            strip = special.strips_after
            follows_text = False
        rest = text[at : span.end]
        tokens += self._plain(rest.lstrip(_C_WHITESPACE) if strip else rest, follows_text)
        return tokens

    def _tokenize_plain(self, text: str, follows_text: bool) -> tuple[int, ...]:
        # llama.cpp matches added tokens even in plain text, so they are tokenized in two halves.
        edges = [0, *(start + 1 for start, _ in self._added.find(text)), len(text)]
        tokens: list[int] = []
        for start, end in itertools.pairwise(edges):
            part = text[start:end]
            tokens += (
                self._continue(part) if follows_text or start else self._vocabulary.tokenize(part)
            )
        return tuple(tokens)

    def _continue(self, text: str) -> list[int]:
        """Ids without the space that SentencePiece puts before a text's first word."""
        if len(self._newline) > 1:
            tokens = self._vocabulary.tokenize("\n" + text)
            if tokens[: len(self._newline)] == self._newline:
                return tokens[len(self._newline) :]
        return self._vocabulary.tokenize(text)
