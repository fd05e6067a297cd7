"""What can be done to tabs and panes, to comparisons, and from the list of chats."""

from functools import partial

from chatui.commands.conversations import fresh, show_hit, tell_of_deletion
from chatui.conversation.conversation import Conversation
from chatui.conversation.database.search import SearchHit
from chatui.errors import ChatuiError, UsageError
from chatui.render.sanitise import one_line
from chatui.tui.commands.front import ScreenFront
from chatui.tui.suspending import stop_job


def stop(ui: ScreenFront) -> None:
    """Stops or puts away one thing, the nearest first."""
    pane = ui.pane
    chat = ui.chat
    tab = ui.workspace.comparison
    if pane.composer_area.completions.dismiss() and not (chat.busy or chat.loading):
        return
    if pane.transcript.has_focus and not chat.busy:
        pane.composer.focus()
    elif ui.workspace.tab.responder.stop():
        return
    elif pane.notice.display or not tab:
        pane.notice.dismiss()
    else:
        tab.abandon()


def regenerate(ui: ScreenFront) -> None:
    if not ui.workspace.comparison:
        ui.chat.require_idle()
    ui.workspace.tab.responder.regenerate()


def answer_now(ui: ScreenFront) -> None:
    """In a comparison, it is for every side that is thinking."""
    if not (tab := ui.workspace.comparison):
        ui.chat.answer_now()
        return
    if not (thinking := [s for s in tab.comparison.sides if s.writing and not s.writing.text]):
        raise ChatuiError("The model isn't thinking.")
    for side in thinking:
        side.answer_now()


def toggle_thoughts(ui: ScreenFront) -> None:
    pages = ui.pane.transcript.pages
    pages.show_thinking(not pages.thinking_shown)
    ui.pane.flash("Thinking is shown" if pages.thinking_shown else "Thinking is folded")


def browse(ui: ScreenFront) -> None:
    if not ui.conversation.messages:
        raise ChatuiError("There are no messages yet.")
    (ui.composer if ui.pane.transcript.has_focus else ui.pane.transcript).focus()


def suspend(ui: ScreenFront) -> None:
    for pane in ui.workspace.panes:
        pane.save()
    stop_job(ui.app)


def show_chats(ui: ScreenFront) -> None:
    """Asking for them again, from within them, puts the sidebar away."""
    if ui.sidebar.list.has_focus:
        ui.sidebar.wanted = False
        ui.workspace.screen.set_focus(ui.composer)
    else:
        ui.sidebar.open(ui.sidebar.list, "", ui.conversation.id)


def search(ui: ScreenFront, text: str) -> None:
    ui.sidebar.open(ui.sidebar.field, one_line(text) or ui.sidebar.field.value, ui.conversation.id)


def open_hit(ui: ScreenFront, hit: SearchHit, query: str, *, where: str = "open") -> None:
    workspace = ui.workspace
    conversation = ui.chat.app.get_conversation(hit.conversation)
    ways = {"tab": workspace.open_in_tab, "split": workspace.open_beside}
    if where in ways and not (workspace.pane_of(conversation.id) or workspace.comparison):
        ways[where](conversation)
    else:
        workspace.open(conversation)
    pane = workspace.pane_of(conversation.id)
    if pane and (index := show_hit(pane.chat, hit)) is not None and pane is ui.pane:
        pane.transcript.show_match(index, query)


def delete(ui: ScreenFront, conversation: Conversation | None = None) -> None:
    """It may be open in any pane, or in none."""
    conversation = conversation or ui.conversation
    if pane := ui.workspace.pane_of(conversation.id):
        pane.save()
    ui.chat.app.delete(conversation, is_shown=conversation is ui.conversation)
    if pane:
        pane.open(ui.workspace.store.new())
    tell_of_deletion(ui.chat, conversation)


def tab(ui: ScreenFront, number: str) -> None:
    workspace = ui.workspace
    if not number:
        workspace.open_in_tab(fresh(ui.chat))
    elif number in [str(n + 1) for n in range(len(workspace.tabs))]:
        workspace.go_to_tab(int(number) - 1)
    else:
        raise UsageError(f"/tab takes a number from 1 to {len(workspace.tabs)}, not {number}.")


def next_tab(ui: ScreenFront) -> None:
    _step(ui, 1)


def previous_tab(ui: ScreenFront) -> None:
    _step(ui, -1)


def split(ui: ScreenFront) -> None:
    if comparison := ui.workspace.comparison:
        ui.workspace.add_side(comparison)
    else:
        ui.workspace.open_beside(fresh(ui.chat))


def next_pane(ui: ScreenFront, step: int = 1) -> None:
    panes = ui.workspace.tab.panes
    if len(panes) == 1:
        raise ChatuiError("This tab has only one pane.", "/split adds another.")
    ui.workspace.go_to(panes[(panes.index(ui.pane) + step) % len(panes)])


def close(ui: ScreenFront) -> None:
    comparison = ui.workspace.comparison
    if comparison and len(comparison.panes) == 2:
        comparison.abandon()
    else:
        ui.workspace.close_pane(partial(fresh, ui.chat))


def compare(ui: ScreenFront, how: str) -> None:
    workspace = ui.workspace
    if how not in ("", "blind"):
        raise UsageError(f"/compare takes blind or nothing, not {how}.")
    if how and not (workspace.comparison or ui.chat.rivals):
        raise ChatuiError(
            "A blind comparison needs its sides set up first.",
            "Run /compare, set up each side, and then /compare blind.",
        )
    if how:
        (tab := workspace.comparison or workspace.compare()).hide_sides()
        workspace.go_to(tab.active)
    elif workspace.comparison:
        workspace.comparison.abandon()
    else:
        workspace.compare()


def pick(ui: ScreenFront, side: str) -> None:
    if not (tab := ui.workspace.comparison):
        raise ChatuiError("There is nothing to pick from.", "/compare starts a comparison.")
    sides = dict(zip("ABCD", tab.panes, strict=False))
    if side.lower() not in ("", "tie") and side.upper() not in sides:
        raise UsageError(f"/pick takes one of {', '.join(sides)} or tie, not {side}.")
    tab.pick(sides.get(side.upper()) if side else tab.active)


def _step(ui: ScreenFront, step: int) -> None:
    workspace = ui.workspace
    if len(workspace.tabs) == 1:
        raise ChatuiError("There is only one tab.", "/tab opens another.")
    workspace.go_to_tab(workspace.tabs.index(workspace.tab) + step)
