"""Messages answered under several set-ups at once, and the user's pick among the replies."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from chatui.chat.session import Session
from chatui.chat.settings import SHARED_BY_SIDES
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import ComparisonEntry, Message, new_id
from chatui.conversation.parts import Parts, with_passages
from chatui.conversation.record import Setup
from chatui.errors import ChatuiError, ReplyNotStarted
from chatui.models.pool import Model
from chatui.settings import Sampling, schema


class Rival(NamedTuple):
    setup: Setup
    model: Model | None = None
    """None for the conversation's own."""


class Tally:
    """How each set-up has done in the comparisons of this run."""

    def __init__(self) -> None:
        self._counts = Counter[tuple[str, str]]()

    def add(self, sides: list[Session], winner: Session | None, step: int = 1) -> None:
        for side in sides:
            result = "tied" if winner is None else "won" if side is winner else "lost"
            self._counts[self._key(side), result] += step

    def of(self, side: Session) -> str:
        counts = ((r, self._counts[self._key(side), r]) for r in ("won", "tied", "lost"))
        return " · ".join(f"{result} {count}" for result, count in counts if count)

    def _key(self, side: Session) -> str:
        own, model = side.conversation, side.models.chosen
        return repr((model and model.source, own.system, own.adapters, side.settings.chosen()))


class ComparisonSide(Conversation):
    """A conversation seen under another set-up. Its turns are saved as a branch of the real one."""

    def __init__(self, home: Conversation, setup: Setup) -> None:
        super().__init__(tables=home.messages.tables, record=home)
        self.messages = home.messages.view()
        self.setup = setup
        self.round = ""
        self._home = home

    @property
    def reply(self) -> Message | None:
        """Its reply in this round, once that has any words."""
        last = self.messages[-1] if self.messages else None
        entry = last.provenance.entry if last and last.provenance else None
        written = (
            last
            and entry
            and entry.round == self.round
            and (last.text or last.reasoning or last.calls)
        )
        return last if written else None

    def comparison_entry(self) -> ComparisonEntry:
        return ComparisonEntry(self.round, self.system)

    def write(self, *, durable: bool = True) -> None:
        if self.messages.unsaved and (reply := self.reply):
            home = self._home.messages
            for message in (
                m for m in self.messages[-2:] if m is reply or m.id in self.messages.unsaved
            ):
                home.graft([message])
                if home[-1].id == message.parent:  # So that it shows after a crash.
                    home.show(message.id, leaf=True)
            self.messages.unsaved.clear()
        self._home.write(durable=durable)


class Comparison:
    """A session for each side. A round is one turn of the `home` session, which waits for them.

    Until a pick, each side goes on from its own replies, and the conversation itself ends with
    those of whichever side came first.
    """

    def __init__(self, home: Session, rivals: list[Rival]) -> None:
        self.home = home
        self.sides: list[Session] = []
        self._round = ""
        self._leaf: str | None = None
        """Where the conversation ended before this round."""
        self._asked = False
        self._turns = 0
        """How many have followed the first, with no pick between."""
        self._before = (home.conversation.setup, home.models.chosen, home.settings.overridden_flags)
        for rival in (Rival(home.conversation.setup), *rivals):
            self.add(rival)

    def add(self, rival: Rival) -> Session:
        if self._turns:
            raise ChatuiError("A new side would lack the earlier replies.", "Pick a side first.")
        side = ComparisonSide(self.home.conversation, rival.setup)
        if any(self.replies):  # The conversation ends with another side's.
            side.messages.rewind(len(side.messages) - 1)
        self.sides.append(session := self.home.sibling(side))
        session.models.chosen = rival.model or session.models.chosen
        return session

    def reply_of(self, session: Session) -> Message | None:
        return self.replies[self.sides.index(session)]

    @property
    def replies(self) -> list[Message | None]:
        return [side.reply for side in self._conversations()]

    def submit(self, draft: Parts) -> None:
        """Have every side answer a new message, in the background."""
        self.home.require_idle()
        if (goes_on := any(self.replies)) and not all(self.replies):
            raise ChatuiError("A side has no reply yet.", "/regenerate, or pick one of the others.")

        async def ask() -> None:
            if not (parts := await self.home.attach(draft)):
                return
            for session in self.sides:
                if session.model.is_in_memory:  # Any other is given only the names of media.
                    parts = await session.check_media(parts)
            if not goes_on:
                self.end_round()
                self._begin_round()
            question = Message(role="user", parts=parts)
            with suppress(ChatuiError):  # Each side meets the same failure, and reports it.
                await self.home.recall_for(question)
            if goes_on:
                await self._answer_in_threads(question.parts)
            else:
                self.home.conversation.append(question)
                self._asked = True
                await self._answer()

        self.home.start(ask, unsent=draft)

    def regenerate(self) -> None:
        """Have every side answer the last message again."""

        async def ask_again() -> None:
            if self._turns:
                return await self._answer_in_threads()
            path = self.home.conversation.messages
            if all(message.role == "assistant" for message in path[-2:]):
                raise ReplyNotStarted("There is no message to answer yet.")
            if not self._round:
                self._begin_round()
            if path[-1].role == "assistant":
                path.rewind(len(path) - 1)
            return await self._answer()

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
        path = conversation.messages
        if reply := next(filter(None, self.replies), None):
            path.show(reply.id)
        elif self._asked and not path.children(path[-1].id):
            question = with_passages(path[-1].parts)
            conversation.retract()
        elif self._round and path:
            path.show(path[-1].id if self._asked or not self._leaf else self._leaf)
        self._round, self._asked, self._turns = "", False, 0
        conversation.save()
        for side in self._conversations():
            side.messages, side.round = path.view(), ""
        return question

    def pick(self, session: Session, *, tie: bool = False) -> None:
        """Go on from this side's reply, and with its set-up. With a `tie`, no side has won."""
        side, home = session.conversation, self.home.conversation
        if not (reply := self.reply_of(session)):
            raise ChatuiError("This side has no reply to pick.")
        self._mark(None if tie else reply, tied=tie)
        home.messages.show(reply.id)
        home.setup, home.window, home.model = side.setup, side.window, side.model
        self.home.models.chosen = session.models.chosen
        self.home.settings.overridden_flags = session.settings.overridden_flags
        home.save()

    def unpick(self) -> None:
        home = self.home
        home.conversation.setup, home.models.chosen, home.settings.overridden_flags = self._before
        self._note_own_model()
        self._mark(None, tied=False)
        home.conversation.save()

    def _mark(self, picked: Message | None, *, tied: bool) -> None:
        for reply in filter(None, self.replies):
            assert reply.provenance
            assert reply.provenance.entry
            reply.provenance.entry.picked, reply.provenance.entry.tied = reply is picked, tied
            self.home.conversation.messages.graft([reply])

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

    def _note_own_model(self) -> None:
        """Without a pick, the conversation reopens with the model that its set-up is for."""
        if model := self.home.models.chosen:
            self.home.conversation.model = model.source

    def _begin_round(self) -> None:
        path = self.home.conversation.messages
        self._leaf = path[-1].id if path else None

    async def _answer(self) -> None:
        home = self.home.conversation
        for side in self._conversations():
            side.messages, side.window = home.messages.view(), home.window
        if not await self._run_round():
            self.home.unsent = self.end_round()

    async def _answer_in_threads(self, question: Parts = ()) -> None:
        """Each side after its own last reply, or without a `question`, in place of that."""
        before = [(side, side.messages[-1].id, side.round) for side in self._conversations()]
        for side in self._conversations():
            if question:
                side.append(Message(role="user", parts=question))
            elif side.messages[-1].role != "user":
                side.messages.rewind(len(side.messages) - 1)
        if await self._run_round():
            self._turns += bool(question)
            return
        for side, leaf, earlier in before:
            side.round = earlier
            side.messages.show(leaf, leaf=True)
            side.messages.unsaved.clear()
        self.home.unsent = with_passages(question)

    async def _run_round(self) -> bool:
        """Whether any side has replied."""
        self._round = new_id()
        self._note_own_model()
        self.home.mark_sent()
        self.home.conversation.save()
        for side in self._conversations():
            side.round = self._round
        for session in self.sides:
            session.start(session.answer)
        await asyncio.gather(*(session.turns.wait() for session in self.sides))
        return any(self.replies)
