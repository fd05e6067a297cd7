"""What can be done to tabs and panes, and comparisons."""

from chatui.conversation.conversation import Conversation
from chatui.errors import ChatuiError, UsageError
from chatui.tui.widgets.workspace import Workspace


class LayoutCommands:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def do_new(self) -> None:
        self._workspace.open(self._fresh())

    def do_tab(self, number: str = "") -> None:
        workspace = self._workspace
        if not number:
            workspace.open_in_tab(self._fresh())
        elif number in [str(n + 1) for n in range(len(workspace.tabs))]:
            workspace.go_to_tab(int(number) - 1)
        else:
            raise UsageError(f"/tab takes a number from 1 to {len(workspace.tabs)}, not {number}.")

    def do_next(self) -> None:
        self._step(1)

    def do_previous(self) -> None:
        self._step(-1)

    def do_split(self) -> None:
        if comparison := self._workspace.comparison:
            self._workspace.add_side(comparison)
        else:
            self._workspace.open_beside(self._fresh())

    def do_pane(self, step: int = 1) -> None:
        tab = self._workspace.tab
        if len(tab.panes) == 1:
            raise ChatuiError("This tab has only one pane.", "/split adds another.")
        self._workspace.go_to(tab.panes[(tab.panes.index(tab.active) + step) % len(tab.panes)])

    def do_close(self) -> None:
        comparison = self._workspace.comparison
        if comparison and len(comparison.panes) == 2:
            comparison.abandon()
        else:
            self._workspace.close_pane(self._fresh)

    def do_compare(self) -> None:
        if comparison := self._workspace.comparison:
            comparison.abandon()
        else:
            self._workspace.compare()

    def do_pick(self, side: str = "") -> None:
        if not (comparison := self._workspace.comparison):
            raise ChatuiError("There is nothing to pick from.", "/compare starts a comparison.")
        sides = dict(zip("ABCD", comparison.panes, strict=False))
        if side and side.upper() not in sides:
            raise UsageError(f"/pick takes one of {', '.join(sides)}, not {side}.")
        comparison.pick(sides[side.upper()] if side else comparison.active)

    def _step(self, step: int) -> None:
        workspace = self._workspace
        if len(workspace.tabs) == 1:
            raise ChatuiError("There is only one tab.", "/tab opens another.")
        workspace.go_to_tab(workspace.tabs.index(workspace.tab) + step)

    def _fresh(self) -> Conversation:
        """A new conversation, set up as the active one is."""
        conversation = self._workspace.archive.new()
        conversation.setup = self._workspace.pane.chat.conversation.setup
        return conversation
