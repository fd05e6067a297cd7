"""What a command's handler is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from textual.app import App

from chatui.chat.session import Session
from chatui.conversation.conversation import Conversation
from chatui.errors import ChatuiError
from chatui.tui.model_loader import ModelLoader
from chatui.tui.preferences import Preferences
from chatui.tui.widgets.pane import Pane
from chatui.tui.widgets.sidebar import Sidebar
from chatui.tui.widgets.workspace import Workspace


class Undo(NamedTuple):
    act: Callable[[], str | None]
    """It may give another remark."""
    remark: str = "Brought back"
    holds: Callable[[], bool] = lambda: True


@dataclass(frozen=True)
class Context:
    """`perform` runs an action by its name, as its key would."""

    workspace: Workspace
    sidebar: Sidebar
    preferences: Preferences
    loader: ModelLoader
    perform: Callable[[str], None]
    undo: list[Undo] = field(default_factory=list)

    @property
    def app(self) -> App[Any]:
        return self.workspace.app

    @property
    def pane(self) -> Pane:
        return self.workspace.pane

    @property
    def session(self) -> Session:
        return self.pane.session

    @property
    def conversation(self) -> Conversation:
        return self.session.conversation

    def require_no_comparison(self) -> None:
        if self.workspace.comparison:
            raise ChatuiError("That can't be done in a comparison.", "Pick a reply, or leave it.")
