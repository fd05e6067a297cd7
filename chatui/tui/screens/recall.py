"""The passages that a message recalled, and the folders that a conversation recalls from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.widgets import OptionList, Static

from chatui.conversation.parts import Recalled
from chatui.phrases import short_path
from chatui.recall.knowledge import Folder
from chatui.render.sanitise import one_line
from chatui.tui.patches.listing import Listing
from chatui.tui.screens.dialog import Dialog, framed
from chatui.tui.text import hints, plain, remark

Act = Literal["source", "pin", "without", "without any"]
Choice = tuple[Act, Recalled]

_KEYS = (("Enter", "source"), ("p", "pin"), ("r", "again without it"), ("n", "with none"))
_MOST_LISTED = 2000
_CSS = """
OptionList { max-height: 8; text-wrap: nowrap; text-overflow: ellipsis; }
VerticalScroll { height: auto; max-height: 45vh; margin: 1 0; padding: 0 1; }
"""


class RecalledView(Dialog[Choice]):
    DEFAULT_CSS = _CSS
    BINDINGS = [
        Binding("escape,q,ctrl+c", "dismiss"),
        Binding("p", "choose('pin')"),
        Binding("r", "choose('without')"),
        Binding("n", "choose('without any')"),
    ]

    def __init__(self, passages: Sequence[Recalled]) -> None:
        super().__init__()
        self._passages = passages
        self._text = Static()
        self._list = Listing(
            *(plain(f"{one_line(p.source)}  ") + remark(one_line(p.text[:200])) for p in passages)
        )

    def compose(self) -> ComposeResult:
        with framed(Vertical(), "Recalled for this message", "Esc closes"):
            yield self._list
            yield VerticalScroll(self._text)
            yield Static(hints(*_KEYS))

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        self._text.update(plain(self._passages[event.option_index].text))

    def on_option_list_option_selected(self) -> None:
        self.action_choose("source")

    def action_choose(self, what: Act) -> None:
        self.dismiss((what, self._passages[self._list.highlighted or 0]))


class KnowledgeView(Dialog[tuple[str, ...]]):
    """The result is the paths that are left, if one was removed."""

    DEFAULT_CSS = _CSS
    BINDINGS = [Binding("escape,q,ctrl+c", "dismiss"), Binding("delete,ctrl+x", "remove")]

    def __init__(self, folders: Sequence[Folder]) -> None:
        super().__init__()
        self._folders = folders
        self._about = Static()
        self._list = Listing(
            *(plain(one_line(short_path(Path(folder.root)))) for folder in folders)
        )

    def compose(self) -> ComposeResult:
        with framed(
            Vertical(), "This chat recalls from", "Delete removes · Tab scrolls · Esc closes"
        ):
            yield self._list
            yield VerticalScroll(self._about)

    def on_mount(self) -> None:
        self.set_interval(0.5, self.on_option_list_option_highlighted)

    def on_option_list_option_highlighted(self) -> None:
        folder = self._folders[self._list.highlighted or 0]
        state = f"Files indexed: {folder.files:,}. Skipped: {len(folder.skipped):,}."
        if folder.total:
            state = f"Indexing: {folder.done:,} of {folder.total:,} files."
        skipped = "".join(f"\n{one_line(why)}" for why in folder.skipped[:_MOST_LISTED])
        self._about.update(plain(str(folder.error or state)) + remark(skipped))

    def action_remove(self) -> None:
        gone = self._folders[self._list.highlighted or 0]
        self.dismiss(tuple(folder.root for folder in self._folders if folder is not gone))
