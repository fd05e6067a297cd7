"""A failure or a warning, which stays above the composer until the user moves on."""

from textual.widgets import Static

from chatui.errors import ChatuiError
from chatui.tui.text import plain, way_out


class NoticeBox(Static):
    DEFAULT_CSS = """
    NoticeBox {
        display: none;
        max-height: 8;
        margin: 0 1;
        padding: 0 1;
        background: $surface;
        border-left: outer $warning;
    }
    NoticeBox.failure { border-left: outer $error; }
    """
    _shown = _cause = ""

    @property
    def cause(self) -> str:
        """Of the failure that it is showing."""
        return self._cause if self.display and self.has_class("failure") else ""

    def fail(self, error: ChatuiError) -> None:
        hint = plain(f"\n{way_out(error)}", "$text-muted") if error.hint else plain("")
        self.update(plain(error.cause) + hint)
        self._cause = error.cause
        self.add_class("failure").display = True

    def warn(self, text: str) -> None:
        self.update(plain(text))
        self.remove_class("failure").display = True

    def show(self, text: str) -> None:
        """For a warning that lasts as long as its cause. It may be called for every frame."""
        if text != self._shown:
            self._shown = text
            if text:
                self.warn(text)
            else:
                self.dismiss()

    def dismiss(self) -> None:
        self.display = False

    def on_click(self) -> None:
        self.dismiss()
