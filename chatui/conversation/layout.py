"""Which conversations are open, in which tabs and panes."""

from msgspec import Struct

from chatui.conversation.record import Setup

MOST_PANES = 4


class PaneState(Struct, frozen=True):
    """A conversation with nothing in it isn't stored, so its name and set-up are kept here."""

    conversation: str
    name: str = ""
    setup: Setup | None = None
    model: str = ""


class TabLayout(Struct, frozen=True, rename={"panes": "seats"}):
    panes: tuple[PaneState, ...]
    active: int = 0


class WorkspaceLayout(Struct, frozen=True):
    tabs: tuple[TabLayout, ...] = ()
    active: int = 0

    @property
    def panes(self) -> list[PaneState]:
        return [state for tab in self.tabs for state in tab.panes]
