"""One turn, from a message through any rounds of tool calls to the stored reply."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import msgspec
from msgspec.structs import asdict

from chatui import limits
from chatui.attachments.files import read_files
from chatui.backends import outcome
from chatui.chat.events import Progressed, ReplyEnded, ReplyStarted
from chatui.chat.members import ChatMembers
from chatui.chat.prompt import usable_parts
from chatui.chat.queue import QueuedTurn
from chatui.chat.recall import When
from chatui.chat.tool_use import unanswered
from chatui.chat.writing.loops import ending_loops
from chatui.chat.writing.recorder import ReplyRecorder
from chatui.chat.writing.whole_document import prepare_documents
from chatui.conversation.message import Message, new_id
from chatui.conversation.parts import (
    Document,
    Media,
    Parts,
    marked_for_recall,
    recalled,
    what_is_left_out,
    with_passages,
    words,
)
from chatui.conversation.summaries import end_of_talk, summary_settings
from chatui.errors import (
    CancelledBeforeStart,
    ChatuiError,
    ContextOverflow,
    MessageTooLong,
    ReplyNotStarted,
)
from chatui.models.pool import Model
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import Turn
from chatui.protocol.messages import (
    Accepted,
    AnswerNow,
    Constraint,
    Finished,
    Generate,
    Loaded,
)
from chatui.settings import AnswerFormat, Decoding, Reasoning, Sampling, resolve


class Exchange:
    """If it raises `ReplyNotStarted`, the conversation is as it was. Else what came is kept."""

    def __init__(
        self, chat: ChatMembers, turn: QueuedTurn[Any], logprobs: int | None = None
    ) -> None:
        self.chat = chat
        self.turn = turn
        self.writing: Message | None = None
        """The reply that is being written."""
        self.first_index = 0
        """Of the messages that it adds."""
        self._conversation = chat.conversation
        self._logprobs = logprobs
        self._stopped_reply = ""
        turn.interrupt = self._interrupt

    async def send(self, parts: Parts, files: Sequence[str]) -> Message:
        """As `ask`, with files before the message."""
        if files:
            with _as_refusal():
                parts = (*await asyncio.to_thread(read_files, list(files)), *parts)
        return await self.ask(parts)

    async def submit(self, draft: Parts) -> Message:
        """As `ask`, with the files that the draft mentions."""
        return await self.ask(await self.chat.planner.parts_for(draft))

    async def ask(self, parts: Parts, *, at: int | None = None, recall: bool = True) -> Message:
        """Add a message and answer it. With `at`, it is another version of the one there.

        Without `recall`, it keeps the passages that it has, and gets no others.
        """
        question = Message(role="user", parts=with_passages(parts) if recall else parts)
        earlier = question if at is None else self._conversation.messages[at]
        if earlier.kind == "summary_request":
            question.kind = earlier.kind
            question.pinned = earlier.pinned
        # Media that were in the conversation already are only named to a model that lacks them.
        if any(isinstance(p, Media) and (at is None or p not in earlier.parts) for p in parts):
            with _as_refusal():
                info = await self.chat.models.current.load(self.chat.events.emit)
                question.parts = usable_parts(info, question.parts)
        with self._branching(at):
            self._conversation.append(question)
            if at is None and (left_out := what_is_left_out(parts)):
                self.chat.events.warn(left_out)
            try:
                return await self._answer_question(question, recall=recall)
            except ReplyNotStarted:
                self._conversation.retract()
                raise

    async def regenerate(self, *, at: int | None = None, opening: Turn | None = None) -> Message:
        """Write a reply again, as a branch beside it: the last, or the one at or after `at`."""
        messages = self._conversation.messages
        if not messages:
            raise ReplyNotStarted("There is no reply to write again yet.")
        at = end_of_talk(messages) - 1 if at is None else at
        reply_index = at if messages[at].role == "assistant" else at + 1
        with self._branching(reply_index):
            return await self.answer(opening)

    async def continue_reply(self) -> Message:
        """Go on with a reply that was cut off. What it was stays as a branch."""
        messages = self._conversation.messages
        if unanswered(self._conversation):
            self.begin()
            return await self._use_tools(next(m for m in reversed(messages) if m.calls))
        if not messages or messages[-1].role != "assistant":
            return await self.regenerate()
        last = messages[end_of_talk(messages) - 1]
        if not (last.provenance and last.provenance.finish_reason == "stop"):
            return await self.regenerate(opening=last.as_turn())
        if last.lacks_answer:
            return await self.answer_from_thinking()
        raise ReplyNotStarted("The last reply is complete.", "Send a message to ask for more.")

    async def answer_from_thinking(self) -> Message:
        """Have a reply that ended inside its thinking give its answer."""
        messages = self._conversation.messages
        if not (messages and messages[-1].lacks_answer):
            raise ReplyNotStarted("The model isn't thinking.")
        thought = messages[-1].as_turn()
        with self._branching(len(messages) - 1):
            return await self.answer(thought, reasoning_budget=0)

    async def answer(
        self, opening: Turn | None = None, question: Message | None = None, **settings: object
    ) -> Message:
        """Reply to the conversation as it stands. A `question` at its end gets its passages."""
        self.chat.tools.retell()
        reply = await self._generate(opening, question, settings)
        if reply.kind == "summary" or self._conversation.comparison_entry():
            return reply
        return await self._use_tools(reply)

    async def answer_now(self) -> None:
        """Have the reply that is under way stop thinking, or stop waiting for new adapters."""
        if self.writing:
            request = AnswerNow(new_id(), self.writing.id)
            await outcome(self.chat.models.current.backend, request, Finished)

    def stop_reply(self) -> None:
        """Unlike cancelling the turn, this never takes its question back."""
        if self.writing and (model := self.chat.models.chosen):
            self._stopped_reply = self.writing.id
            model.backend.cancel(self.writing.id)

    def _interrupt(self) -> None:
        self.stop_reply()
        self.chat.tools.stop()
        if model := self.chat.models.chosen:
            model.backend.cancel_load()

    @property
    def _question(self) -> str:
        questions = (m for m in reversed(self._conversation.messages) if m.role == "user")
        return next((words(message.parts) for message in questions), "")

    def begin(self) -> None:
        """From here on the turn changes the conversation."""
        if self.turn.is_cancelled:
            raise CancelledBeforeStart
        self.turn.unsent = ()
        self.first_index = len(self._conversation.messages)
        self.chat.events.emit(ReplyStarted())

    @contextmanager
    def _branching(self, at: int | None) -> Iterator[None]:
        """Go on from before `at`, or return to the shown branch if that is refused."""
        self.begin()
        before = self._conversation.place
        if at is not None:
            self._conversation.rewind(at)
            self.first_index = at
        try:
            yield
        except ReplyNotStarted:
            self._conversation.return_to(before)
            raise

    async def _answer_question(self, question: Message, *, recall: bool) -> Message:
        parts = question.parts
        try:
            with _as_refusal():
                was_read = recall and await prepare_documents(self.chat, question, self.turn)
            if question.parts is not parts:
                self._conversation.update(question)
            return await self.answer(question=question if recall and not was_read else None)
        except MessageTooLong:
            # A server's room is only estimated.
            passages = recalled(question.parts)
            documents = [p for p in question.parts if isinstance(p, Document) and not p.for_recall]
            is_local = self.chat.models.current.can(Capability.TOKENIZE)
            if passages and not passages[0].is_notes:
                question.parts = with_passages(question.parts)
                recall = False
            elif documents and not is_local:
                question.parts = marked_for_recall(question.parts, documents)
            else:
                raise
        self._conversation.update(question)
        return await self._answer_question(question, recall=recall)

    async def _use_tools(self, reply: Message) -> Message:
        for _ in range(limits.TOOL_ROUNDS):
            calls = unanswered(self._conversation) if reply.calls else []
            if not (calls and await self.chat.tools.run(calls, self.chat.models.current)):
                return reply
            if self.turn.is_cancelled:
                return reply
            try:
                reply = await self._generate(None, None, {})
            except CancelledBeforeStart:
                return reply
            except ReplyNotStarted as error:  # The message that began the turn stays.
                raise ChatuiError(error.cause, error.hint) from None
        if reply.calls:
            cause = f"The model is still calling tools after {limits.TOOL_ROUNDS} rounds."
            self.chat.events.warn(f"{cause} That is the limit for one message.")
        return reply

    async def _generate(
        self, opening: Turn | None, question: Message | None, settings: dict[str, object]
    ) -> Message:
        with ReplyRecorder(self._conversation) as recorder, ExitStack() as stack:
            reply = self.writing = recorder.reply
            try:
                model = self.chat.models.current
                stack.enter_context(model.in_use())
                request = await self._request(model, reply, opening, question, settings)
                self.chat.events.emit(Progressed())
                if self._stopped_reply != reply.id:
                    async for event in ending_loops(model.backend, request, self._question):
                        if isinstance(event, Loaded):
                            model.info = event.model
                        if isinstance(event, Accepted) and event.warning:
                            self.chat.events.warn(event.warning)
                        recorder.take(event)
                        self.chat.events.emit(event)
                if self.turn.is_cancelled and not recorder.accepted:
                    raise CancelledBeforeStart
            except ChatuiError:
                if recorder.accepted:
                    raise
                with _as_refusal():
                    raise
            finally:
                self.writing = None
        self.chat.events.emit(ReplyEnded())
        return reply

    async def _request(
        self,
        model: Model,
        reply: Message,
        opening: Turn | None,
        question: Message | None,
        settings: dict[str, object],
    ) -> Generate:
        """This is where a plan is committed to the conversation."""
        chat = self.chat
        conversation = self._conversation
        provenance = reply.provenance
        assert provenance
        was_away = not model.is_in_memory
        before = model.info
        info = await model.load(chat.events.emit)
        provenance.model = info.name
        if info.notices and (was_away or (before and before.fitting != info.fitting)):
            chat.events.warn(info.notices[-1])

        await chat.adapters.match_model()
        plan = await chat.planner.plan_prompt(question, recall=When.SENT, without_last=True)
        chat.adapters.commit(plan.adapters)
        conversation.move_window(plan.dialogue.window)
        conversation.note_model(model.source, chat.settings.given_window() or None)
        if question and question.parts != plan.question:
            question.parts = plan.question
            conversation.update(question, durable=False)

        values = chat.settings.values() | settings
        if reply.kind == "summary":
            values |= summary_settings(info.window)
        sampling = resolve(Sampling, values)
        reasoning = resolve(Reasoning, values)
        provenance.adapters = plan.adapters.current
        # As the store gives it back, with lists for tuples.
        provenance.sampling = msgspec.json.decode(
            msgspec.json.encode(asdict(sampling) | asdict(reasoning))
        )
        return Generate(
            reply.id,
            plan.dialogue,
            sampling,
            opening,
            Constraint.of(resolve(AnswerFormat, values)),
            self._logprobs,
            reasoning=reasoning,
            decoding=resolve(Decoding, values),
            may_borrow=not conversation.comparison_entry(),
            quick_swap=chat.settings.options.quick_swap,
        )


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except ReplyNotStarted:
        raise
    except ChatuiError as error:
        kind = MessageTooLong if isinstance(error, ContextOverflow) else ReplyNotStarted
        raise kind(error.cause, error.hint) from error
