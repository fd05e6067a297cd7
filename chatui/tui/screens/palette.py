"""The command palette."""

from collections.abc import Callable
from functools import partial

from textual.app import ComposeResult
from textual.command import CommandList, CommandPalette, DiscoveryHit, Hit, Hits, Provider

from chatui.commands.command import Command
from chatui.models.pool import ModelChoice
from chatui.tui.keymap import Keymap
from chatui.tui.patches.listing import Listing
from chatui.tui.screens.dialog import Dialog


class _List(CommandList, Listing):
    """Textual's list of commands, with the guards that our other lists have."""


def _name_rank(query: str, command: Command) -> int:
    typed = query.strip().lower().removeprefix("/")
    names = (command.name, *command.aliases)
    return max((typed == name) + name.startswith(typed) + (typed in name) for name in names)


class ActionPalette(CommandPalette, Dialog[None]):
    def __init__(self, keymap: Keymap, models: ModelChoice, perform: Callable[[str], None]) -> None:
        entries = {}
        for name, action in keymap.actions.items():
            key = f"  ({keymap.label(name)})" if keymap.keys(name) else ""
            entries[f"/{name:<12}{action.about(models)}{key}"] = action

        class Entries(Provider):
            async def discover(self) -> Hits:
                for title, action in entries.items():
                    yield DiscoveryHit(title, partial(perform, action.name))

            async def search(self, query: str) -> Hits:
                matcher = self.matcher(query)
                for title, action in entries.items():
                    score = matcher.match(title)
                    # Any match of a name outranks every match of a description.
                    if score := _name_rank(query, action) + score / (1 + score):
                        yield Hit(score, matcher.highlight(title), partial(perform, action.name))

        super().__init__([Entries])

    def compose(self) -> ComposeResult:
        for widget in super().compose():
            yield _List() if isinstance(widget, CommandList) else widget
