"""What a conversation's methods have changed, with all that it takes to revert that."""

from typing import NamedTuple

from chatui.conversation.editable_tree import Removal
from chatui.conversation.record import Setup
from chatui.protocol.dialogue import Window


class Place(NamedTuple):
    """The branch that is shown, and how much of it the model sees."""

    leaf: str | None
    window: Window


class BranchChange(NamedTuple):
    """An edit, or a move to another branch."""

    before: Place
    after: Place


class Deletion(NamedTuple):
    removal: Removal
    before: Place
    after: Place


class PinChange(NamedTuple):
    message: str
    pinned: bool


class SetupChange(NamedTuple):
    before: Setup
    after: Setup


class SummaryAdded(NamedTuple):
    request: str
    before: Place


Change = BranchChange | Deletion | PinChange | SetupChange | SummaryAdded
