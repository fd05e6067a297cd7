"""The application shell: themes, keys, the clipboard and the first screen."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable

from textual import events
from textual.app import App

from chatui.chat.archive import Archive
from chatui.chat.chat import Chat
from chatui.errors import ChatuiError
from chatui.tui.look import Look
from chatui.tui.screens.chat import ChatScreen, Start
from chatui.tui.theming import textual_theme

_PATIENCE_S = 0.5


class ChatApp(App[ChatuiError], inherit_bindings=False):
    """Returns the failure that ended it, if one did."""

    TITLE = "chatui"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False  # It is one of our actions, so that its key can be changed.

    def __init__(self, chat: Chat, archive: Archive, start: Start) -> None:
        if not os.environ.get("NO_COLOR"):
            os.environ.pop("NO_COLOR", None)  # By its convention, an empty value doesn't count.
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self._first = (chat, archive, start)
        self._main: ChatScreen | None = None
        self._after_enter = False
        self.on_first_frame: Callable[[], None] = lambda: None
        self._look = Look(chat.host.config, colourless=self.no_color, on_change=self._restyle)
        self._restyle()
        self.animation_level = "none"

    def get_default_screen(self) -> ChatScreen:
        chat, archive, start = self._first
        self._main = ChatScreen(chat, archive, self._look, start)
        return self._main

    def on_ready(self) -> None:
        self.on_first_frame()

    def _restyle(self) -> None:
        self.register_theme(theme := textual_theme(self._look.theme))
        self.theme = theme.name
        if self._main:
            self._main.restyle()

    def save(self) -> None:
        """For when it has ended, in whatever way."""
        if self._main:
            tab = self._main.workspace.tab
            tab.seated[tab.layout_now.active].chat.conversation.updated = time.time()  # --continue
            self._main.workspace.save()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded and self._main:
            key = event.key if isinstance(event, events.Key) else ""
            action = self._look.keymap.actions.get(key)
            if action or self._after_enter:
                await self._catch_up()
            self._after_enter = key == "enter"
            await self._main.workspace.settle()
            if action == "quit":
                return await self.action_quit()
            if action and self.screen is self._main:
                return self._main.perform(action, key)
        return await super().on_event(event)

    async def _catch_up(self) -> None:
        """Keys that come in a burst wait in a widget's queue, and an action must not pass them."""
        for node in (self.focused.ancestors_with_self if self.focused else [self])[:-1]:
            done = asyncio.Event()
            if node.call_later(done.set):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(done.wait(), _PATIENCE_S)

    async def action_quit(self) -> None:
        """An edit that is under way is kept as the draft."""
        from chatui.tui.screens.editor import Editor

        if self._main and isinstance(self.screen, Editor) and self.screen.edited:
            self._main.workspace.pane.hand_back(self.screen.edited)
        self.exit()

    def copy_to_clipboard(self, text: str) -> None:
        """By OSC 52, which works over SSH, and also by whatever this machine offers."""
        super().copy_to_clipboard(text)
        if not self.is_headless:
            threading.Thread(target=_copy_locally, args=(text,), daemon=True).start()


def _copy_locally(text: str) -> None:
    import pyperclip

    # By default tmux ignores OSC 52 from programs, but sends its own for `load-buffer -w`.
    if "TMUX" in os.environ and (tmux := shutil.which("tmux")):
        subprocess.run(
            [tmux, "load-buffer", "-w", "-"], input=text.encode(), capture_output=True, check=False
        )
    with contextlib.suppress(pyperclip.PyperclipException, OSError):
        pyperclip.copy(text)
