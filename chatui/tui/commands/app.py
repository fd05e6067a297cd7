"""Commands about the app itself."""

import os
import signal
import sys
import time
from contextlib import suppress

from chatui.errors import ChatuiError
from chatui.render.sanitise import one_line
from chatui.tui.actions import BROWSING, LISTING
from chatui.tui.commands.context import Context


def show_help(ui: Context) -> None:
    from chatui.tui.screens.help import Help

    first = BROWSING if ui.app.focused is ui.pane.transcript else LISTING
    first = "" if ui.app.focused is ui.pane.composer else first
    ui.app.push_screen(Help(ui.preferences.keymap, ui.session.models, first=first))


def show_palette(ui: Context) -> None:
    from chatui.tui.screens.palette import ActionPalette

    ui.app.push_screen(ActionPalette(ui.preferences.keymap, ui.session.models, ui.perform))


def quit_app(ui: Context) -> None:
    ui.app.exit()


def suspend(ui: Context) -> None:
    """As the terminal would, this stops the whole job, such as `make` too."""
    if sys.platform == "win32" or ui.app.is_headless:
        raise ChatuiError("This terminal can't suspend a program.")
    for pane in ui.workspace.panes:
        pane.save()
    with ui.app.suspend(), suppress(OSError):
        textuals = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        try:
            os.killpg(0, signal.SIGTSTP)
            while os.tcgetpgrp(0) != os.getpgrp():  # `bg` has woken it.
                os.killpg(0, signal.SIGTSTP)
                time.sleep(0.05)
        finally:
            signal.signal(signal.SIGTSTP, textuals)


def show_chats(ui: Context) -> None:
    """Asking for them again, from within them, puts the sidebar away."""
    if ui.sidebar.list.has_focus:
        ui.sidebar.wanted = False
        ui.workspace.screen.set_focus(ui.pane.composer)
    else:
        ui.sidebar.open(ui.sidebar.list, "", ui.conversation.id)


def search(ui: Context, text: str) -> None:
    ui.sidebar.open(ui.sidebar.field, one_line(text) or ui.sidebar.field.value, ui.conversation.id)
