"""The list of themes. The whole app takes on the one under the cursor."""

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.timer import Timer
from textual.widgets import OptionList, Static

from chatui.library.registry import user_folder
from chatui.phrases import short_path
from chatui.render.markdown.layout import MarkdownLayout
from chatui.render.markdown.stream import TextStream
from chatui.tui.patches.listing import Listing
from chatui.tui.preferences import Preferences
from chatui.tui.screens.dialog import Dialog, framed
from chatui.tui.text import failure, name_cell, plain

_SETTLE_S = 0.08  # Restyling takes far longer than a held key takes to repeat.
_SAMPLE = """\
# A heading
- **Bold**, *italic* and `code`
> A quotation
```python
def greet(name):  # A comment
    return f"Hello, {name}" * 2
```"""


class ThemePicker(Dialog[str]):
    """The result is the chosen name, or None. The caller ends the preview."""

    DEFAULT_CSS = """
    ThemePicker Horizontal { height: 9; }
    ThemePicker OptionList { width: 20; height: 100%; max-height: 100%; margin-right: 2; }
    ThemePicker #sample { width: 1fr; text-wrap: nowrap; }
    ThemePicker #about { min-height: 2; margin-top: 1; }
    """
    BINDINGS = [Binding("escape,ctrl+c", "dismiss")]

    def __init__(self, preferences: Preferences) -> None:
        super().__init__()
        self._preferences = preferences
        self._pause: Timer | None = None
        self._names = list(preferences.themes.paths)
        bad = preferences.themes.bad
        self._list = Listing(*(name_cell(name, is_bad=name in bad) for name in self._names))
        self._sample = Static(id="sample")
        self._about = Static(id="about")

    def compose(self) -> ComposeResult:
        with framed(Vertical(), "Themes", "↑ ↓ preview · Enter keeps · Esc goes back"):
            yield Horizontal(self._list, self._sample)
            yield self._about

    def on_mount(self) -> None:
        current = self._preferences.appearance.theme
        self._list.highlighted = self._names.index(current) if current in self._names else 0

    def on_option_list_option_highlighted(self) -> None:
        if self._pause:
            self._pause.stop()
        self._pause = self.set_timer(_SETTLE_S, self._preview)

    def _preview(self) -> None:
        if not self.is_active:
            return
        preferences = self._preferences
        name = self._names[self._list.highlighted or 0]
        if error := preferences.themes.bad.get(name):
            self._about.update(failure(error))
            return
        preferences.refresh(preview=name)
        folder = f"Your own go in {short_path(user_folder('themes'))}"
        self._about.update(
            plain(f"{preferences.theme.description}\n") + plain(folder, "$text-muted")
        )
        sample = TextStream(MarkdownLayout(44, preferences.palette))
        sample.feed(_SAMPLE)
        rows = []
        for line in sample.lines():
            row = Text.assemble(*((s.text, s.style or "") for s in line.segments))
            rows.append(row + Text(" " * (44 - row.cell_len), line.fill or ""))
        self._sample.update(Text("\n").join(rows))

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        if (name := self._names[event.option_index]) not in self._preferences.themes.bad:
            self.dismiss(name)
