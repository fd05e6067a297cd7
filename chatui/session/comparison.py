"""One message answered under several set-ups at once, and the user's pick among the replies."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from chatui.conversation.conversation import Conversation
from chatui.conversation.message import ComparisonEntry, Message, new_id
from chatui.conversation.parts import Parts, with_passages
from chatui.conversation.record import Setup
from chatui.errors import ChatuiError, Refused
from chatui.session.session import Session
from chatui.session.settings import SHARED_BY_SIDES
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
        written = (
            last
            and entry
            and entry.round == self.round
            and (last.text or last.reasoning or last.calls)
        )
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
    """A session for each side. A round is one turn of the `home` session, which waits for them.

    Until a pick, the conversation itself ends with whichever reply came first.
    """

    def __init__(self, home: Session, rivals: list[Setup]) -> None:
        self.home = home
        self.sides: list[Session] = []
        self._round = ""
        self._leaf: str | None = None
        """Where the conversation ended before this round."""
        self._asked = False
        for setup in (home.conversation.setup, *rivals):
            self.add(setup)

    def add(self, setup: Setup) -> Session:
        side = ComparisonSide(self.home.conversation, setup)
        if any(self.replies):  # The conversation ends with another side's.
            side.path.rewind(len(side.path) - 1)
        self.sides.append(self.home.sibling(side))
        return self.sides[-1]

    @property
    def replies(self) -> list[Message | None]:
        return [side.reply for side in self._conversations()]

    def submit(self, draft: Parts) -> None:
        """Have every side answer a new message, in the background."""
        self.home.require_idle()
        if any(self.replies):
            raise ChatuiError("Pick a reply first.", "The conversation goes on from it.")

        async def ask() -> None:
            if parts := await self.home.suit(await self.home.attach(draft)):
                self.end_round()
                self._begin_round()
                question = Message(role="user", parts=parts)
                with suppress(ChatuiError):  # Each side meets the same failure, and reports it.
                    await self.home.recall_for(question)
                self.home.conversation.append(question)
                self._asked = True
                await self._answer()

        self.home.start(ask, unsent=draft)

    def regenerate(self) -> None:
        """Have every side answer the last message again."""

        async def ask_again() -> None:
            path = self.home.conversation.path
            if not any(message.role == "user" for message in path[-2:]):
                raise Refused("There is no message to answer yet.")
            if not self._round:
                self._begin_round()
            if path[-1].role != "user":
                path.rewind(len(path) - 1)
            await self._answer()

        self.stop_then(partial(self.home.start, ask_again))

    def stop(self) -> bool:
        """False if there was nothing to stop."""
        return any([session.stop() for session in (*self.sides, self.home)])  # noqa: C419

    def stop_then(self, then: Callable[[], None]) -> None:
        if self.home.busy:
            self.stop()
        self.home.when_idle(then)

    def end_round(self) -> Parts:
        """Without a pick, go on from the first reply. If none came, the question is taken back."""
        conversation = self.home.conversation
        question: Parts = ()
        path = conversation.path
        if reply := next(filter(None, self.replies), None):
            path.show(reply.id)
        elif self._asked and not path.children(path[-1].id):
            question = with_passages(path[-1].parts)
            conversation.retract()
        elif self._round and path:
            path.show(path[-1].id if self._asked or not self._leaf else self._leaf)
        self._round, self._asked = "", False
        conversation.save()
        for side in self._conversations():
            side.path, side.round = path.view(), ""
        return question

    def pick(self, session: Session) -> None:
        """Go on from this side's reply, and with its set-up."""
        side, home = session.conversation, self.home.conversation
        assert isinstance(side, ComparisonSide)
        if not ((reply := side.reply) and reply.provenance and reply.provenance.entry):
            raise ChatuiError("This side has no reply to pick.")
        reply.provenance.entry.picked = True
        home.path.graft([reply])
        home.path.show(reply.id)
        home.setup, home.window = side.setup, side.window
        self.home.settings.waived = session.settings.waived
        home.save()

    def differences(self, session: Session) -> dict[str, Any]:
        """The sampling values in which this side is unlike some other."""
        own, every = session.settings.sampling(), [side.settings.sampling() for side in self.sides]
        return {
            name: getattr(own, name)
            for name in schema(Sampling)
            if name not in SHARED_BY_SIDES
            and any(getattr(other, name) != getattr(own, name) for other in every)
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

    async def _answer(self) -> None:
        home, self._round = self.home.conversation, new_id()
        self.home.mark_sent()
        home.save()
        for side in self._conversations():
            side.path, side.window, side.round = home.path.view(), home.window, self._round
        for session in self.sides:
            session.start(session.answer)
        await asyncio.gather(*(session.turns.wait() for session in self.sides))
        if not any(self.replies):
            self.home.unsent = self.end_round()
