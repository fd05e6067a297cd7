"""What a command is, and what it needs of the front that runs it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from chatui.chat.chat import Chat
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import Part, Parts
from chatui.errors import ChatuiError
from chatui.models.pool import UNAVAILABLE, ModelChoice
from chatui.protocol.capabilities import Capability

Values = Mapping[str, str]
"""A command's possible first arguments, with a line about each."""


class DraftEditor(Protocol):
    """Where the next message is being written."""

    @property
    def draft(self) -> Parts: ...

    def rewrite(self, draft: Parts) -> None: ...

    def add(self, part: Part) -> None: ...

    def mention(self, path: str) -> None: ...

    async def add_output(self, running: Awaitable[Part]) -> bool:
        """Whether the user has asked to send the draft while this waited."""

    def submit(self) -> None: ...


class Front(Protocol):
    """Remarks and warnings reach it as the chat's events."""

    @property
    def chat(self) -> Chat: ...

    @property
    def composer(self) -> DraftEditor: ...

    @property
    def messages_in_view(self) -> Sequence[Message]: ...

    def open(self, conversation: Conversation) -> None:
        """Make its chat the active one."""

    def show(self, text: str) -> None:
        """For a listing, which may have many lines."""

    def copy(self, text: str, what: str) -> None: ...

    def confirm_replacing(
        self, name: str, old: str, new: str, warning: str, then: Callable[[bool], None]
    ) -> None: ...

    def suspended(self) -> AbstractContextManager[None]:
        """Hands the terminal to another program."""

    def quit(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Command:
    """Something that a user can ask for by `/name`, and on the screen by a key too."""

    name: str
    help: str
    handler: Callable[[Front, str], object] | None
    """None if it needs the screen."""
    keys: tuple[str, ...] = ()
    argument: str = ""
    """How its argument is written in the help, if it takes one."""
    section: str = ""
    aliases: tuple[str, ...] = ()
    values: Callable[[Chat], Values | Callable[[], Values]] = lambda _: {}
    """What its argument completes to, or a slow way to get that."""
    path_ending: str | None = None
    """If its argument can be a path, how the names of the files that it takes end."""
    changes_history: bool = False
    needs: Capability | None = None

    @property
    def usage(self) -> str:
        return f"/{self.name} {self.argument}".rstrip()

    def about(self, models: ModelChoice) -> str:
        return UNAVAILABLE.capitalize() if models.lacks(self.needs) else self.help

    def check(self, chat: Chat) -> None:
        if self.changes_history:
            require_no_comparison(chat)
        if self.needs and chat.models.lacks(self.needs):
            chat.model.require(self.needs, f"/{self.name}")

    def run(self, front: Front, argument: str = "") -> None:
        if self.handler is None:
            hint = "/help lists what works here."
            raise ChatuiError(f"/{self.name} works only in the full chat.", hint)
        self.check(front.chat)
        self.handler(front, argument)


def require_no_comparison(chat: Chat) -> None:
    if chat.conversation.comparison_entry():
        raise ChatuiError("That can't be done in a comparison.", "Pick a reply, or leave it.")


def listing(values: Values) -> str:
    return "\n".join(f"{name}: {about}" if about else name for name, about in values.items())
