"""A line to type in."""

from textual import events
from textual.widgets import Input

from chatui.files.text import unix_lines
from chatui.render import graphemes
from chatui.render.sanitise import sanitise

_LONGEST_PASTE = 20_000


class Field(Input):
    DEFAULT_CSS = """
    Field, Field:focus {
        height: 1;
        padding: 0 1;
        border: none;
        background: $surface;
        background-tint: transparent;
        & > .input--placeholder { color: $text-muted; }
    }
    """

    def on_mount(self) -> None:
        self.cursor_blink = False

    def on_paste(self, event: events.Paste) -> None:
        event.text = sanitise(unix_lines(event.text[:_LONGEST_PASTE]))

    def action_delete_left(self) -> None:
        if (at := self.cursor_position) and self.selection.is_empty:
            self.delete(graphemes.backspace(self.value, at), at)
        else:
            super().action_delete_left()
