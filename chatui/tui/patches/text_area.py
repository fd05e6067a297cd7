"""Several lines to type in."""

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.geometry import Offset
from textual.widgets import TextArea
from textual.widgets.text_area import Location, Selection

from chatui.files.text import unix_lines
from chatui.render import graphemes
from chatui.render.sanitise import shown_for_stand_ins, with_stand_ins

NEW_LINE_KEYS = ("ctrl+j", "shift+enter", "alt+enter")


class _Line(Text):
    def stylize(self, style: str | Style, start: int = 0, end: int | None = None) -> None:
        """The cursor covers a whole character. Styling a part of one would pull it apart."""
        super().stylize(style, start, end and graphemes.around(self.plain, end - 1)[1])


class SafeTextArea(TextArea):
    """All that is pasted goes through `presentable_paste`."""

    BINDINGS = [
        Binding("shift+backspace", "delete_left"),
        Binding("ctrl+underscore,ctrl+slash,ctrl+shift+minus", "undo"),
    ]

    def __init__(self, text: str = "", *, placeholder: str = "") -> None:
        super().__init__(text, placeholder=placeholder, highlight_cursor_line=False)
        self.cursor_blink = False  # A blink is a frame, and frames compete with decoding.

    def type_in(self, text: str) -> None:
        self.move_cursor(self.replace(text, *self.selection).end_location)

    def presentable_paste(self, text: str) -> str:
        return with_stand_ins(text)

    def get_cursor_left_location(self) -> Location:
        row, column = self.cursor_location
        if column:
            return row, graphemes.around(self.document.get_line(row), column - 1)[0]
        return super().get_cursor_left_location()

    def get_cursor_right_location(self) -> Location:
        return self._past_character(super().get_cursor_right_location())

    def validate_selection(self, selection: Selection) -> Selection:
        """However the cursor got there, it never rests inside a character."""
        return Selection(*map(self._past_character, selection))

    def _past_character(self, location: Location) -> Location:
        row, column = self.clamp_visitable(location)
        return row, column and graphemes.around(self.document.get_line(row), column - 1)[1]

    def action_delete_left(self) -> None:
        row, column = self.cursor_location
        if column and self.selection.is_empty:
            start = graphemes.backspace(self.document.get_line(row), column)
            self._delete_via_keyboard((row, column), (row, start))
        else:
            super().action_delete_left()

    def get_line(self, line_index: int) -> Text:
        return _Line(shown_for_stand_ins(self.document.get_line(line_index)), end="", no_wrap=True)

    def scroll_cursor_visible(self, center: bool = False, animate: bool = False) -> Offset:
        """Undoing can hide the scroll bar, and so call this, while the cursor is past the end."""
        if self.cursor_location > self.document.end:
            return Offset()
        return super().scroll_cursor_visible(center, animate)

    def action_paste(self) -> None:
        self.type_in(self.presentable_paste(self.app.clipboard))

    def on_paste(self, event: events.Paste) -> None:
        event.prevent_default()
        event.stop()
        self.type_in(self.presentable_paste(unix_lines(event.text)))
