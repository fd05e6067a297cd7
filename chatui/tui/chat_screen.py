"""The main screen: it lays out its parts, and routes keys, commands and clicks to what they do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding
from textual.events import Key, Paste, ScreenResume
from textual.screen import Screen

from chatui.chat.chat import Chat
from chatui.commands import conversations
from chatui.commands.command import require_no_comparison
from chatui.commands.table import COMMANDS
from chatui.commands.typed import as_message, parse_command
from chatui.conversation.parts import Parts, content
from chatui.errors import ChatuiError, UsageError
from chatui.transfer.rescue import rescued
from chatui.tui.actions import COMPARING, FOOTER, MESSAGE_KEYS, SIDEBAR_KEYS
from chatui.tui.commands import dialogs, layout, messages, models
from chatui.tui.commands.front import ScreenFront
from chatui.tui.commands.table import ON_A_MESSAGE, run
from chatui.tui.composer.composer import Composer
from chatui.tui.frame_limiter import FrameLimiter
from chatui.tui.patches.keyboard import as_latin
from chatui.tui.preferences import Preferences
from chatui.tui.widgets import sidebar
from chatui.tui.widgets.containers import Row
from chatui.tui.widgets.pane import AppServices, Pane
from chatui.tui.widgets.sidebar import Sidebar
from chatui.tui.widgets.status_bar import KeyHints, StatusBar
from chatui.tui.widgets.tab_bar import TabBar
from chatui.tui.widgets.transcript import Transcript
from chatui.tui.widgets.workspace import Workspace

# From this width on the sidebar stays open. Below it, it shows only while it has the focus.
_ROOMY = 80 + sidebar.WIDTH
_ROOMY_SPLIT = 140 + sidebar.WIDTH
LOW = 12
"""Below this height, borders and hints give way."""
_MISTAKES_SHOWN = 3


class Start(NamedTuple):
    """What the command line asked for."""

    conversation: bool = False
    """Whether the first chat opens even where the last layout comes back."""
    model: bool = False
    model_error: ChatuiError | None = None
    """Why the last model can't be used again."""
    remark: str = ""


class ChatScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""
    BLANK = True
    DEFAULT_CSS = "ChatScreen > Row { height: 1fr; }"
    BINDINGS = [
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
    ]

    def __init__(self, chat: Chat, preferences: Preferences, start: Start) -> None:
        super().__init__(classes="-wide -high")  # As is usual. A change restyles every widget.
        self.preferences = preferences
        self._start = start
        self._awaits_named_model = start.model
        self.awaits_second_key = False
        store = chat.app.store
        self._status = StatusBar(incognito=store.incognito)
        self._hints = KeyHints()
        self.sidebar = Sidebar(store)
        services = AppServices(
            preferences,
            FrameLimiter(),
            lambda name: COMMANDS[name].values(self.ui.chat) if name in COMMANDS else {},
            self._report,
            bool(store.store_error),
            store.latest_questions,
        )
        self.workspace: Workspace = Workspace(
            chat, services, asked_for=start.conversation, one_model=start.model
        )
        self.ui: ScreenFront = ScreenFront(self.workspace, self.sidebar, preferences, self.perform)

    @property
    def pane(self) -> Pane:
        return self.workspace.pane

    def compose(self) -> ComposeResult:
        self.sidebar.display = self._has_room_for_sidebar
        yield Row(self.sidebar, self.workspace)
        yield self._status
        yield self._hints

    def on_mount(self) -> None:
        self.restyle()
        self.on_pane_changed()
        if self.pane.chat.models.chosen:
            self.pane.chat.start_load()
        else:
            models.pick(self.ui, reason=self._start.model_error)
        if self._start.remark:
            self.pane.warn(self._start.remark)
        if mistakes := self.preferences.mistakes:
            lines = [f"{error.cause} {error.hint}".strip() for error in mistakes[:_MISTAKES_SHOWN]]
            more = len(mistakes) - len(lines)
            self.pane.warn(
                "\n".join([*lines, *([f"`chatui doctor` lists {more} more."] if more else [])])
            )
        if not self.workspace.store.incognito and (count := len(rescued())):
            what = "A chat" if count == 1 else f"{count} chats"
            back = f"/recover brings {'it' if count == 1 else 'them'} back."
            self.pane.warn(f"{what} could not be saved when chatui ended. {back}")
        if error := self.workspace.store.store_error:
            self.pane.footer.report_unsaved(error)

    def on_screen_resume(self, event: ScreenResume) -> None:
        event.refresh_styles = False  # Each widget was styled when it was mounted.

    def restyle(self) -> None:
        for pane in self.workspace.panes:
            pane.restyle()
        self._refit()

    def _report(self, pane: Pane) -> None:
        if pane is self.pane:
            self._status.report(pane.status)

    @contextmanager
    def _showing_failures(self, unsent: Parts = ()) -> Iterator[None]:
        try:
            yield
        except ChatuiError as error:
            self.pane.fail(error)
            # A bare command that just can't run now would only get in the way of the next one.
            if unsent and (
                isinstance(error, UsageError) or not re.fullmatch(r"/\w+\s*", content(unsent))
            ):
                self.pane.composer.put_back(unsent)
        except Exception:
            self.pane.draft.unfinished = unsent
            raise

    def perform(self, name: str, key: str = "") -> None:
        pane = self.pane
        if name == "stop" and self.sidebar.has_focus_within:
            self.set_focus(pane.composer)
        elif (
            key == "ctrl+c"
            and name == "stop"
            and not self.workspace.tab.busy
            and not pane.chat.loading
        ):
            if selected := pane.composer.selected_text:
                pane.copy(selected, "the selection")
            else:
                pane.notice.dismiss()
                pane.flash(f"To quit, press {self.preferences.keymap.label('quit')} or type /quit")
        else:
            with self._showing_failures():
                run(COMMANDS[name], self.ui)

    def await_second_key(self, awaits: bool) -> None:
        self.awaits_second_key = awaits
        self._refit()

    def answers_call(self, event: Key | Paste) -> bool:
        if self.sidebar.has_focus_within or (isinstance(event, Key) and not event.is_printable):
            return False
        return self.pane.answers_call(as_latin(event).key if isinstance(event, Key) else "")

    def action_page(self, direction: int) -> None:
        for pane in self._scrolling:
            pane.transcript.move(direction * max(1, pane.transcript.size.height - 2))

    @property
    def _scrolling(self) -> list[Pane]:
        return self.workspace.tab.panes if self.workspace.comparison else [self.pane]

    def on_composer_submitted(self, event: Composer.Submitted) -> None:
        with self._showing_failures(unsent=event.draft):
            if command := parse_command(event.draft, COMMANDS):
                action, argument = command
                self.pane.notice.dismiss()
                run(action, self.ui, argument)
            else:
                self.workspace.tab.responder.submit(as_message(event.draft))

    def on_composer_passed_on(self, event: Composer.PassedOn) -> None:
        key = event.key
        is_split = len(self.workspace.tab.panes) > 1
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
            layout.next_pane(self.ui, -1 if key == "left" else 1)

    def on_transcript_asked(self, event: Transcript.Asked) -> None:
        with self._showing_failures():
            if event.what == "leave":
                self.set_focus(self.pane.composer)
            elif event.what in ("system", "undo"):
                run(COMMANDS[event.what], self.ui)
            elif event.what == "recent":
                self.ui.open(self.ui.chat.app.get_conversation(self.pane.recent[event.amount].id))
            elif event.what == "verdict":
                self.pane.click_verdict(event.amount)
            elif event.index >= len(self.ui.conversation.messages):
                return
            elif event.what == "copy":
                messages.copy(self.ui, event.index)
            elif event.what == "save":
                messages.save(self.ui, event.index)
            elif event.what == "open":
                messages.open_media(self.ui, event.index)
            elif event.what == "recalled":
                messages.show_recalled(self.ui, event.index)
            elif event.what == "code":
                messages.code(self.ui, event.index, event.amount)
            elif event.what == "branch":
                messages.branch(self.ui, event.index, event.amount)
            else:
                require_no_comparison(self.ui.chat)
                ON_A_MESSAGE[event.what](self.ui, event.index)

    def on_transcript_selected(self, event: Transcript.Selected) -> None:
        self.pane.copy(event.text, "the selection")

    def on_tab_bar_chosen(self, event: TabBar.Chosen) -> None:
        layout.tab(self.ui, "" if event.index is None else str(event.index + 1))

    def on_sidebar_asked(self, event: Sidebar.Asked) -> None:
        with self._showing_failures():
            if event.what in ("search", "undo", "stop"):
                self.perform(event.what)
            elif event.hit and event.what in ("open", "tab", "split"):
                layout.open_hit(self.ui, event.hit, self.sidebar.field.value, where=event.what)
            elif event.hit:
                conversation = self.ui.chat.app.get_conversation(event.hit.conversation)
                if event.what == "rename":
                    dialogs.rename(self.ui, conversation)
                elif event.what == "archive":
                    conversations.toggle_archived(self.ui, "", conversation)
                else:
                    layout.delete(self.ui, conversation)

    def on_sidebar_failed(self, event: Sidebar.Failed) -> None:
        self.pane.fail(event.error)

    def on_pane_changed(self) -> None:
        self.sidebar.catch_up(self.pane.chat.conversation.id)
        self.pane.chat.app.switcher.reload_if_idle()

    def on_pane_loaded(self, event: Pane.Loaded) -> None:
        self._awaits_named_model = False
        models.tell_of_model(self.pane, was_switched=event.was_switched)

    def on_pane_model_changing(self) -> None:
        self._awaits_named_model = False

    def on_pane_load_failed(self, event: Pane.LoadFailed) -> None:
        if self._awaits_named_model and not (self.pane.composer.text or self.pane.chat.busy):
            self.app.exit(event.error)  # The user hasn't begun, and can mend the command.
            return
        if event.pane in self.workspace.panes and event.pane is not self.pane:
            self.workspace.go_to(event.pane)
        models.pick(self.ui, reason=event.error)

    def on_workspace_moved(self) -> None:
        self._refit()
        self.on_pane_changed()

    def on_resize(self) -> None:
        self._refit()

    def on_descendant_focus(self) -> None:
        if self.focused not in (self.sidebar.field, self.sidebar.list):
            self.sidebar.field.value = ""
        self._refit()

    @property
    def _has_room_for_sidebar(self) -> bool:
        needed = _ROOMY if len(self.workspace.tab.panes) == 1 else _ROOMY_SPLIT
        return (
            self.sidebar.wanted
            and self.preferences.appearance.sidebar
            and self.app.size.width >= needed
        )

    def _refit(self) -> None:
        """Suit the sidebar and the hints to the screen's size and to what has the focus."""
        in_sidebar = self.focused in (self.sidebar.field, self.sidebar.list)
        if (shown := self._has_room_for_sidebar or in_sidebar) != self.sidebar.display:
            self.sidebar.display = shown
            self.on_pane_changed()
        self._hints.display = self.preferences.appearance.key_hints and self.app.size.height >= LOW
        keymap = self.preferences.keymap
        if self.awaits_second_key:
            labels = keymap.hints(*FOOTER)
            self._hints.offer(*((key[3:], text) for key, text in labels if key.startswith("^X ")))
        elif self.focused is self.sidebar.field:
            self._hints.offer(("↓", "Results"), ("Enter", "Open"), ("Esc", "Back"))
        elif self.focused in (self.pane.transcript, self.sidebar.list):
            keys = MESSAGE_KEYS if self.focused is self.pane.transcript else SIDEBAR_KEYS
            *own, back = ((key.label, key.footer) for key in keys if key.footer)
            self._hints.offer(*own, *keymap.hints(("help", "More")), back, kept=2)
        elif self.workspace.comparison:
            self._hints.offer(("Tab", "Side"), ("Enter", "Pick"), *keymap.hints(*COMPARING))
        else:
            moves = [("pane", "Pane")] if len(self.workspace.tab.panes) > 1 else []
            if len(self.workspace.tabs) > 1:
                moves.append(("next", "Next tab"))
            self._hints.offer(*keymap.hints(FOOTER[0], *moves, *FOOTER[1:]))
