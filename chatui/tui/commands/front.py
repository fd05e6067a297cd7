"""The screen, as a command's handler is given it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from textual.app import App

from chatui.chat.chat import Chat
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.tui.composer.composer import Composer
from chatui.tui.preferences import Preferences
from chatui.tui.suspending import suspended
from chatui.tui.widgets.pane import Pane
from chatui.tui.widgets.sidebar import Sidebar
from chatui.tui.widgets.workspace import Workspace


@dataclass(frozen=True)
class ScreenFront:
    """It is a `Front`. `perform` runs a command by its name, as its key would."""

    workspace: Workspace
    sidebar: Sidebar
    preferences: Preferences
    perform: Callable[[str], None]

    @property
    def app(self) -> App[Any]:
        return self.workspace.app

    @property
    def pane(self) -> Pane:
        return self.workspace.pane

    @property
    def chat(self) -> Chat:
        return self.pane.chat

    @property
    def conversation(self) -> Conversation:
        return self.chat.conversation

    @property
    def composer(self) -> Composer:
        return self.pane.composer

    @property
    def messages_in_view(self) -> Sequence[Message]:
        return self.pane.transcript.pages.attaching

    def open(self, conversation: Conversation) -> None:
        self.workspace.open(conversation)

    def show(self, text: str) -> None:
        self.pane.warn(text)

    def copy(self, text: str, what: str) -> None:
        self.pane.copy(text, what)

    def confirm_replacing(
        self, name: str, old: str, new: str, warning: str, then: Callable[[bool], None]
    ) -> None:
        from chatui.tui.screens.replace import ConfirmReplace

        self.app.push_screen(ConfirmReplace(name, old, new, warning), lambda yes: then(bool(yes)))

    def suspended(self) -> AbstractContextManager[None]:
        return suspended(self.app)

    def quit(self) -> None:
        self.app.exit()
