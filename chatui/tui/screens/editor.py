"""A dialog that edits a text."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.message import Message as Signal
from textual.widgets import Static

from chatui.commands.external_editor import edit_externally
from chatui.errors import ChatuiError
from chatui.render.sanitise import with_stand_ins, without_stand_ins
from chatui.tui.patches.text_area import NEW_LINE_KEYS, SafeTextArea
from chatui.tui.screens.dialog import Dialog, framed
from chatui.tui.suspending import suspended
from chatui.tui.text import failure, hints, plain


class Editor(Dialog[str]):
    """Stays open until `accept` takes the text. The result is that text, or None."""

    DEFAULT_CSS = "Editor TextArea { height: auto; min-height: 6; max-height: 70vh; }"
    BINDINGS = [
        Binding("enter,ctrl+s", "accept", priority=True),
        Binding(",".join(NEW_LINE_KEYS), "new_line", priority=True),
        Binding("escape", "cancel", priority=True),
        Binding("ctrl+o", "other", priority=True),
        Binding("ctrl+g", "externally", priority=True),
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
        other: str = "",
    ) -> None:
        """`other` says what a second way to accept the text does, if there is one."""
        super().__init__()
        self._other = other
        self.took_other = False
        self._heading = title
        self._verb = verb
        self._original = text
        self._accept = accept
        self._warned_about: str | None = None
        self._closed_by_user = False
        self._remark = Static(hints(("Ctrl+O", other)))
        self._remark.display = bool(other)
        self._area = SafeTextArea(with_stand_ins(text), placeholder=placeholder)

    def compose(self) -> ComposeResult:
        with framed(
            Vertical(),
            self._heading,
            f"Enter {self._verb} · Ctrl+J new line · Ctrl+G $EDITOR · Esc cancels",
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

    def action_externally(self) -> None:
        try:
            text = with_stand_ins(edit_externally(partial(suspended, self.app), self._text))
        except ChatuiError as error:
            self._fail(error)
        else:
            self._area.move_cursor(
                self._area.replace(text, (0, 0), self._area.document.end).end_location
            )

    def action_other(self) -> None:
        if self._other:
            self.action_accept(other=True)

    def _fail(self, error: ChatuiError) -> None:
        self._remark.update(failure(error))
        self._remark.display = True

    def action_new_line(self) -> None:
        self._area.type_in("\n")

    @property
    def _text(self) -> str:
        return without_stand_ins(self._area.text)

    @property
    def edited(self) -> str | None:
        return None if self._text == self._original else self._text

    @property
    def unfinished(self) -> str:
        """What would be lost if the app ended now."""
        return "" if self._closed_by_user else self.edited or ""

    def action_accept(self, *, other: bool = False) -> None:
        self.took_other = other
        text = self._original if self.edited is None else self.edited
        try:
            if self._accept:
                self._accept(text)
        except ChatuiError as error:
            self._fail(error)
        else:
            self._close(text)

    def _close(self, text: str | None) -> None:
        self._closed_by_user = True
        self.dismiss(text)
