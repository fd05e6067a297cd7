"""The application shell: themes, the clipboard and the first screen."""

import contextlib
import os
import shutil
import subprocess
import threading
import time

from textual.app import App
from textual.binding import Binding

from chatui.chat.archive import Archive
from chatui.chat.chat import Chat
from chatui.errors import ChatuiError
from chatui.library.themes import DEFAULT_THEME, load_themes
from chatui.render.palette import Palette
from chatui.tui.palette import ActionProvider
from chatui.tui.screens.chat import ChatScreen
from chatui.tui.screens.editor import Editor
from chatui.tui.theming import textual_theme


class ChatApp(App[ChatuiError], inherit_bindings=False):
    """Returns the failure that ended it, if one did."""

    TITLE = "chatui"
    CSS_PATH = "app.tcss"
    COMMANDS = {ActionProvider}  # noqa: RUF012
    BINDINGS = [Binding("ctrl+q", "quit", priority=True)]  # noqa: RUF012

    def __init__(self, chat: Chat, archive: Archive) -> None:
        super().__init__()
        self._chat, self._archive = chat, archive
        self._main: ChatScreen | None = None
        self._palettes = {}
        for name, theme in load_themes().items():
            self.register_theme(textual_theme(name, theme))
            self._palettes[name] = Palette(theme)
        self.theme = DEFAULT_THEME
        self.animation_level = "none"

    def get_default_screen(self) -> ChatScreen:
        self._main = ChatScreen(self._chat, self._archive, self._palettes)
        return self._main

    def save(self) -> None:
        """For when it has ended, in whatever way."""
        if self._main:
            self._main.pane.chat.conversation.updated = time.time()  # For `--continue`.
            self._main.chats.save()

    async def action_quit(self) -> None:
        """An edit that is under way is kept as the draft."""
        if self._main and isinstance(self.screen, Editor) and self.screen.edited:
            self._main.pane.hand_back(self.screen.edited)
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
