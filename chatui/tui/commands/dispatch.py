"""Finds what an action does. This and the dialogs behind it are imported at the first action."""

from collections.abc import Callable

from chatui.errors import ChatuiError
from chatui.tui.actions import BROWSING, BY_NAME, LISTING
from chatui.tui.commands.conversations import ChatCommands
from chatui.tui.commands.layout import LayoutCommands
from chatui.tui.commands.messages import MessageCommands
from chatui.tui.commands.model import Loader
from chatui.tui.commands.replies import PaneCommands
from chatui.tui.commands.setup import SetupCommands
from chatui.tui.preferences import Preferences
from chatui.tui.screens.help import Help
from chatui.tui.screens.palette import ActionPalette
from chatui.tui.widgets.workspace import Workspace


class Dispatch:
    """`screen` has the methods of the actions that concern its own parts."""

    def __init__(
        self, screen: object, workspace: Workspace, preferences: Preferences, loader: Loader
    ) -> None:
        self._screen, self._workspace, self._preferences, self._loader = (
            screen,
            workspace,
            preferences,
            loader,
        )
        self.chats = ChatCommands(workspace)
        self.layouts = LayoutCommands(workspace)

    @property
    def setup(self) -> SetupCommands:
        return SetupCommands(self._workspace, self._preferences, self._loader.reload_if_needed)

    @property
    def _messages(self) -> MessageCommands:
        return MessageCommands(self._workspace.pane, self.chats)

    def run(self, name: str, *arguments: str) -> None:
        self._check(changes_history=BY_NAME[name].changes_history)
        if BY_NAME[name].needs_local_model:
            self._workspace.pane.chat.host.require_local(f"/{name}")
        self.handler(name)(*arguments)

    def run_on_message(self, what: str, index: int, amount: int) -> None:
        self._check(changes_history=what not in ("copy", "code"))
        if index < len(self._workspace.pane.chat.conversation.path):
            getattr(self._messages, what)(index, *([amount] if amount else []))

    def handler(self, name: str) -> Callable[..., None]:
        pane = PaneCommands(self._workspace, self._messages)
        owners = (self, self._screen, pane, self.setup, self.chats, self.layouts, self._loader)
        methods: list[Callable[..., None] | None] = [getattr(o, f"do_{name}", None) for o in owners]
        return next(filter(None, methods))

    def do_help(self) -> None:
        app, pane = self._workspace.app, self._workspace.pane
        first = BROWSING if app.focused is pane.transcript else LISTING
        first = "" if app.focused is pane.composer else first
        app.push_screen(Help(self._preferences.keymap, remote=pane.chat.host.remote, first=first))

    def do_palette(self) -> None:
        self._workspace.app.push_screen(ActionPalette())

    def do_quit(self) -> None:
        self._workspace.app.exit()

    def _check(self, *, changes_history: bool) -> None:
        if changes_history and self._workspace.comparison:
            raise ChatuiError("That can't be done in a comparison.", "Pick a reply, or leave it.")
