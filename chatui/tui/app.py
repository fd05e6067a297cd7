"""The application shell: themes, keys, the clipboard and the first screen."""

import asyncio
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from textual import events
from textual.widgets import Input, TextArea

from chatui import limits
from chatui.chat.chat import Chat
from chatui.commands.clipboard import copy_locally
from chatui.commands.table import COMMANDS
from chatui.tools.mcp_server import kill_servers
from chatui.tui.chat_screen import LOW, ChatScreen, Start
from chatui.tui.keymap import LEADER
from chatui.tui.patches.keyboard import as_latin, patch_input
from chatui.tui.patches.styling import StyledOnceApp
from chatui.tui.preferences import Preferences
from chatui.tui.theming import textual_theme

if TYPE_CHECKING:
    from chatui.tui.screens.editor import Editor


class ChatApp(StyledOnceApp, inherit_bindings=False):
    """Returns the failure that ended it, if one did."""

    TITLE = "chatui"
    CSS_PATH = "app.tcss"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (50, "-wide")]
    VERTICAL_BREAKPOINTS = [(0, "-low"), (LOW, "-high")]
    # The transcript selects for itself, since Textual needs every line to have a fixed number.
    ALLOW_SELECT = False
    ENABLE_COMMAND_PALETTE = False  # It is one of our actions, so that its key can be changed.

    def __init__(self, chat: Chat, start: Start) -> None:
        if not os.environ.get("NO_COLOR"):
            os.environ.pop("NO_COLOR", None)  # By its convention, an empty value doesn't count.
        patch_input()
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self._first = (chat, start)
        self._main: ChatScreen | None = None
        self._editor: Editor | None = None
        self.on_first_frame: Callable[[], None] = lambda: None
        self.on_saved: Callable[[], None] = lambda: None
        self._preferences = Preferences(
            chat.settings.shared.config,
            COMMANDS,
            colourless=self.no_color,
            on_change=self._restyle,
        )
        self._restyle()
        self.take_first_theme()
        self.animation_level = "none"

    def get_default_screen(self) -> ChatScreen:
        chat, start = self._first
        self._main = ChatScreen(chat, self._preferences, start)
        return self._main

    def on_load(self) -> None:
        """From Python 3.12, Textual has a task start inside the call that creates it. Ours rely on
        starting after it, once the creator has noted the task down."""
        asyncio.get_running_loop().set_task_factory(None)

    def on_ready(self) -> None:
        self.on_first_frame()

    def _restyle(self) -> None:
        self.register_theme(theme := textual_theme(self._preferences.theme))
        self.theme = theme.name
        if self._main:
            self._main.restyle()

    def on_editor_opened(self, event: "Editor.Opened") -> None:
        self._editor = event.editor

    @property
    def leaves_a_saved_chat(self) -> bool:
        last = self._main.workspace.tab.in_use.chat.conversation if self._main else None
        return last is not None and last.is_persistent and not (last.is_empty or last.store_error)

    def save(self) -> None:
        """For when it has ended, in whatever way. An edit that was under way becomes the draft."""
        try:
            if self._main:
                self._main.workspace.close(self._editor.unfinished if self._editor else "")
        finally:
            self.on_saved()
            if not self.is_headless:
                kill_servers()

    async def take_input(self, event: events.Key | events.Paste) -> None:
        if self._main:
            self.app_focus = True  # A file can be dropped on a window that isn't in front.
            if isinstance(event, events.Key) and not isinstance(self.focused, TextArea | Input):
                event = as_latin(event)
            key = event.key if isinstance(event, events.Key) else ""
            await self._main.workspace.settle()
            if self._main.awaits_second_key and isinstance(event, events.Key):
                return self._finish_chord(self._main, as_latin(event).key)
            action = self._preferences.keymap.bound.get(key)
            cuts = isinstance(self.focused, TextArea | Input) and self.focused.selected_text
            if key == LEADER and not (action or cuts):
                return self._main.await_second_key(True)
            if action in ("quit", "suspend"):
                return self._main.perform(action)
            if isinstance(event, events.Paste) and len(event.text) > limits.TEXT:
                return self._main.pane.fail(limits.exceeded("That paste", limits.TEXT))
            if action and self.screen_stack == [self._main]:
                return self._main.perform(action, key)
            if self.screen_stack == [self._main] and self._main.answers_call(event):
                return self.was_not_typing()
        return await super().take_input(event)

    def _finish_chord(self, main: ChatScreen, key: str) -> None:
        """Ctrl may still be held."""
        main.await_second_key(False)
        self.was_not_typing()
        letter = key.lower() if key in (LEADER, "ctrl+c") else key.lower().removeprefix("ctrl+")
        action = self._preferences.keymap.bound.get(f"{LEADER} {letter}")
        if action and (action == "quit" or self.screen_stack == [main]):
            main.perform(action)

    def copy_to_clipboard(self, text: str) -> None:
        """By OSC 52, which works over SSH, and also by whatever this machine offers."""
        super().copy_to_clipboard(text)
        if not self.is_headless:
            threading.Thread(target=copy_locally, args=(text,), daemon=True).start()
