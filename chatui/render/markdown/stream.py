"""Renders a text that keeps growing, at a cost that doesn't."""

from copy import copy

from chatui.render.lines import Joined, Line
from chatui.render.markdown.inline import is_settled
from chatui.render.markdown.layout import MarkdownLayout
from chatui.render.sanitise import sanitise

# The unfinished line is laid out again for every frame, so a long one is settled piece by piece.
_PIECE = 600
_TABLE_ROW = 6000


class TextStream:
    """However the text is split into `feed` calls, the lines are the same."""

    def __init__(self, layout: MarkdownLayout) -> None:
        self._layout = layout
        self._final: list[Line] = []
        self._open = ""
        self._tail: list[Line] | None = None
        self.length = 0
        """How many characters it has been fed."""

    def feed(self, text: str) -> None:
        if not text:
            return
        self.length += len(text)
        self._tail = None
        *complete, last = (self._open + sanitise(text)).split("\n")
        for line in complete:
            rest = self._settle_pieces(line)
            self._final += self._layout.add(rest)
        self._open = self._settle_pieces(last)

    def lines(self) -> Joined:
        if self._tail is None:
            trial = copy(self._layout)
            self._tail = (trial.add(self._open) if self._open else []) + trial.close()
        return Joined(self._final, self._tail)

    def _settle_pieces(self, line: str) -> str:
        """Lay out all but the end of a long line. Each cut depends only on the text before it."""
        at = 0
        while True:
            is_row = self._layout.in_table or line.startswith("|", at)
            if len(line) - at <= (_TABLE_ROW if is_row else _PIECE):
                return line[at:]
            piece = _first_piece(line[at : at + _PIECE])
            self._final += self._layout.add(piece, more=True)
            at += len(piece)


def _first_piece(text: str) -> str:
    """Up to a late space, outside any emphasis or code if there is such a space."""
    spaces = [at + 1 for at in range(len(text) - 1, len(text) // 4, -1) if text[at] == " "]
    end = next((at for at in spaces if is_settled(text[:at])), spaces[0] if spaces else len(text))
    return text[:end]
