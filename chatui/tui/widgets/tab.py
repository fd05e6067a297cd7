"""One to four panes, shown together."""

import math

from textual.app import ComposeResult
from textual.widget import AwaitMount

from chatui.chat.chat import Chat
from chatui.chat.comparison import Comparison
from chatui.conversation.layout import MOST_PANES, TabLayout
from chatui.errors import ChatuiError
from chatui.render.adapters import shortened
from chatui.tui.widgets.containers import BlankContainer
from chatui.tui.widgets.pane import Pane
from chatui.tui.widgets.tab_bar import TabLabel

_COMFORTABLE = 48
_NARROWEST = 32
_LOWEST = 10


class Tab(BlankContainer):
    """It is mounted when it is first shown, so that many tabs start as fast as one."""

    DEFAULT_CSS = """
    Tab { height: 1fr; }
    Tab > .grid { layout: grid; grid-rows: 1fr; grid-columns: 1fr; height: 1fr; }
    """

    def __init__(self, panes: list[Pane], active: int = 0) -> None:
        super().__init__()
        self.panes = panes
        self.active = panes[max(0, min(active, len(panes) - 1))]
        self._grid = BlankContainer(classes="grid")

    def compose(self) -> ComposeResult:
        with self._grid:
            yield from self.panes

    @property
    def open_panes(self) -> list[Pane]:
        """The panes whose conversations are open here."""
        return self.panes

    @property
    def in_use(self) -> Pane:
        """The one of those that the user is working in."""
        return self.active

    @property
    def responder(self) -> Chat | Comparison:
        """What a draft is submitted to, and what Esc stops."""
        return self.active.chat

    @property
    def busy(self) -> bool:
        return any(pane.chat.busy for pane in self.panes)

    @property
    def title(self) -> str:
        return self.active.title

    @property
    def label(self) -> TabLabel:
        news = next((pane.news for pane in self.panes if pane.news), "")
        asks = any(pane.chat.tools.asking for pane in self.panes)
        return TabLabel(self.title, "asks" if asks else "busy" if self.busy else news)

    @property
    def layout_now(self) -> TabLayout:
        return TabLayout(tuple(pane.state for pane in self.panes), self.panes.index(self.active))

    def require_room(self) -> None:
        if len(self.panes) == MOST_PANES:
            raise ChatuiError(f"{MOST_PANES} panes are the most that a tab holds.")

    def add(self, pane: Pane) -> AwaitMount:
        self.panes.append(pane)
        self.active = pane
        return self._grid.mount(pane)

    def drop(self, pane: Pane) -> None:
        at = self.panes.index(pane)
        del self.panes[at]
        self.active = self.panes[min(at, len(self.panes) - 1)]
        pane.chat.close()
        pane.display = False
        pane.remove()

    def on_resize(self) -> None:
        self.place_panes()

    def place_panes(self) -> None:
        """Where there is no room for all of them, the active one shows alone."""
        count = len(self.panes)
        (width, height) = self.size
        columns = count if width >= count * _COMFORTABLE else 2 if width >= 2 * _NARROWEST else 1
        columns = min(columns, count)
        cramped = 0 < height < _LOWEST * math.ceil(count / columns)
        self._grid.styles.grid_size_columns = 1 if cramped else columns
        for number, pane in enumerate(self.panes, 1):
            pane.display = pane is self.active or not cramped
            pane.styles.column_span = 1 + (
                -count % columns if number == count and not cramped else 0
            )
            pane.share_tab(split=count > 1, active=pane is self.active)
        self.name_panes()

    def name_panes(self) -> None:
        for pane in self.panes:
            pane.frame(
                pane.title, " · ".join(filter(None, (self.model_label(pane), pane.adapters_label)))
            )

    def model_label(self, pane: Pane) -> str:
        """Nothing while all the panes have one model."""
        model = pane.chat.models.chosen
        differs = any(other.chat.models.chosen is not model for other in self.panes)
        return shortened(model.name, 32) if model and differs else ""
