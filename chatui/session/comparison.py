"""One message answered under several set-ups at once, and the user's pick among the replies."""

from collections.abc import Iterator
from typing import Any

from chatui.conversation.conversation import Conversation
from chatui.conversation.message import ComparisonEntry, Message, new_id
from chatui.conversation.parts import Parts
from chatui.conversation.record import Setup
from chatui.errors import ChatuiError
from chatui.session.chat import Chat
from chatui.settings import Sampling, schema


class ComparisonSide(Conversation):
    """A conversation seen under another set-up. Its reply is saved as a branch of the real one."""

    def __init__(self, home: Conversation, setup: Setup) -> None:
        super().__init__(tables=home.path.tables, record=home)
        self.path = home.path.view()
        self.setup = setup
        self.round = ""
        self._home = home

    @property
    def reply(self) -> Message | None:
        """Its reply in this round, once that has any words."""
        last = self.path[-1] if self.path else None
        entry = last.provenance.entry if last and last.provenance else None
        written = last and entry and entry.round == self.round and (last.text or last.reasoning)
        return last if written else None

    def entry(self) -> ComparisonEntry:
        return ComparisonEntry(self.round, self.system)

    def write(self, *, durable: bool = True) -> None:
        if self.path.unsaved and (reply := self.reply):
            home = self._home.path
            home.graft([reply])
            if home[-1].id == reply.parent:  # So that it shows after a crash.
                home.show(reply.id)
            self._home.model = self.model
            self.path.unsaved.clear()
        self._home.write(durable=durable)


class Comparison:
    """Until a pick, the conversation itself ends with whichever reply came first."""

    def __init__(self, home: Chat, rivals: list[Setup]) -> None:
        self.home = home
        self.sides: list[Chat] = []
        self._round = ""
        self._leaf: str | None = None
        """Where the conversation ended before this round."""
        self._asked = False
        for setup in (home.conversation.setup, *rivals):
            self.add(setup)

    def add(self, setup: Setup) -> Chat:
        side = ComparisonSide(self.home.conversation, setup)
        if any(self.replies):  # The conversation ends with another side's.
            side.path.rewind(len(side.path) - 1)
        self.sides.append(self.home.about(side))
        return self.sides[-1]

    @property
    def replies(self) -> list[Message | None]:
        return [side.reply for side in self._conversations()]

    def ask(self, parts: Parts) -> None:
        """Get the sides ready to answer a new message."""
        if any(self.replies):
            raise ChatuiError("Pick a reply first.", "The conversation goes on from it.")
        self.end_round()
        self._begin_round()
        self.home.conversation.append(Message(role="user", parts=parts))
        self._asked = True
        self._line_up()

    def ask_again(self) -> None:
        """Get the sides ready to answer the last message again."""
        path = self.home.conversation.path
        if not any(message.role == "user" for message in path[-2:]):
            raise ChatuiError("There is no message to answer yet.")
        if not self._round:
            self._begin_round()
        if path[-1].role != "user":
            path.rewind(len(path) - 1)
        self._line_up()

    def end_round(self) -> Parts:
        """Without a pick, go on from the first reply. If none came, the question is taken back."""
        conversation = self.home.conversation
        question: Parts = ()
        path = conversation.path
        if reply := next(filter(None, self.replies), None):
            path.show(reply.id)
        elif self._asked and not path.children(path[-1].id):
            question = path[-1].parts
            conversation.retract()
        elif self._round and path:
            path.show(path[-1].id if self._asked or not self._leaf else self._leaf)
        self._round, self._asked = "", False
        conversation.save()
        for side in self._conversations():
            side.path, side.round = path.view(), ""
        return question

    def pick(self, chat: Chat) -> None:
        """Go on from this side's reply, and with its set-up."""
        side, home = chat.conversation, self.home.conversation
        assert isinstance(side, ComparisonSide)
        if not ((reply := side.reply) and reply.provenance and reply.provenance.entry):
            raise ChatuiError("This side has no reply to pick.")
        reply.provenance.entry.picked = True
        home.path.graft([reply])
        home.path.show(reply.id)
        home.setup, home.window = side.setup, side.window
        self.home.tuning.waived = chat.tuning.waived
        home.save()

    def differences(self, chat: Chat) -> dict[str, Any]:
        """The sampling values in which this side is unlike some other."""
        own, every = chat.tuning.sampling(), [side.tuning.sampling() for side in self.sides]
        return {
            name: getattr(own, name)
            for name in schema(Sampling)
            if any(getattr(other, name) != getattr(own, name) for other in every)
        }

    def _conversations(self) -> Iterator[ComparisonSide]:
        return (
            side.conversation
            for side in self.sides
            if isinstance(side.conversation, ComparisonSide)
        )

    def _begin_round(self) -> None:
        path = self.home.conversation.path
        self._leaf = path[-1].id if path else None

    def _line_up(self) -> None:
        home, self._round = self.home.conversation, new_id()
        home.save()
        for side in self._conversations():
            side.path, side.window, side.round = home.path.view(), home.window, self._round
