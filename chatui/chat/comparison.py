"""Messages answered under several set-ups at once, and the user's pick among the replies."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from chatui.chat.app import Undone, UndoStep
from chatui.chat.chat import Chat
from chatui.chat.events import ReplyStarted
from chatui.chat.prompt import usable_parts
from chatui.chat.queue import QueuedTurn
from chatui.chat.recall import When
from chatui.chat.switcher import Rival
from chatui.chat.writing.exchange import Exchange
from chatui.chat.writing.whole_document import prepare_documents
from chatui.conversation.changes import Place
from chatui.conversation.message import Message, new_id
from chatui.conversation.parts import Media, Parts, with_passages
from chatui.conversation.side import ComparisonSide
from chatui.conversation.summaries import end_of_talk, ends_with
from chatui.errors import CancelledBeforeStart, ChatuiError, ReplyNotStarted
from chatui.protocol.dialogue import Window
from chatui.settings import PER_CONVERSATION, schema


class Tally:
    """How each set-up has done in the comparisons of this run."""

    def __init__(self) -> None:
        self._counts = Counter[tuple[str, str]]()

    def add(self, sides: list[Chat], winner: Chat | None, step: int = 1) -> None:
        for side in sides:
            result = "tied" if winner is None else "won" if side is winner else "lost"
            self._counts[self._key(side), result] += step

    def of(self, side: Chat) -> str:
        counts = ((r, self._counts[self._key(side), r]) for r in ("won", "tied", "lost"))
        return " · ".join(f"{result} {count}" for result, count in counts if count)

    def _key(self, side: Chat) -> str:
        own = side.conversation
        model = side.models.chosen
        return repr((model and model.source, own.system, own.adapters, side.settings.chosen()))


class Comparison:
    """A chat for each side. A round is one turn of the `home` chat, which waits for them.

    Until a pick, each side goes on from its own replies, and the conversation itself ends with
    those of whichever side came first.
    """

    def __init__(self, home: Chat, tally: Tally | None = None) -> None:
        home.require_free()
        self.home = home
        self.tally = tally or Tally()
        self.sides: list[Chat] = []
        self.on_reopened: Callable[[], None] = lambda: None
        """Called when a pick is undone."""
        self._round = ""
        self._before_round: Place | None = None
        self._has_asked = False
        self._later_turns = 0
        """How many have followed the first, with no pick between."""
        self._later_question: Parts = ()
        own = Rival(home.conversation.setup)
        for rival in (own, *(home.rivals or [own])):
            self.add(rival)
        home.sides = self.sides

    def add(self, rival: Rival) -> Chat:
        self.home.require_idle()
        if self._later_turns:
            raise ChatuiError("A side can't be added after the first turn.", "Pick a side first.")
        conversation = ComparisonSide(self.home.conversation, rival.setup)
        if any(self.replies):  # The conversation ends with another side's.
            conversation.rewind(len(conversation.messages) - 1)
        side = self.home.sibling(conversation)
        side.models.chosen = rival.model or side.models.chosen
        self.sides.append(side)
        return side

    def remove(self, side: Chat) -> None:
        self.sides.remove(side)
        side.close()

    @property
    def replies(self) -> list[Message | None]:
        return [side.reply for side in self._conversations]

    @property
    def unsaved_question(self) -> Parts:
        """After the first turn, a message is stored only with the first words of a reply."""
        return () if any(self.replies) else self._later_question

    def reply_of(self, side: Chat) -> Message | None:
        return self.replies[self.sides.index(side)]

    def differences(self, side: Chat) -> dict[str, Any]:
        """The settings in which this side is unlike some other."""
        own = side.settings.values()
        every = [each.settings.values() for each in self.sides]
        return {
            name: side.settings.value(setting)
            for name, setting in schema(*PER_CONVERSATION).items()
            if any(o.get(name, setting.default) != own.get(name, setting.default) for o in every)
        }

    def submit(self, draft: Parts) -> QueuedTurn[None]:
        """Have every side answer a new message."""
        self.home.require_idle()
        goes_on = any(self.replies)
        if goes_on and not all(self.replies):
            raise ChatuiError("A side has no reply yet.", "/regenerate, or pick one of the others.")

        async def ask(turn: QueuedTurn[None]) -> None:
            question, window = await self._question_for(draft, turn)
            if turn.is_cancelled:
                raise CancelledBeforeStart
            if goes_on:
                return await self._answer_in_threads(turn, question.parts)
            self._end_round()
            self._before_round = self.home.conversation.place
            self._mark_sent(turn)
            self.home.conversation.move_window(window or self.home.conversation.window)
            self.home.conversation.append(question)
            self._has_asked = True
            return await self._answer(turn)

        return self._start(ask, draft)

    def regenerate(self) -> QueuedTurn[None]:
        """Have every side answer the last message again."""

        async def ask_again(turn: QueuedTurn[None]) -> None:
            if self._later_turns:
                return await self._answer_in_threads(turn)
            conversation = self.home.conversation
            end = end_of_talk(conversation.messages)
            if all(
                message.role == "assistant"
                for message in conversation.messages[max(0, end - 2) : end]
            ):
                raise ReplyNotStarted("There is no message to answer yet.")
            if not self._round:
                self._before_round = conversation.place
            if conversation.messages[end - 1].role == "assistant":
                conversation.rewind(end - 1)
            self._mark_sent(turn)
            return await self._answer(turn)

        if self.home.busy:
            self.stop()
        return self._start(ask_again)

    def stop(self) -> bool:
        """False if there was nothing to stop."""
        stopped = [chat.stop() for chat in (*self.sides, self.home)]
        return any(stopped)

    def pick(self, winner: Chat | None, then: Callable[[Chat], None]) -> None:
        """Go on from a side's reply, and with its set-up. A tie, None, goes on from the first.

        Any side that is still writing is stopped first. `then` is told which side was kept.
        """
        for side in [winner] if winner else self.sides:
            side.require_idle()
        answered = [side for side in self.sides if self.reply_of(side)]
        if not answered or (winner and winner not in answered):
            raise ChatuiError("This side has no reply to pick.")

        def go_on() -> None:
            kept = winner or answered[0]
            self._keep(kept, answered, winner)
            self._leave(kept)
            then(kept)

        self._once_stopped(go_on)

    def abandon(self, then: Callable[[Parts, bool], None]) -> None:
        """Go on from the first reply. `then` gets any unanswered question, and whether one came."""

        def go_back() -> None:
            had_replies = any(self.replies)
            question = self._end_round()
            self._leave(self.sides[0])
            then(question, had_replies)

        self._once_stopped(go_back)

    @property
    def _conversations(self) -> list[ComparisonSide]:
        conversations = (side.conversation for side in self.sides)
        return [each for each in conversations if isinstance(each, ComparisonSide)]

    def _start(
        self, work: Callable[[QueuedTurn[None]], Awaitable[None]], draft: Parts = ()
    ) -> QueuedTurn[None]:
        self.home.turns.add(turn := QueuedTurn(work, draft))
        return turn

    def _once_stopped(self, then: Callable[[], None]) -> None:
        async def later(_: QueuedTurn[None]) -> None:
            then()

        if self.home.busy:
            self.stop()
            self._start(later)
        else:
            then()

    def _leave(self, kept: Chat) -> None:
        others = [side for side in self.sides if side is not kept]
        self.home.rivals = [Rival(side.conversation.setup, side.models.chosen) for side in others]
        self.home.sides = []
        for side in self.sides:
            side.close()

    def _keep(self, kept: Chat, answered: list[Chat], winner: Chat | None) -> None:
        home = self.home
        conversation = self.home.conversation
        setup = conversation.setup
        model = home.models.chosen
        flags = home.settings.overridden_flags
        reply = self.reply_of(kept)
        assert reply
        self._mark(reply if winner else None, tied=not winner)
        self.tally.add(answered, winner)
        conversation.note_model(kept.conversation.model)
        conversation.return_to(Place(reply.id, kept.conversation.window))
        conversation.set_setup(kept.conversation.setup)
        home.models.chosen = kept.models.chosen
        home.settings.overridden_flags = kept.settings.overridden_flags
        home.progress = kept.progress

        def holds() -> bool:
            return home in home.app.chats and ends_with(conversation.messages, reply.id)

        def unpick() -> Undone:
            home.require_free()
            home.models.chosen = model
            home.settings.overridden_flags = flags
            self._note_own_model()
            conversation.set_setup(setup)
            self._mark(None, tied=False)
            self.tally.add(answered, winner, -1)
            home.sides = self.sides
            self.on_reopened()
            return Undone("Pick undone", conversation)

        home.app.undo_steps.append(UndoStep(holds, unpick))

    def _mark(self, picked: Message | None, *, tied: bool) -> None:
        replies = list(filter(None, self.replies))
        for reply in replies:
            assert reply.provenance
            assert reply.provenance.entry
            reply.provenance.entry.picked = reply is picked
            reply.provenance.entry.tied = tied
        self.home.conversation.update(*replies)

    def _end_round(self) -> Parts:
        """Without a pick, go on from the first reply. If none came, the question is taken back."""
        conversation = self.home.conversation
        messages = self.home.conversation.messages
        question: Parts = ()
        if reply := next(filter(None, self.replies), None):
            conversation.show(reply.id)
        elif self._has_asked and messages.children(messages.leaf):
            conversation.show(messages[-1].id)
        elif self._before_round:
            if self._has_asked:
                question = with_passages(messages[-1].parts)
                conversation.retract()
            conversation.return_to(self._before_round)
        self._round = ""
        self._before_round = None
        self._has_asked = False
        self._later_turns = 0
        for side in self._conversations:
            side.follow_home()
            side.round = ""
        return question

    def _note_own_model(self) -> None:
        """Without a pick, the conversation reopens with the model that its set-up is for."""
        if model := self.home.models.chosen:
            self.home.conversation.note_model(model.source)

    def _mark_sent(self, turn: QueuedTurn[None]) -> None:
        turn.unsent = ()
        self.home.events.emit(ReplyStarted())

    async def _question_for(
        self, draft: Parts, turn: QueuedTurn[None]
    ) -> tuple[Message, Window | None]:
        """With its files and its passages, and the window that has room for those."""
        parts = await self.home.planner.parts_for(draft)
        if any(isinstance(part, Media) for part in parts):
            for side in self.sides:
                if side.model.is_in_memory:  # Any other is given only the names of media.
                    parts = usable_parts(await side.model.load(), parts)
        question = Message(role="user", parts=parts)
        has_notes = await prepare_documents(self.home, question, turn)
        if self.home.recall.is_on and not has_notes:
            with suppress(ChatuiError):  # Each side meets the same failure, and reports it.
                plan = await self.home.planner.plan_prompt(question, recall=When.UNHURRIED)
                question.parts = plan.question
                return question, plan.dialogue.window
        return question, None

    async def _answer(self, turn: QueuedTurn[None]) -> None:
        for side in self._conversations:
            side.follow_home()
        if not await self._run_round():
            turn.unsent = self._end_round()

    async def _answer_in_threads(self, turn: QueuedTurn[None], question: Parts = ()) -> None:
        """Each side after its own last reply, or without a `question`, in place of that."""
        self._mark_sent(turn)
        before = [(side, side.place, side.round) for side in self._conversations]
        for side in self._conversations:
            if question:
                side.append(Message(role="user", parts=question))
            elif side.messages[-1].role != "user":
                side.rewind(len(side.messages) - 1)
        self._later_question = with_passages(question)
        has_replies = await self._run_round()
        self._later_question = ()
        if not has_replies:
            for side, place, earlier_round in before:
                side.drop_round(place, earlier_round)
            turn.unsent = with_passages(question)
        elif question:
            self._later_turns += 1

    async def _run_round(self) -> bool:
        """Whether any side has replied."""

        async def answer(exchange: Exchange) -> Message:
            exchange.begin()
            return await exchange.answer()

        self._round = new_id()
        self._note_own_model()
        for conversation in self._conversations:
            conversation.round = self._round
        for side in self.sides:
            side.start_reply(answer)
        await asyncio.gather(*(side.turns.wait() for side in self.sides))
        return any(self.replies)
