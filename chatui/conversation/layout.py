"""Which conversations are open, in which tabs and panes."""

from msgspec import Struct

from chatui.conversation.record import Setup

MOST_PANES = 4


class Seat(Struct, frozen=True):
    """A conversation with nothing in it isn't stored, so its name and set-up are kept here."""

    conversation: str
    name: str = ""
    setup: Setup | None = None


class TabLayout(Struct, frozen=True):
    seats: tuple[Seat, ...]
    active: int = 0


class Layout(Struct, frozen=True):
    tabs: tuple[TabLayout, ...] = ()
    active: int = 0

    @property
    def seats(self) -> list[Seat]:
        return [seat for tab in self.tabs for seat in tab.seats]
