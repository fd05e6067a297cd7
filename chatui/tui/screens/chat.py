"""The main screen: it lays out its parts, and routes keys, commands and clicks to what they do."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.command import CommandPalette
from textual.containers import Horizontal
from textual.screen import Screen

from chatui.chat.archive import Archive
from chatui.chat.attachments import attach
from chatui.chat.chat import Chat
from chatui.errors import ChatuiError, UsageError
from chatui.render.sanitise import one_line
from chatui.tui.actions import BY_NAME, COMPARING, FOOTER, MESSAGE_KEYS, SIDEBAR_KEYS, parse_command
from chatui.tui.chat_commands import ChatCommands
from chatui.tui.commands import PaneCommands
from chatui.tui.layout_commands import LayoutCommands
from chatui.tui.loading import Loader
from chatui.tui.look import Look
from chatui.tui.message_commands import MessageCommands
from chatui.tui.pacing import Pacer
from chatui.tui.screens.help import Help
from chatui.tui.setup_commands import SetupCommands
from chatui.tui.widgets import sidebar
from chatui.tui.widgets.composer import Composer
from chatui.tui.widgets.pane import Pane, Surroundings
from chatui.tui.widgets.sidebar import Sidebar
from chatui.tui.widgets.status_bar import KeyHints, StatusBar
from chatui.tui.widgets.tab_bar import TabBar
from chatui.tui.widgets.transcript import Transcript
from chatui.tui.widgets.workspace import Workspace

_ROOMY, _ROOMY_SPLIT = 80 + sidebar.WIDTH, 140 + sidebar.WIDTH
"""From this width on the sidebar stays open. Below it, it shows only while it has the focus."""
_MISTAKES_SHOWN = 3
_MID_COMPARISON = ChatuiError("That can't be done in a comparison.", "Pick a reply, or leave it.")


class Start(NamedTuple):
    """What the command line asked for."""

    conversation: bool = False
    """Whether the first chat opens even where the last layout comes back."""
    model: bool = False
    trouble: ChatuiError | None = None
    """Why the last model can't be used again."""


class ChatScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""
    DEFAULT_CSS = "ChatScreen > Horizontal { height: 1fr; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
    ]

    def __init__(self, chat: Chat, archive: Archive, look: Look, start: Start) -> None:
        super().__init__()
        self.look = look
        self._start = start
        self._status = StatusBar(incognito=archive.incognito)
        self._hints = KeyHints()
        self.sidebar = Sidebar(archive)
        self._sidebar_wanted = True
        surroundings = Surroundings(
            look,
            Pacer(),
            lambda name: self._setup.arguments(name),
            self._report,
            bool(archive.trouble),
        )
        self.workspace: Workspace = Workspace(
            chat, archive, surroundings, asked_for=start.conversation
        )
        self.chats = ChatCommands(self.workspace)
        self._layouts = LayoutCommands(self.workspace)
        self._loader = Loader(self.workspace)

    @property
    def pane(self) -> Pane:
        return self.workspace.pane

    @property
    def _setup(self) -> SetupCommands:
        return SetupCommands(self.workspace, self.look, self._loader.reload_if_needed)

    def compose(self) -> ComposeResult:
        self.sidebar.display = self._has_room_for_sidebar
        yield Horizontal(self.sidebar, self.workspace)
        yield self._status
        yield self._hints

    def on_mount(self) -> None:
        self.restyle()
        self.on_pane_changed()
        self._loader.begin(named=self._start.model, trouble=self._start.trouble)
        if mistakes := self.look.mistakes:
            lines = [f"{error.cause} {error.hint}".strip() for error in mistakes[:_MISTAKES_SHOWN]]
            more = len(mistakes) - len(lines)
            self.pane.warn(
                "\n".join([*lines, *([f"`chatui doctor` lists {more} more."] if more else [])])
            )
        if trouble := self.workspace.archive.trouble:
            self.pane.report_unsaved(trouble)

    def restyle(self) -> None:
        self._hints.display = self.look.appearance.key_hints
        for pane in self.workspace.panes:
            pane.restyle()
        self._refit()

    def _report(self, pane: Pane) -> None:
        if pane is self.pane:
            self._status.report(pane.status)

    @contextmanager
    def _showing_failures(self, unsent: str = "") -> Iterator[None]:
        try:
            yield
        except ChatuiError as error:
            self.pane.fail(error)
            # A bare command that just can't run now would only get in the way of the next one.
            if unsent and (isinstance(error, UsageError) or not re.fullmatch(r"/\w+\s*", unsent)):
                self.pane.composer.put_back(unsent)

    def _run(self, name: str, *arguments: str) -> None:
        if self.workspace.comparison and BY_NAME[name].changes_history:
            raise _MID_COMPARISON
        self.handler(name)(*arguments)

    def handler(self, name: str) -> Callable[..., None]:
        pane_commands = PaneCommands(self.workspace, MessageCommands(self.pane, self.chats))
        owners = (self, pane_commands, self._setup, self.chats, self._layouts, self._loader)
        methods: list[Callable[..., None] | None] = [getattr(o, f"do_{name}", None) for o in owners]
        return next(filter(None, methods))

    def perform(self, name: str, key: str = "") -> None:
        pane = self.pane
        if name == "stop" and self.sidebar.has_focus_within:
            self.set_focus(pane.composer)
        elif (
            key == "ctrl+c"
            and name == "stop"
            and not self.workspace.tab.busy
            and not pane.work.working
        ):
            if selected := pane.composer.selected_text:
                pane.copy(selected, "the selection")
            else:
                pane.notice.dismiss()
                pane.flash(f"To quit, press {self.look.keymap.label('quit')} or type /quit")
        else:
            with self._showing_failures():
                self._run(name)

    def do_help(self) -> None:
        self.app.push_screen(Help(self.look.keymap))

    def do_palette(self) -> None:
        self.app.push_screen(CommandPalette(id="--command-palette"))

    def do_quit(self) -> None:
        self.app.exit()

    def do_chats(self) -> None:
        """Asking for them again, from within them, puts the sidebar away."""
        self._sidebar_wanted = not self.sidebar.list.has_focus
        if self._sidebar_wanted:
            self.sidebar.field.value = ""
            self._open_sidebar()
        self.set_focus(self.sidebar.list if self._sidebar_wanted else self.pane.composer)

    def do_search(self, text: str = "") -> None:
        self._sidebar_wanted = True
        self.sidebar.field.value = one_line(text) or self.sidebar.field.value
        self._open_sidebar()
        self.set_focus(self.sidebar.field)

    def action_page(self, direction: int) -> None:
        for pane in self._scrolling:
            pane.transcript.move(direction * max(1, pane.transcript.size.height - 2))

    @property
    def _scrolling(self) -> list[Pane]:
        return self.workspace.tab.panes if self.workspace.comparison else [self.pane]

    def on_composer_submitted(self, event: Composer.Submitted) -> None:
        with self._showing_failures(unsent=event.text):
            if command := parse_command(event.text):
                action, argument = command
                self.pane.notice.dismiss()
                self._run(action.name, *([argument] if argument else []))
            else:
                escaped = re.match(r"//[a-zA-Z]+(\s|$)", event.text)
                text = attach(event.text[1 if escaped else 0 :].rstrip().lstrip("\n"))
                (self.workspace.comparison or self.pane.work).send(text)

    def on_composer_passed_on(self, event: Composer.PassedOn) -> None:
        key, is_split = event.key, len(self.workspace.tab.panes) > 1
        if key == "end":
            for pane in self._scrolling:
                pane.transcript.follow()
        elif key in ("pageup", "pagedown"):
            self.action_page(-1 if key == "pageup" else 1)
        elif key == "ctrl+d":
            self.perform("quit")
        elif key == "tab":
            self.perform("pane" if is_split else "browse")
        elif self.workspace.comparison and key == "enter":
            self.perform("pick")
        elif self.workspace.comparison:
            self._layouts.do_pane(-1 if key == "left" else 1)

    def on_transcript_asked(self, event: Transcript.Asked) -> None:
        with self._showing_failures():
            if event.what == "leave":
                self.set_focus(self.pane.composer)
            elif event.what in ("system", "undo"):
                self._run(event.what)
            elif self.workspace.comparison and event.what not in ("copy", "code"):
                raise _MID_COMPARISON
            elif event.index < len(self.pane.chat.conversation.path):
                amount = [event.amount] if event.amount else []
                getattr(MessageCommands(self.pane, self.chats), event.what)(event.index, *amount)

    def on_transcript_selected(self, event: Transcript.Selected) -> None:
        self.pane.copy(event.text, "the selection")

    def on_tab_bar_chosen(self, event: TabBar.Chosen) -> None:
        self._layouts.do_tab("" if event.index is None else str(event.index + 1))

    def on_sidebar_asked(self, event: Sidebar.Asked) -> None:
        with self._showing_failures():
            if event.what in ("search", "undo", "stop"):
                self.perform(event.what)
            elif event.hit and event.what in ("open", "tab", "split"):
                self.chats.open(event.hit, self.sidebar.field.value, where=event.what)
            elif event.hit:
                conversation = self.chats.at_hand(event.hit.conversation)
                getattr(self.chats, f"do_{event.what}")(conversation=conversation)

    def on_sidebar_failed(self, event: Sidebar.Failed) -> None:
        self.pane.fail(event.error)

    def on_pane_changed(self) -> None:
        self.sidebar.catch_up(self.pane.chat.conversation.id)
        self._loader.take_chance()

    def on_pane_loaded(self) -> None:
        self._loader.loaded()

    def on_pane_load_failed(self, event: Pane.LoadFailed) -> None:
        self._loader.failed(event.error)

    def on_workspace_moved(self) -> None:
        self._refit()
        self.on_pane_changed()

    def on_resize(self) -> None:
        self._refit()

    def on_descendant_focus(self) -> None:
        if self.focused not in (self.sidebar.field, self.sidebar.list):
            self.sidebar.field.value = ""
        self._refit()

    def _open_sidebar(self) -> None:
        self.sidebar.display = True
        self.on_pane_changed()

    @property
    def _has_room_for_sidebar(self) -> bool:
        needed = _ROOMY if len(self.workspace.tab.panes) == 1 else _ROOMY_SPLIT
        return (
            self._sidebar_wanted and self.look.appearance.sidebar and self.app.size.width >= needed
        )

    def _refit(self) -> None:
        """Suit the sidebar and the hints to the screen's size and to what has the focus."""
        in_sidebar = self.focused in (self.sidebar.field, self.sidebar.list)
        if (shown := self._has_room_for_sidebar or in_sidebar) != self.sidebar.display:
            self.sidebar.display = shown
            self.on_pane_changed()
        keymap = self.look.keymap
        if self.focused is self.sidebar.field:
            self._hints.offer(("↓", "Results"), ("Enter", "Open"), ("Esc", "Back"))
        elif self.focused in (self.pane.transcript, self.sidebar.list):
            keys = MESSAGE_KEYS if self.focused is self.pane.transcript else SIDEBAR_KEYS
            self._hints.offer(*((key.label, key.footer) for key in keys if key.footer))
        elif self.workspace.comparison:
            self._hints.offer(("Tab", "Side"), ("Enter", "Pick"), *keymap.hints(*COMPARING))
        else:
            moves = [("pane", "Pane")] * (len(self.workspace.tab.panes) > 1)
            moves += [("next", "Next tab")] * (len(self.workspace.tabs) > 1)
            self._hints.offer(*keymap.hints(FOOTER[0], *moves, *FOOTER[1:]))
