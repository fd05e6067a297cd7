"""A dialog that asks for one value."""

from collections.abc import Callable
from typing import Generic, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.widgets import Static

from chatui.errors import ChatuiError
from chatui.render.sanitise import one_line
from chatui.tui.screens.dialog import Dialog, framed
from chatui.tui.text import plain
from chatui.tui.widgets.field import Field

T = TypeVar("T")


class Question(Dialog[tuple[T]], Generic[T]):
    """Stays open until `parse` takes the answer. The result holds the value, or is None."""

    BINDINGS = [Binding("escape,ctrl+c", "dismiss", priority=True)]

    def __init__(
        self, title: str, start: str, parse: Callable[[str], T], *, hint: str, select: bool = False
    ) -> None:
        super().__init__()
        self._heading = title
        self._parse = parse
        self._field = Field(one_line(start), select_on_focus=select)
        self._remark = Static(plain(hint, "$text-muted"))

    def compose(self) -> ComposeResult:
        with framed(Vertical(), one_line(self._heading), "Enter sets · Esc cancels"):
            yield self._field
            yield self._remark

    def on_mount(self) -> None:
        self.set_focus(self._field)

    def on_input_submitted(self) -> None:
        try:
            self.dismiss((self._parse(self._field.value),))
        except ChatuiError as error:
            self._remark.update(plain(str(error), "$error"))
