"""Loads the model again when its settings have changed, without losing anything."""

from chatui.errors import ChatuiError
from chatui.tui.widgets.workspace import Workspace


class Loader:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._host = workspace.pane.chat.host
        self._due = False

    def reload_if_needed(self) -> None:
        """Replies that are being written end first."""
        try:
            self._due = self._host.needs_reload
        except ChatuiError as error:
            self._workspace.pane.fail(error)
        if self._due and self._workspace.busy:
            self._workspace.pane.flash("The model reloads once no reply is being written")
        self.take_chance()

    def take_chance(self) -> None:
        if self._due and not self._workspace.busy:
            self._due = False
            self._host.start()
            self._workspace.pane.work.load()

    def failed(self, error: ChatuiError) -> None:
        pane = self._workspace.pane
        if self._host.fall_back():
            hint = f"The earlier settings are back. {error.hint}"
            pane.fail(ChatuiError(error.cause, hint))
            pane.work.load()
        elif pane.composer.text or pane.work.busy:
            pane.fail(error)
        else:  # The user hasn't begun, so the error reads best in the shell.
            pane.app.exit(error)
