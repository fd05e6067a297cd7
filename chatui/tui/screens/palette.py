"""The command palette, and its entries."""

from functools import partial
from typing import TYPE_CHECKING, cast

from textual.app import ComposeResult
from textual.command import CommandList, CommandPalette, DiscoveryHit, Hit, Hits, Provider

from chatui.tui.actions import ACTIONS, Action
from chatui.tui.patches.listing import Listing
from chatui.tui.screens.dialog import Dialog

if TYPE_CHECKING:
    from chatui.tui.screens.chat import ChatScreen


class _List(CommandList, Listing):
    """Textual's list of commands, with the guards that our other lists have."""


class ActionPalette(CommandPalette, Dialog[None]):
    def __init__(self) -> None:
        super().__init__([ActionProvider])

    def compose(self) -> ComposeResult:
        for widget in super().compose():
            yield _List() if isinstance(widget, CommandList) else widget


class ActionProvider(Provider):
    async def discover(self) -> Hits:
        for action in ACTIONS:
            yield DiscoveryHit(self._title(action), partial(self._chat.perform, action.name))

    async def search(self, query: str) -> Hits:
        matcher = self.matcher(query)
        for action in ACTIONS:
            if score := matcher.match(title := self._title(action)):
                yield Hit(score, matcher.highlight(title), partial(self._chat.perform, action.name))

    @property
    def _chat(self) -> "ChatScreen":
        return cast("ChatScreen", self.app.screen_stack[0])

    def _title(self, action: Action) -> str:
        keymap = self._chat.preferences.keymap
        keys = f"  ({keymap.label(action.name)})" if keymap.keys(action.name) else ""
        return f"/{action.name:<12}{action.about(remote=self._chat.pane.chat.host.remote)}{keys}"
