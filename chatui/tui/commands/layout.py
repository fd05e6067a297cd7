"""What can be done to tabs and panes, and comparisons."""

from functools import partial

from chatui.conversation.conversation import Conversation
from chatui.errors import ChatuiError, UsageError
from chatui.tui.commands.context import Context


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


def compare(ui: Context) -> None:
    if comparison := ui.workspace.comparison:
        comparison.abandon()
    else:
        ui.workspace.compare()


def pick(ui: Context, side: str) -> None:
    if not (comparison := ui.workspace.comparison):
        raise ChatuiError("There is nothing to pick from.", "/compare starts a comparison.")
    sides = dict(zip("ABCD", comparison.panes, strict=False))
    if side and side.upper() not in sides:
        raise UsageError(f"/pick takes one of {', '.join(sides)}, not {side}.")
    comparison.pick(sides[side.upper()] if side else comparison.active)


def _step(ui: Context, step: int) -> None:
    workspace = ui.workspace
    if len(workspace.tabs) == 1:
        raise ChatuiError("There is only one tab.", "/tab opens another.")
    workspace.go_to_tab(workspace.tabs.index(workspace.tab) + step)


def _fresh(ui: Context) -> Conversation:
    """A new conversation, set up as the active one is."""
    conversation = ui.workspace.archive.new()
    conversation.setup = ui.conversation.setup
    return conversation
