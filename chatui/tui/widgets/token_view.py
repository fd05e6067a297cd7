"""A reply as its tokens, coloured by how sure the model was, under a cursor."""

import codecs
import math
from collections.abc import Callable, Sequence

from rich.cells import cell_len
from textual import events
from textual.content import Content
from textual.widget import Widget

from chatui.protocol.messages import TokenLogprobs
from chatui.render.sanitise import sanitise
from chatui.tui.text import plain

# Underlining and bold say the same as the colours, for terminals without any.
SURENESS = (
    (0.9, "$foreground", "over 90%"),
    (0.5, "$secondary", "over 50%"),
    (0.2, "$warning underline", "over 20%"),
    (0.0, "$error bold underline", "less"),
)


def style_for(logprob: float) -> str:
    return next(style for least, style, _ in SURENESS if math.exp(logprob) >= least)


class TokenView(Widget):
    """Only the rows in view are drawn. `logprobs` may keep growing."""

    DEFAULT_CSS = "TokenView { height: 1fr; }"

    def __init__(self, logprobs: Sequence[TokenLogprobs], moved: Callable[[], None]) -> None:
        super().__init__()
        self._logprobs = logprobs
        self._moved = moved
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._texts: list[str] = []
        self._indents: list[int | None] = []
        """For a token that ends a row, the column at which the next starts."""
        self._places: list[tuple[int, int]] = []
        """Each token's row and column."""
        self._top = 0
        self.cursor = 0

    def catch_up(self) -> None:
        for logprobs in self._logprobs[len(self._texts) :]:
            text = sanitise(self._decoder.decode(logprobs.chosen.piece))
            # A line break's token may also hold the next line's indentation.
            indent = len(text) - len(text.rstrip(" ")) if "\n" in text else 0
            self._indents.append(indent if "\n" in text else None)
            text = text[: len(text) - indent]
            self._texts.append(text.replace("\t", "→").replace("\n", "↵") or "·")
        self.on_resize()

    def on_resize(self) -> None:
        self._places = []
        row = 0
        column = 0
        for text, indent in zip(self._texts, self._indents, strict=True):
            if column and column + cell_len(text) > self.size.width:
                row = row + 1
                column = 0
            self._places.append((row, column))
            row, column = (row, column + cell_len(text)) if indent is None else (row + 1, indent)
        self.go_to(self.cursor)

    def go_to(self, index: int) -> None:
        if self._places:
            self.cursor = max(0, min(index, len(self._places) - 1))
            row = self._places[self.cursor][0]
            self._top = max(min(self._top, row), row - self.size.height + 1, 0)
            self.refresh()
            self._moved()

    def move_rows(self, rows: int) -> None:
        if self._places:
            row, column = self._places[self.cursor]
            self._go_to_place(row + rows, column)

    def _go_to_place(self, row: int, column: int) -> None:
        self.go_to(sum(place <= (row, column) for place in self._places) - 1)

    def on_click(self, event: events.Click) -> None:
        self._go_to_place(self._top + event.y, event.x)

    def on_mouse_scroll_down(self) -> None:
        self.move_rows(3)

    def on_mouse_scroll_up(self) -> None:
        self.move_rows(-3)

    def render(self) -> Content:
        rows: list[list[Content]] = [[] for _ in range(self.size.height)]
        for index, (row, column) in enumerate(self._places):
            if 0 <= row - self._top < len(rows):
                style = style_for(self._logprobs[index].chosen.logprob)
                if index == self.cursor:
                    style += " reverse"
                shown = rows[row - self._top]
                shown += [plain(" " * (0 if shown else column)), plain(self._texts[index], style)]
        return Content("\n").join(Content().join(row).truncate(self.size.width) for row in rows)
