"""Commands about the active pane's draft and its last reply."""

from functools import partial

from chatui.conversation.parts import from_text
from chatui.errors import ChatuiError, UsageError
from chatui.protocol.capabilities import Capability
from chatui.tui.commands import messages
from chatui.tui.commands.context import Context
from chatui.tui.typed import edited, spelled_out, unquoted


def stop(ui: Context) -> None:
    """Stops or puts away one thing, the nearest first."""
    pane, session, tab = ui.pane, ui.session, ui.workspace.comparison
    if pane.composer_area.completions.dismiss() and not (session.busy or session.loading):
        return
    if pane.transcript.has_focus and not session.busy:
        pane.composer.focus()
    elif ui.workspace.tab.responder.stop():
        return
    elif pane.notice.display or not tab:
        pane.notice.dismiss()
    else:
        tab.abandon()


def regenerate(ui: Context) -> None:
    if tab := ui.workspace.comparison:
        tab.comparison.regenerate()
    else:
        ui.session.start(ui.session.regenerate)


def answer_now(ui: Context) -> None:
    """In a comparison, it is for every side."""
    panes = ui.workspace.tab.panes if ui.workspace.comparison else [ui.pane]
    for session in (
        thinking := [p.session for p in panes if p.session.reply and not p.session.reply.text]
    ):
        session.start_change(session.answer_now)
    if not thinking:
        if ui.workspace.tab.responder is not ui.session or ui.session.busy:
            raise ChatuiError("The model isn't thinking.")
        ui.session.start(ui.session.answer_from_thinking)


def go_on(ui: Context) -> None:
    path = ui.conversation.messages
    if path and path[-1].role == "assistant" and not path[-1].calls:
        ui.session.model.require(Capability.CONTINUE, "/continue")
    ui.session.start(ui.session.continue_reply)


def begin(ui: Context, words: str) -> None:
    from chatui.tui.screens.editor import Editor

    if words:
        turn = partial(ui.session.begin_reply_with, words)
        ui.session.start(turn, unsent=from_text(f"/begin {words}"))
        return
    ui.session.require_idle()
    editor = Editor("Begin the reply with", "", placeholder="Its first words", verb="goes on")
    ui.app.push_screen(editor, lambda words: begin(ui, words) if words else None)


def inspect_last(ui: Context) -> None:
    messages.inspect(ui, messages.last(ui, "assistant"))


def pin_last(ui: Context) -> None:
    messages.pin(ui, messages.last(ui, "user"))


def copy_last(ui: Context) -> None:
    messages.copy(ui, messages.last(ui, "assistant"))


def copy_code(ui: Context, number: str) -> None:
    if number and not (number.isdecimal() and len(number) < 6):
        raise UsageError(f"/code takes a block's number, not {number}.")
    messages.code(ui, messages.last(ui, "assistant"), int(number or 0))


def show_context(ui: Context) -> None:
    from chatui.tui.screens.context import ContextView

    ui.app.push_screen(ContextView(ui.session, ui.pane.composer.draft))


def attach(ui: Context, path: str) -> None:
    ui.pane.composer.mention(unquoted(path))


def open_editor(ui: Context) -> None:
    from chatui.tui.external_editor import edit_externally

    draft = ui.pane.composer.draft
    ui.pane.composer.rewrite(edited(draft, edit_externally(ui.app, spelled_out(draft))))


def toggle_thoughts(ui: Context) -> None:
    pages = ui.pane.transcript.pages
    pages.show_thinking(not pages.thinking_shown)
    ui.pane.flash("Thinking is shown" if pages.thinking_shown else "Thinking is folded")


def browse(ui: Context) -> None:
    if not ui.conversation.messages:
        raise ChatuiError("There are no messages yet.")
    (ui.pane.composer if ui.pane.transcript.has_focus else ui.pane.transcript).focus()
