"""Turns sampled tokens into text that is safe to show: whole characters, and no stop string."""

import codecs
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from chatui.engine.calls.parser import CallParser
from chatui.protocol.reasoning import ReasoningSplitter, unfinished_suffix
from chatui.protocol.tools import ToolCall


class CutPoint(NamedTuple):
    """A place where a reply's tokens, answer and reasoning can all be cut."""

    tokens: int
    text: int
    reasoning: int


class Detokenizer:
    """`skip_space` drops a first space that only joins the reply to the prompt's last word."""

    def __init__(
        self,
        prompt: str | None,
        stops: Sequence[str],
        *,
        skip_space: bool = False,
        parser: CallParser | None = None,
    ) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        self.splitter = ReasoningSplitter(prompt, tools=bool(parser))
        self._parser = parser
        self.calls: tuple[ToolCall, ...] = ()
        self._stops = stops
        self._skip_space = skip_space
        self._held = ""
        self._end = CutPoint(0, 0, 0)
        self._cut_points: list[CutPoint] = []
        self.stopped = ""
        """The stop string that has come."""
        self.opening = 0
        """How many tokens came before any text: the mark that opens the thinking."""

    @property
    def mid_character(self) -> bool:
        return bool(self._decoder.getstate()[0])

    @property
    def calling(self) -> bool:
        return bool(self._parser and self._parser.calling)

    def feed(self, piece: bytes) -> tuple[str, str]:
        """The answer and the reasoning that one more token has made certain."""
        if self._skip_space:
            piece = piece.removeprefix(b" ")
            self._skip_space = False
        text, reasoning = self.splitter.feed(self._decoder.decode(piece))
        text = self._before_stop(self._parser.feed(text) if self._parser else text)
        tokens, text_length, reasoning_length = self._end
        self._end = CutPoint(tokens + 1, text_length + len(text), reasoning_length + len(reasoning))
        if not (self._held or self.splitter.holds_back or self.mid_character):
            self._cut_points.append(self._end)
            if not (self._end.text or self._end.reasoning or self.calling):
                self.opening = self._end.tokens
        return text, reasoning

    def replay(self, pieces: Iterable[bytes]) -> tuple[str, str]:
        """Feed what the reply is to begin with, in which a stop string doesn't count."""
        stops = self._stops
        self._stops = ()
        parts = [self.feed(piece) for piece in pieces]
        self._stops = stops
        return "".join(text for text, _ in parts), "".join(reasoning for _, reasoning in parts)

    def flush(self, *, cut_off: bool = False) -> tuple[str, str]:
        """What was held back. The bytes of an unfinished character are dropped."""
        if self.stopped:
            return "", ""
        text, reasoning = self.splitter.flush()
        if self._parser:
            text = self._parser.feed(text)
            rest, self.calls = self._parser.finish(cut_off=cut_off)
            text += rest
        return self._before_stop(text) + self._held, reasoning

    def cut_point_from(self, tokens: int) -> CutPoint:
        """A place to cut at `tokens` tokens, or just after if a character or mark spans it."""
        index = bisect_left(self._cut_points, (tokens,))
        if index < len(self._cut_points) and self._cut_points[index].tokens < self._end.tokens:
            return self._cut_points[index]
        return (self._cut_points[index - 1] if index else CutPoint(0, 0, 0))._replace(tokens=tokens)

    def _before_stop(self, text: str) -> str:
        if not self._stops:
            return text
        text = self._held + text
        if found := [(at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]:
            end, self.stopped = min(found)
            self._held = ""
            return text[:end]
        certain = len(text) - unfinished_suffix(text, self._stops)
        self._held = text[certain:]
        return text[:certain]
