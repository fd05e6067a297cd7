"""What the actions do that concern the active pane's replies and draft."""

from functools import partial

from chatui.conversation.parts import from_text
from chatui.errors import ChatuiError, UsageError
from chatui.tui.commands.messages import MessageCommands
from chatui.tui.external_editor import edit_externally
from chatui.tui.screens.context import ContextView
from chatui.tui.screens.editor import Editor
from chatui.tui.typed import edited, spelled_out, unquoted
from chatui.tui.widgets.workspace import Workspace


class PaneCommands:
    def __init__(self, workspace: Workspace, messages: MessageCommands) -> None:
        self._comparison = workspace.comparison
        self._pane = workspace.pane
        self._messages = messages

    def do_stop(self) -> None:
        """Stops or puts away one thing, the nearest first."""
        pane, comparison = self._pane, self._comparison
        if pane.composer_area.completions.dismiss() and not pane.work.working:
            return
        if pane.transcript.has_focus and not pane.work.busy:
            pane.composer.focus()
        elif (comparison or pane.work).stop():
            return
        elif pane.notice.display or not comparison:
            pane.notice.dismiss()
        else:
            comparison.abandon()

    def do_regenerate(self) -> None:
        if self._comparison:
            self._comparison.regenerate()
        else:
            self._pane.work.begin(self._pane.chat.regenerate)

    def do_edit(self) -> None:
        self._messages.edit(self._messages.last("user"))

    def do_continue(self) -> None:
        self._pane.work.begin(self._pane.chat.carry_on)

    def do_begin(self, words: str = "") -> None:
        pane = self._pane
        if words:
            pane.work.begin(
                partial(pane.chat.start_with, words), unsent=from_text(f"/begin {words}")
            )
            return
        pane.work.require_idle()
        editor = Editor("Begin the reply with", "", placeholder="Its first words", verb="goes on")
        pane.app.push_screen(editor, lambda words: self.do_begin(words) if words else None)

    def do_inspect(self) -> None:
        self._messages.inspect(self._messages.last("assistant"))

    def do_context(self) -> None:
        self._pane.app.push_screen(ContextView(self._pane.chat, self._pane.composer.draft))

    def do_pin(self) -> None:
        self._messages.pin(self._messages.last("user"))

    def do_attach(self, path: str = "") -> None:
        self._pane.composer.mention(unquoted(path))

    def do_editor(self) -> None:
        composer = self._pane.composer
        text = edit_externally(self._pane.app, spelled_out(composer.draft))
        composer.rewrite(edited(composer.draft, text))

    def do_copy(self) -> None:
        self._messages.copy(self._messages.last("assistant"))

    def do_code(self, number: str = "") -> None:
        if number and not (number.isdecimal() and len(number) < 6):
            raise UsageError(f"/code takes a block's number, not {number}.")
        self._messages.code(self._messages.last("assistant"), int(number or 0))

    def do_thoughts(self) -> None:
        pages = self._pane.transcript.pages
        pages.show_thinking(not pages.thinking_shown)
        self._pane.flash("Thinking is shown" if pages.thinking_shown else "Thinking is folded")

    def do_browse(self) -> None:
        pane = self._pane
        if not pane.chat.conversation.path:
            raise ChatuiError("There are no messages yet.")
        (pane.composer if pane.transcript.has_focus else pane.transcript).focus()
