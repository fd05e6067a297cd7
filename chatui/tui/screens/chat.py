"""The main screen: it lays out a pane and routes keys, commands and clicks to what they do."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen

from chatui.chat.chat import Chat
from chatui.errors import ChatuiError
from chatui.library.themes import DEFAULT_THEME
from chatui.render.palette import Palette
from chatui.tui.actions import ACTIONS, MESSAGE_KEYS, key_label, parse_command
from chatui.tui.commands import Commands
from chatui.tui.widgets.composer import Composer
from chatui.tui.widgets.pane import Pane
from chatui.tui.widgets.status_bar import KeyHints, StatusBar
from chatui.tui.widgets.transcript import Transcript


class ChatScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = "Composer"
    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(key, f"perform('{a.name}', '{key}')", priority=True)
            for a in ACTIONS
            for key in a.keys
        ),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
    ]

    def __init__(self, chat: Chat, palettes: Mapping[str, Palette]) -> None:
        super().__init__()
        self._status = StatusBar()
        self._hints = KeyHints()
        self.pane = Pane(
            chat,
            palettes[DEFAULT_THEME],
            lambda name: self._commands.arguments(name),
            self._status.report,
        )
        self._commands: Commands = Commands(self.pane, palettes)

    def compose(self) -> ComposeResult:
        yield self.pane
        yield self._status
        yield self._hints

    @contextmanager
    def _showing_failures(self, unsent: str = "") -> Iterator[None]:
        try:
            yield
        except ChatuiError as error:
            self.pane.fail(error)
            if unsent:
                self.pane.composer.put_back(unsent)

    def action_perform(self, name: str, key: str = "") -> None:
        pane = self.pane
        if key == "ctrl+c" and not pane.working:
            if selected := pane.composer.selected_text:
                pane.copy(selected, "the selection")
            else:
                pane.flash("To quit, press Ctrl+Q or type /quit")
        with self._showing_failures():
            getattr(self._commands, name)()

    def action_page(self, direction: int) -> None:
        self.pane.transcript.move(direction * max(1, self.pane.transcript.size.height - 2))

    def on_composer_submitted(self, event: Composer.Submitted) -> None:
        with self._showing_failures(unsent=event.text):
            if command := parse_command(event.text):
                action, argument = command
                self.pane.notice.dismiss()
                getattr(self._commands, action.name)(*([argument] if argument else []))
            else:
                escaped = re.match(r"//[a-zA-Z]+(\s|$)", event.text)
                self.pane.send(event.text[1 if escaped else 0 :].rstrip().lstrip("\n"))

    def on_composer_passed_on(self, event: Composer.PassedOn) -> None:
        if event.key == "end":
            self.pane.transcript.follow()
        else:
            self.action_perform("quit" if event.key == "ctrl+d" else "browse")

    def on_transcript_asked(self, event: Transcript.Asked) -> None:
        with self._showing_failures():
            if event.what == "leave":
                self.pane.composer.focus()
            elif event.what == "system":
                self._commands.system()
            elif event.index < len(self.pane.chat.conversation.path):
                amount = [event.amount] if event.amount else []
                getattr(self._commands.messages, event.what)(event.index, *amount)

    def on_transcript_selected(self, event: Transcript.Selected) -> None:
        self.pane.copy(event.text, "the selection")

    def on_pane_load_failed(self, event: Pane.LoadFailed) -> None:
        """With nothing to lose, the error reads best in the shell, where it can be mended."""
        if self.pane.composer.text or self.pane.busy or self.pane.chat.conversation.path:
            self.pane.notice.fail(event.error)
        else:
            self.app.exit(event.error)

    def on_descendant_focus(self) -> None:
        if self.focused is self.pane.transcript:
            self._hints.offer(*((key.label, key.footer) for key in MESSAGE_KEYS if key.footer))
        else:
            labels = [(key_label(a.keys[0]), a.footer) for a in ACTIONS if a.footer]
            self._hints.offer(*((key.replace("Ctrl+", "^"), text) for key, text in labels))
