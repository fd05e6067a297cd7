"""The command palette's entries."""

from functools import partial

from textual.command import DiscoveryHit, Hit, Hits, Provider

from chatui.tui.actions import ACTIONS, Action, key_label


class ActionProvider(Provider):
    async def discover(self) -> Hits:
        for action in ACTIONS:
            yield DiscoveryHit(_title(action), partial(self._run, action))

    async def search(self, query: str) -> Hits:
        matcher = self.matcher(query)
        for action in ACTIONS:
            if score := matcher.match(_title(action)):
                yield Hit(score, matcher.highlight(_title(action)), partial(self._run, action))

    async def _run(self, action: Action) -> None:
        await self.screen.run_action(f"perform('{action.name}')")


def _title(action: Action) -> str:
    keys = f"  ({key_label(action.keys[0])})" if action.keys else ""
    return f"/{action.name:<12}{action.help}{keys}"
