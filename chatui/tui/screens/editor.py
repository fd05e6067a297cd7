"""A dialog that edits a text."""

from collections.abc import Callable
from dataclasses import dataclass

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.message import Message as Signal
from textual.widgets import Static

from chatui.errors import ChatuiError
from chatui.render.sanitise import sanitise
from chatui.tui.patches.text_area import NEW_LINE_KEYS, SafeTextArea
from chatui.tui.screens.dialog import Dialog, framed
from chatui.tui.text import failure, plain


class Editor(Dialog[str]):
    """Stays open until `accept` takes the text. The result is that text, or None."""

    DEFAULT_CSS = "Editor TextArea { height: auto; min-height: 6; max-height: 70vh; }"
    BINDINGS = [
        Binding("enter,ctrl+s", "accept", priority=True),
        Binding(",".join(NEW_LINE_KEYS), "new_line", priority=True),
        Binding("escape", "cancel", priority=True),
    ]

    @dataclass
    class Opened(Signal):
        editor: "Editor"

    def __init__(
        self,
        title: str,
        text: str,
        *,
        placeholder: str = "",
        verb: str = "saves",
        accept: Callable[[str], object] | None = None,
    ) -> None:
        super().__init__()
        self._heading, self._verb, self._original = title, verb, text
        self._accept = accept
        self._warned_about: str | None = None
        self._closed_by_user = False
        self._remark = Static()
        self._remark.display = False
        self._area = SafeTextArea(sanitise(text), placeholder=placeholder)

    def compose(self) -> ComposeResult:
        with framed(
            Vertical(), self._heading, f"Enter {self._verb} · Ctrl+J new line · Esc cancels"
        ):
            yield self._area
            yield self._remark

    def on_mount(self) -> None:
        self._area.move_cursor(self._area.document.end)
        self.post_message(self.Opened(self))

    def action_cancel(self) -> None:
        if self.edited is None or self.edited == self._warned_about:
            self._close(None)
        else:
            self._warned_about = self.edited
            self._remark.update(plain("Press Esc again to discard what you typed.", "$warning"))
            self._remark.display = True

    def action_new_line(self) -> None:
        self._area.type_in("\n")

    @property
    def edited(self) -> str | None:
        return None if self._area.text == sanitise(self._original) else self._area.text

    @property
    def unfinished(self) -> str:
        """What would be lost if the app ended now."""
        return "" if self._closed_by_user else self.edited or ""

    def action_accept(self) -> None:
        text = self._original if self.edited is None else self.edited
        try:
            if self._accept:
                self._accept(text)
        except ChatuiError as error:
            self._remark.update(failure(error))
            self._remark.display = True
        else:
            self._close(text)

    def _close(self, text: str | None) -> None:
        self._closed_by_user = True
        self.dismiss(text)
