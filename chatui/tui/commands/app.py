"""Commands about the app itself."""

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


def show_chats(ui: Context) -> None:
    """Asking for them again, from within them, puts the sidebar away."""
    if ui.sidebar.list.has_focus:
        ui.sidebar.wanted = False
        ui.workspace.screen.set_focus(ui.pane.composer)
    else:
        ui.sidebar.open(ui.sidebar.list, "", ui.conversation.id)


def search(ui: Context, text: str) -> None:
    ui.sidebar.open(ui.sidebar.field, one_line(text) or ui.sidebar.field.value, ui.conversation.id)
