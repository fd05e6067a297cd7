"""The main screen: it lays out its parts, and routes keys, commands and clicks to what they do."""

import keyword
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.screen import Screen

from chatui.chat.archive import Archive
from chatui.chat.chat import Chat
from chatui.errors import ChatuiError, UsageError
from chatui.library.themes import DEFAULT_THEME
from chatui.render.palette import Palette
from chatui.render.sanitise import one_line
from chatui.tui.actions import ACTIONS, MESSAGE_KEYS, SIDEBAR_KEYS, key_label, parse_command
from chatui.tui.chat_commands import ChatCommands
from chatui.tui.commands import Commands
from chatui.tui.widgets import sidebar
from chatui.tui.widgets.composer import Composer
from chatui.tui.widgets.pane import Pane
from chatui.tui.widgets.sidebar import Sidebar
from chatui.tui.widgets.status_bar import KeyHints, StatusBar
from chatui.tui.widgets.transcript import Transcript

_ROOMY = 80 + sidebar.WIDTH
"""From this width on the sidebar stays open. Below it, it shows only while it has the focus."""


class ChatScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = "Composer"
    DEFAULT_CSS = "ChatScreen > Horizontal { height: 1fr; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(key, f"perform('{a.name}', '{key}')", priority=True)
            for a in ACTIONS
            for key in a.keys
        ),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
    ]

    def __init__(self, chat: Chat, archive: Archive, palettes: Mapping[str, Palette]) -> None:
        super().__init__()
        self._status = StatusBar(incognito=archive.incognito)
        self._hints = KeyHints()
        self.sidebar = Sidebar(archive)
        self._sidebar_wanted = True
        self.pane = Pane(
            chat,
            palettes[DEFAULT_THEME],
            lambda name: self._commands.arguments(name),
            self._status.report,
        )
        self.chats = ChatCommands(self.pane, archive)
        self._commands: Commands = Commands(self.pane, self.chats, palettes)

    def compose(self) -> ComposeResult:
        self.sidebar.display = self.app.size.width >= _ROOMY
        yield Horizontal(self.sidebar, self.pane)
        yield self._status
        yield self._hints

    def on_mount(self) -> None:
        self.on_pane_changed()
        if trouble := self.chats.archive.trouble:
            self.pane.go_on_without_store(trouble)

    @contextmanager
    def _showing_failures(self, unsent: str = "") -> Iterator[None]:
        try:
            yield
        except ChatuiError as error:
            self.pane.fail(error)
            # A bare command that just can't run now would only get in the way of the next one.
            if unsent and (isinstance(error, UsageError) or len(unsent.split()) > 1):
                self.pane.composer.put_back(unsent)

    def _run(self, name: str, *arguments: str) -> None:
        if name in ("chats", "search"):
            self._open_sidebar(name, *arguments)
        else:
            name += "_" * keyword.iskeyword(name)
            owner = self._commands if hasattr(self._commands, name) else self.chats
            getattr(owner, name)(*arguments)

    def action_perform(self, name: str, key: str = "") -> None:
        pane = self.pane
        if name == "stop" and self.sidebar.has_focus_within:
            pane.composer.focus()
            return
        if key == "ctrl+c" and not pane.work.working:
            if selected := pane.composer.selected_text:
                pane.copy(selected, "the selection")
            else:
                pane.flash("To quit, press Ctrl+Q or type /quit")
        with self._showing_failures():
            self._run(name)

    def action_page(self, direction: int) -> None:
        self.pane.transcript.move(direction * max(1, self.pane.transcript.size.height - 2))

    def on_composer_submitted(self, event: Composer.Submitted) -> None:
        with self._showing_failures(unsent=event.text):
            if command := parse_command(event.text):
                action, argument = command
                self.pane.notice.dismiss()
                self._run(action.name, *([argument] if argument else []))
            else:
                escaped = re.match(r"//[a-zA-Z]+(\s|$)", event.text)
                self.pane.work.send(event.text[1 if escaped else 0 :].rstrip().lstrip("\n"))

    def on_composer_passed_on(self, event: Composer.PassedOn) -> None:
        if event.key == "end":
            self.pane.transcript.follow()
        elif event.key in ("pageup", "pagedown"):
            self.action_page(-1 if event.key == "pageup" else 1)
        else:
            self.action_perform("quit" if event.key == "ctrl+d" else "browse")

    def on_transcript_asked(self, event: Transcript.Asked) -> None:
        with self._showing_failures():
            if event.what == "leave":
                self.pane.composer.focus()
            elif event.what in ("system", "undo"):
                self._run(event.what)
            elif event.index < len(self.pane.chat.conversation.path):
                amount = [event.amount] if event.amount else []
                getattr(self._commands.messages, event.what)(event.index, *amount)

    def on_transcript_selected(self, event: Transcript.Selected) -> None:
        self.pane.copy(event.text, "the selection")

    def on_sidebar_asked(self, event: Sidebar.Asked) -> None:
        with self._showing_failures():
            if event.what in ("search", "undo", "stop"):
                self.action_perform(event.what)
            elif event.hit and event.what == "open":
                self.chats.open(event.hit, self.sidebar.field.value)
            elif event.hit:
                conversation = self.chats.at_hand(event.hit.conversation)
                getattr(self.chats, event.what)(conversation=conversation)

    def on_sidebar_failed(self, event: Sidebar.Failed) -> None:
        self.pane.fail(event.error)

    def on_pane_changed(self) -> None:
        self.sidebar.catch_up(self.pane.chat.conversation.id)

    def on_pane_load_failed(self, event: Pane.LoadFailed) -> None:
        """If the user hasn't begun, the error reads best in the shell, where it can be mended."""
        if self.pane.composer.text or self.pane.work.busy:
            self.pane.notice.fail(event.error)
        else:
            self.app.exit(event.error)

    def _open_sidebar(self, how: str, text: str = "") -> None:
        """Asking for the chats again, from within them, puts the sidebar away."""
        sidebar = self.sidebar
        self._sidebar_wanted = not (how == "chats" and sidebar.list.has_focus)
        if not self._sidebar_wanted:
            self.pane.composer.focus()
            return
        sidebar.display = True
        if how == "chats" or text:
            sidebar.field.value = one_line(text)
        self.on_pane_changed()
        (sidebar.list if how == "chats" else sidebar.field).focus()

    def _fit_sidebar(self) -> None:
        roomy = self._sidebar_wanted and self.app.size.width >= _ROOMY
        if (
            shown := roomy or self.focused in (self.sidebar.field, self.sidebar.list)
        ) != self.sidebar.display:
            self.sidebar.display = shown
            self.on_pane_changed()

    def on_resize(self, _: events.Resize) -> None:
        self._fit_sidebar()

    def on_descendant_focus(self) -> None:
        if self.focused not in (self.sidebar.field, self.sidebar.list):
            self.sidebar.field.value = ""
        self._fit_sidebar()
        if self.focused is self.sidebar.field:
            self._hints.offer(("↓", "Results"), ("Enter", "Open"), ("Esc", "Back"))
        elif self.focused in (self.pane.transcript, self.sidebar.list):
            keys = MESSAGE_KEYS if self.focused is self.pane.transcript else SIDEBAR_KEYS
            self._hints.offer(*((key.label, key.footer) for key in keys if key.footer))
        else:
            labels = [(key_label(a.keys[0]), a.footer) for a in ACTIONS if a.footer]
            self._hints.offer(*((key.replace("Ctrl+", "^"), text) for key, text in labels))
