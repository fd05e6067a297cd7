"""Several lines to type in."""

from textual import events
from textual.binding import Binding
from textual.geometry import Offset
from textual.widgets import TextArea

from chatui.files.text import unix_lines
from chatui.render.sanitise import sanitise

NEW_LINE_KEYS = ("ctrl+j", "shift+enter", "alt+enter")


class SafeTextArea(TextArea):
    """All that is pasted goes through `presentable_paste`."""

    BINDINGS = [Binding("shift+backspace", "delete_left")]

    def __init__(self, text: str = "", *, placeholder: str = "") -> None:
        super().__init__(text, placeholder=placeholder, highlight_cursor_line=False)
        self.cursor_blink = False  # A blink is a frame, and frames compete with decoding.

    def type_in(self, text: str) -> None:
        self.move_cursor(self.replace(text, *self.selection).end_location)

    def presentable_paste(self, text: str) -> str:
        return sanitise(text)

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
