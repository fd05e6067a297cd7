"""The command palette."""

from collections.abc import Callable
from functools import partial

from textual.app import ComposeResult
from textual.command import CommandList, CommandPalette, DiscoveryHit, Hit, Hits, Provider

from chatui.models.pool import ModelChoice
from chatui.tui.keymap import Keymap
from chatui.tui.patches.listing import Listing
from chatui.tui.screens.dialog import Dialog


class _List(CommandList, Listing):
    """Textual's list of commands, with the guards that our other lists have."""


class ActionPalette(CommandPalette, Dialog[None]):
    def __init__(self, keymap: Keymap, models: ModelChoice, perform: Callable[[str], None]) -> None:
        entries = {}
        for name, action in keymap.actions.items():
            key = f"  ({keymap.label(name)})" if keymap.keys(name) else ""
            entries[f"/{name:<12}{action.about(models)}{key}"] = partial(perform, name)

        class Entries(Provider):
            async def discover(self) -> Hits:
                for title, run in entries.items():
                    yield DiscoveryHit(title, run)

            async def search(self, query: str) -> Hits:
                matcher = self.matcher(query)
                for title, run in entries.items():
                    if score := matcher.match(title):
                        yield Hit(score, matcher.highlight(title), run)

        super().__init__([Entries])

    def compose(self) -> ComposeResult:
        for widget in super().compose():
            yield _List() if isinstance(widget, CommandList) else widget
