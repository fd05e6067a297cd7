"""What can be done to tabs and panes, and comparisons."""

from collections.abc import Callable
from functools import partial

from chatui.conversation.conversation import Conversation
from chatui.errors import ChatuiError, UsageError
from chatui.tui.commands.context import Context, Undo


def new(ui: Context) -> None:
    ui.workspace.open(_fresh(ui))


def tab(ui: Context, number: str) -> None:
    workspace = ui.workspace
    if not number:
        workspace.open_in_tab(_fresh(ui))
    elif number in [str(n + 1) for n in range(len(workspace.tabs))]:
        workspace.go_to_tab(int(number) - 1)
    else:
        raise UsageError(f"/tab takes a number from 1 to {len(workspace.tabs)}, not {number}.")


def next_tab(ui: Context) -> None:
    _step(ui, 1)


def previous_tab(ui: Context) -> None:
    _step(ui, -1)


def split(ui: Context) -> None:
    if comparison := ui.workspace.comparison:
        ui.workspace.add_side(comparison)
    else:
        ui.workspace.open_beside(_fresh(ui))


def next_pane(ui: Context, step: int = 1) -> None:
    panes = ui.workspace.tab.panes
    if len(panes) == 1:
        raise ChatuiError("This tab has only one pane.", "/split adds another.")
    ui.workspace.go_to(panes[(panes.index(ui.pane) + step) % len(panes)])


def close(ui: Context) -> None:
    comparison = ui.workspace.comparison
    if comparison and len(comparison.panes) == 2:
        comparison.abandon()
    else:
        ui.workspace.close_pane(partial(_fresh, ui))


def compare(ui: Context, how: str) -> None:
    workspace = ui.workspace
    if how not in ("", "blind"):
        raise UsageError(f"/compare takes blind or nothing, not {how}.")
    if how and not (workspace.comparison or ui.pane.rivals):
        raise ChatuiError("There is nothing to hide yet.", "/compare, and set the sides up first.")
    if how:
        (tab := workspace.comparison or workspace.compare()).hide_sides()
        workspace.go_to(tab.active)
    elif workspace.comparison:
        workspace.comparison.abandon()
    else:
        workspace.compare()


def pick(ui: Context, side: str) -> None:
    if not (tab := ui.workspace.comparison):
        raise ChatuiError("There is nothing to pick from.", "/compare starts a comparison.")
    sides = dict(zip("ABCD", tab.panes, strict=False))
    if side.lower() not in ("", "tie") and side.upper() not in sides:
        raise UsageError(f"/pick takes one of {', '.join(sides)} or tie, not {side}.")
    home, conversation = tab.home, tab.home.session.conversation

    def picked(unpick: Callable[[], None]) -> None:
        leaf = conversation.messages[-1]

        def holds() -> bool:
            is_open = home in ui.workspace.panes and home.session.conversation is conversation
            return is_open and conversation.messages[-1:] == [leaf]

        def reopen() -> None:
            ui.workspace.go_to(home)
            ui.require_no_comparison()
            unpick()
            ui.workspace.compare(tab)

        ui.undo.append(Undo(reopen, "The pick is taken back", holds))

    tab.pick(sides.get(side.upper()) if side else tab.active, picked)


def _step(ui: Context, step: int) -> None:
    workspace = ui.workspace
    if len(workspace.tabs) == 1:
        raise ChatuiError("There is only one tab.", "/tab opens another.")
    workspace.go_to_tab(workspace.tabs.index(workspace.tab) + step)


def _fresh(ui: Context) -> Conversation:
    """A new conversation, set up as the active one is."""
    conversation = ui.workspace.store.new()
    conversation.setup = ui.conversation.setup
    return conversation
