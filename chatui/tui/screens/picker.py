"""A dialog that picks one of a few things."""

from collections.abc import Mapping

from rich.cells import cell_len, set_cell_size
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.widgets import OptionList

from chatui.render.sanitise import one_line
from chatui.tui.patches.listing import Listing
from chatui.tui.screens.dialog import Dialog, framed
from chatui.tui.text import plain, remark


class Picker(Dialog[str]):
    """`choices` has a line about each name. The result is the name, or None."""

    DEFAULT_CSS = (
        "Picker OptionList { max-height: 75vh; text-wrap: nowrap; text-overflow: ellipsis; }"
    )
    BINDINGS = [Binding("escape,ctrl+c", "dismiss")]

    def __init__(self, title: str, choices: Mapping[str, str], *, start: str = "") -> None:
        super().__init__()
        self._heading = title
        self._choices = choices
        self._start = start

    def compose(self) -> ComposeResult:
        column = max(cell_len(one_line(name)) for name in self._choices) + 2
        with framed(Vertical(), self._heading, "Enter chooses · Esc closes"):
            yield Listing(
                *(
                    plain(set_cell_size(one_line(name), column)) + remark(about)
                    for name, about in self._choices.items()
                )
            )

    def on_mount(self) -> None:
        if self._start in self._choices:
            self.query_one(Listing).highlighted = list(self._choices).index(self._start)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(list(self._choices)[event.option_index])
