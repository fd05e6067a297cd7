"""The conversation on screen. Only what is visible is laid out, and only changed rows are drawn."""

import sys
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rich.segment import Segment
from textual import events
from textual.binding import Binding
from textual.geometry import Region
from textual.message import Message as Signal
from textual.strip import Strip
from textual.widget import Widget

from chatui.conversation.conversation import Conversation
from chatui.render.lines import BLANK, Line, width_of
from chatui.render.palette import Palette
from chatui.render.transcript.pages import OPENING, Pages
from chatui.render.transcript.selection import Point, Selection, find
from chatui.render.transcript.viewport import ScrollPosition, Viewport
from chatui.tui import graphics
from chatui.tui.actions import MESSAGE_KEYS

_MARGIN = 2
MARGINS = 2 * _MARGIN
_WHEEL_LINES = 3


class _Row(NamedTuple):
    """All that one row of the screen depends on."""

    line: Line = BLANK
    marked: tuple[int, int] | None = None
    cursor: bool = False
    thumb: bool = False


class Transcript(Widget, can_focus=True):
    FOCUS_ON_CLICK = False
    DEFAULT_CSS = "Transcript { height: 1fr; }"
    BINDINGS = [
        *(Binding(key.keys, key.action) for key in MESSAGE_KEYS),
        Binding("home,g", "jump(False)"),
        Binding("end,G", "jump(True)"),
    ]

    @dataclass
    class Asked(Signal):
        """The user wants something done to the message at `index`."""

        what: str
        index: int
        amount: int

    @dataclass
    class Selected(Signal):
        text: str

    class Scrolled(Signal):
        pass

    def __init__(self, conversation: Conversation, palette: Palette) -> None:
        super().__init__()
        self.pages = Pages(conversation, palette)
        self.viewport = Viewport(self.pages.entries, self.pages.lines)
        self.column = sys.maxsize
        """The widest that it draws, margins included: longer lines are hard to read."""
        self.cursor: int | None = None
        self._selection: Selection | None = None
        self._match: tuple[int, str] | None = None
        self._pressed: Point | None = None
        self._places: list[ScrollPosition] = []
        self._rows: list[_Row] = []
        self._strips: dict[_Row, Strip] = {}
        self._strips_look: object = None
        self._was_following = True

    def show(self, conversation: Conversation, palette: Palette) -> None:
        if conversation is not self.pages.conversation:
            self.viewport.follow()
            self.cursor = self._selection = None
        self.pages.reset(conversation, palette)
        self.redraw()
        self.refresh()

    def redraw(self) -> None:
        """Catch up with the conversation."""
        width, height = self.size
        if not (width and height):
            return
        if self.cursor is not None:
            self.cursor = max(0, min(self.cursor, len(self.pages.conversation.messages) - 1))
        self.pages.begin_frame(max(4, min(width, self.column) - MARGINS))
        self.viewport.height = height
        visible = self.viewport.visible()
        self._places = [place for place, _ in visible]
        thumb = self._thumb()
        rows = [
            _Row(
                line,
                self._selection.columns(place) if self._selection else None,
                place.entry == self.cursor and place.line < len(self.pages.lines(place.entry)) - 1,
                y in thumb,
            )
            for y, (place, line) in enumerate(visible)
        ]
        rows += [_Row()] * (height - len(rows))
        before = self._rows
        self._rows = rows
        changed = [y for y, row in enumerate(rows) if y >= len(before) or row != before[y]]
        if changed:
            self.refresh(Region(0, changed[0], width, changed[-1] - changed[0] + 1))
        if self._was_following != self.viewport.following:
            self._was_following = self.viewport.following
            self.post_message(self.Scrolled())

    def move(self, lines: int) -> None:
        self.viewport.scroll(lines)
        self.redraw()

    def follow(self) -> None:
        self._selection = None
        self.viewport.follow()
        self.redraw()

    def point_at(self, index: int) -> None:
        """Put the cursor on a message, and bring it into view."""
        if count := len(self.pages.conversation.messages):
            self.cursor = max(0, min(index, count - 1))
            self.pages.begin_frame(self.pages.width)
            is_request = self.pages.conversation.messages[self.cursor].kind == "summary_request"
            self.cursor = self._shown_from(self.cursor, 1 if is_request else -1)
            self.viewport.reveal(self.cursor)
            self.redraw()

    def show_passage(self, index: int, text: str) -> None:
        self.pages.unfold(index)
        word = max(text.split()[:4], key=len, default="")
        self.show_match(index, word, self.pages.line_of(index, text))

    def show_match(self, index: int, query: str, from_line: int = 1) -> None:
        """Scroll to where a message has a word of the query, and mark it."""
        self.redraw()
        self.pages.unfold(index)
        self._selection = find(self.pages.lines(index), index, query, from_line)
        self._match = (index, query)
        place = self._selection.anchor.place if self._selection else ScrollPosition(index, 0)
        self.viewport.go_to(ScrollPosition(index, max(0, place.line - self.size.height // 3)))
        self.redraw()

    def render_lines(self, crop: Region) -> list[Strip]:
        """Textual asks for every row in each frame, though nearly all have at most moved."""
        look = (self.size.width, self._left, self.pages.width, self.pages.palette, self.app.theme)
        earlier = self._strips if look == self._strips_look else {}
        self._strips = {}
        self._strips_look = look
        strips = []
        # There is no border or padding to add, and Textual's pass for them is most of a frame.
        filters = self.get_line_filters()
        background = self.background_colors[1]
        for y in crop.line_range:
            row = self._rows[y] if y < len(self._rows) else _Row()
            if (strip := earlier.get(row) or self._strips.get(row)) is None:
                strip = self._draw(row, *look[:2])
                for line_filter in filters:
                    strip = strip.apply_filter(line_filter, background)
            self._strips[row] = strip
            strips.append(strip.crop(crop.x, crop.right))
        return strips

    def render_line(self, y: int) -> Strip:
        row = self._rows[y] if y < len(self._rows) else _Row()
        return self._draw(row, self.size.width, self._left)

    def _draw(self, row: _Row, full_width: int, left: int) -> Strip:
        palette = self.pages.palette
        width = self.pages.width
        content = Segment.adjust_line_length(list(row.line.segments), width, row.line.fill)
        if row.marked:
            end = min(row.marked[1], width, max(1, width_of(row.line.segments)))
            before, marked, *after = Segment.divide(content, [min(row.marked[0], end), end, width])
            marked = list(Segment.apply_style(marked, post_style=palette.selection))
            content = [*before, *marked, *(segment for part in after for segment in part)]
        segments = [
            Segment(" " * (left - _MARGIN) + ("▌ " if row.cursor else "  "), palette.bullet),
            *content,
            Segment(" " * (full_width - left - width - 1)),
            Segment("▐" if row.thumb else " ", palette.muted),
        ]
        return Strip(Segment.apply_style(segments, palette.page))

    @property
    def _left(self) -> int:
        return max(0, self.size.width - self.column) // 2 + _MARGIN

    def _thumb(self) -> range:
        """A scroll bar's thumb, placed by counting messages, as their heights aren't known."""
        if self.viewport.following or not self._places:
            return range(0)
        entries = self.pages.entries()
        height = self.size.height
        top, bottom = (
            (entry - entries.start + line / len(self.pages.lines(entry))) / len(entries) * height
            for entry, line in (self._places[0], self._places[-1])
        )
        return range(int(top), max(int(top) + 1, round(bottom)))

    def on_mount(self) -> None:
        if (driver := self.app._driver) and not self.app.is_headless:
            self.pages.draw_picture = partial(graphics.draw, driver.write)
            # The terminal forgets the pictures when the shell or an editor has the screen.
            self.app.app_resume_signal.subscribe(
                self, lambda _: self.show(self.pages.conversation, self.pages.palette)
            )

    def on_resize(self) -> None:
        width = self.pages.width
        self.redraw()
        if self._selection and self.pages.width != width:  # Its lines have been wrapped anew.
            self._selection = None
            if self._match and self._match[0] < len(self.pages.conversation.messages):
                self.show_match(*self._match)
            self.redraw()
        if self.cursor is not None:
            self.point_at(self.cursor)

    def on_focus(self) -> None:
        if self.cursor is None and self._places:
            self.point_at(self._places[-1].entry)

    def on_blur(self) -> None:
        if self.screen.focused is not self:  # A dialog, or another window, keeps the cursor.
            self.cursor = None
            self.redraw()

    def action_step(self, step: int) -> None:
        if self.cursor is not None:
            self.point_at(self._shown_from(max(0, self.cursor + step), step))

    def _shown_from(self, index: int, step: int) -> int:
        while index + step >= 0 and self.pages.is_hidden(index):
            index += step
        return index

    def action_jump(self, to_end: bool) -> None:
        self.point_at(len(self.pages.conversation.messages) if to_end else 0)
        self.viewport.go_to(ScrollPosition(sys.maxsize if to_end else OPENING, 0))
        self.redraw()

    def action_fold(self) -> None:
        if self.cursor is not None:
            self.pages.toggle(self.cursor)
            self.point_at(self.cursor)

    def action_source(self) -> None:
        if self.cursor is not None and self.pages.conversation.messages:
            self.pages.toggle_source(self.cursor)
            self.point_at(self.cursor)

    def action_ask(self, what: str, amount: int = 0) -> None:
        self.post_message(self.Asked(what, self.cursor or 0, amount))

    def on_mouse_scroll_up(self) -> None:
        self.move(-_WHEEL_LINES)

    def on_mouse_scroll_down(self) -> None:
        self.move(_WHEEL_LINES)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.button == 1 and self._places:
            self._pressed = self._point(event)
            self._selection = None
            self._match = None
            self.capture_mouse()
            self.redraw()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._pressed:
            if not 0 < event.y < self.size.height:
                self.move(1 if event.y > 0 else -1)
            self._selection = Selection(self._pressed, self._point(event))
            self.redraw()

    def on_mouse_up(self, event: events.MouseUp) -> None:
        pressed = self._pressed
        self._pressed = None
        self.release_mouse()
        if self._selection and self._selection.anchor != self._selection.head:
            lines = self.viewport.walk(min(self._selection).place)
            if text := self._selection.text(lines):
                self.post_message(self.Selected(text))
        elif pressed and 0 <= event.y < len(self._places):
            self._selection = None
            self._click(self._point(event), self._rows[event.y].line)

    def _point(self, event: events.MouseEvent) -> Point:
        y = max(0, min(event.y, len(self._places) - 1))
        return Point(self._places[y], max(0, event.x - self._left))

    def _click(self, point: Point, line: Line) -> None:
        match line.action:
            case ("fold", _):
                top = self.viewport.top()
                self.pages.toggle(point.place.entry)
                self.viewport.go_to(top)
            case ("branch", middle) if point.column > middle - 6:
                step = 1 if point.column > middle else -1
                self.post_message(self.Asked("branch", point.place.entry, step))
            case (what, amount) if what != "branch":
                self.post_message(self.Asked(what, point.place.entry, amount))
        self.redraw()
