"""What all dialogs share."""

from typing import TypeVar

from textual.await_complete import AwaitComplete
from textual.screen import ModalScreen
from textual.widget import Widget

from chatui.tui.text import plain

T = TypeVar("T")
W = TypeVar("W", bound=Widget)


class Dialog(ModalScreen[T]):
    def dismiss(self, result: T | None = None) -> AwaitComplete:
        """Textual closes whatever is on top, so a second click would close the chat under it."""
        return super().dismiss(result) if self.is_active else AwaitComplete()


def framed(box: W, title: str, keys: str = "") -> W:
    """Gives a dialog's container its border, with the keys in the lower one."""
    box.add_class("dialog")
    box.border_title = plain(title)
    box.border_subtitle = keys or None
    return box
