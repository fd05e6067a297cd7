"""One conversation's turn, from the draft through any tool rounds to the stored reply."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack, aclosing, contextmanager
from itertools import takewhile

from msgspec.structs import replace

from chatui import limits
from chatui.attachments.files import attach
from chatui.backends import outcome
from chatui.chat import events
from chatui.chat.adapters import loadable_adapters, match_adapters
from chatui.chat.media import usable_parts
from chatui.chat.progress import ReplyProgress
from chatui.chat.recall import Recall
from chatui.chat.recorder import ReplyRecorder
from chatui.chat.settings import ConversationSettings, constraint_of
from chatui.chat.tool_use import ToolUse, unanswered
from chatui.conversation import context_window
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message, Provenance, new_id
from chatui.conversation.parts import (
    Media,
    Parts,
    embedded,
    from_text,
    recalled,
    render,
    with_passages,
    words,
)
from chatui.conversation.summaries import summary_sampling
from chatui.errors import (
    CancelledBeforeStart,
    ChatuiError,
    ContextOverflow,
    MessageTooLong,
    ReplyNotStarted,
)
from chatui.models.pool import Model, ModelPool
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import Dialogue, TemplateOptions, Turn
from chatui.protocol.messages import AnswerNow, Finished, Generate, Loaded, Prefill, WindowMoved
from chatui.settings.schema import Overrides
from chatui.tools.toolbox import Toolbox


class Responder:
    def __init__(
        self, models: ModelPool, conversation: Conversation, toolbox: Toolbox | None = None
    ) -> None:
        self.models = models
        self.conversation = conversation
        self.settings = ConversationSettings(models, conversation)
        self.listener: Callable[[events.SessionEvent], object] = lambda _: None
        """Told of each event after the conversation has taken it in."""
        self.tools = ToolUse(toolbox or Toolbox(models.settings.config), self._observe)
        self.recall = Recall(self._observe)
        self.progress = ReplyProgress()
        self.top_logprobs: int | None = None
        """How many alternatives each token of a reply comes with; None for no logprobs."""
        self.reply: Message | None = None
        """The reply that is being written."""
        self.unsent: Parts = ()
        """A draft that has left the front or the queue, and isn't a message yet."""
        self.busy = self._stopped = False
        """Whether a turn runs in the background, and whether that has been told to stop."""
        self._cancelled_reply = ""

    @property
    def model(self) -> Model:
        return self.models.current

    @property
    def is_stopped(self) -> bool:
        return self.busy and self._stopped

    @property
    def reads_ahead(self) -> bool:
        return self.settings.sampling().read_ahead and self.model.can(Capability.KV_CACHE)

    async def send(
        self, message: str | Parts, *, at: int | None = None, recall: bool = True
    ) -> Message:
        """Add a message and answer it. With `at`, it is another version of the one there.

        Without `recall`, it keeps the passages that it has, and gets no others.
        """
        parts = from_text(message) if isinstance(message, str) else message
        parts = with_passages(parts) if recall else parts
        earlier = () if at is None else self.conversation.messages[at].parts
        if any(isinstance(part, Media) and part not in earlier for part in parts):
            parts = await self.check_media(
                parts
            )  # What was in the conversation already is only named.
        with self._branching(at):
            question = self.conversation.append(Message(role="user", parts=parts))
            try:
                return await self._answer_question(question, recall=recall)
            except ReplyNotStarted:
                self.conversation.retract()
                raise

    async def _answer_question(self, question: Message, *, recall: bool) -> Message:
        try:
            return await self.answer(recall=recall)
        except MessageTooLong:
            if not recalled(question.parts):
                raise
        question.parts = with_passages(question.parts)  # A server's room is only estimated.
        self.conversation.messages.touch(question)
        return await self.answer()

    async def attach(self, draft: Parts) -> Parts:
        """The draft with its files, or nothing if the turn was stopped while they were read."""
        try:
            parts = await asyncio.to_thread(attach, draft) if "@" in words(draft) else draft
        except ChatuiError as error:
            raise ReplyNotStarted(error.cause, error.hint) from None
        return () if self.is_stopped else parts

    async def check_media(self, parts: Parts) -> Parts:
        """Refuses media that the model can't take."""
        if not any(isinstance(part, Media) for part in parts):
            return parts
        try:
            return usable_parts(await self.model.load(self._observe), parts)
        except ChatuiError as error:
            raise ReplyNotStarted(error.cause, error.hint) from None

    async def regenerate(self, *, at: int | None = None, opening: Turn | None = None) -> Message:
        """Write a reply again, as a branch beside it: the last, or the one at or after `at`."""
        path = self.conversation.messages
        if not path:
            raise ReplyNotStarted("There is no reply to write again yet.")
        at = len(path) - 1 if at is None else at
        with self._branching(at + (path[at].role != "assistant")):
            return await self.answer(opening)

    async def begin_reply_with(self, text: str) -> Message:
        """Write the last reply again, beginning with the user's words."""
        return await self.regenerate(opening=Turn("", "assistant", text))

    async def continue_reply(self) -> Message:
        """Go on with a reply that was cut off. What it was stays as a branch."""
        path = self.conversation.messages
        if unanswered(self.conversation):
            return await self._use_tools(next(m for m in reversed(path) if m.calls))
        if not path or path[-1].role != "assistant":
            return await self.regenerate()
        if path[-1].provenance and path[-1].provenance.finish_reason == "stop":
            if path[-1].lacks_answer:
                return await self.answer_from_thinking()
            raise ReplyNotStarted(
                "The last reply ended by itself.", "Send a message to ask for more."
            )
        return await self.regenerate(opening=path[-1].as_turn())

    async def answer_from_thinking(self) -> Message:
        """Have a reply that ended inside its thinking give its answer."""
        path = self.conversation.messages
        if not (path and path[-1].lacks_answer):
            raise ReplyNotStarted("The model isn't thinking.")
        thought = path[-1].as_turn()
        with self._branching(len(path) - 1):
            return await self.answer(thought, at_once=True)

    async def answer_now(self) -> None:
        """Have the reply that is under way stop thinking, or stop waiting for new adapters."""
        if self.reply:
            await outcome(self.model.backend, AnswerNow(new_id(), self.reply.id), Finished)

    async def answer(
        self, opening: Turn | None = None, *, at_once: bool = False, recall: bool = False
    ) -> Message:
        """Reply to the conversation as it stands, through any rounds of tool calls."""
        self.mark_sent()
        self.tools.retell()
        changes = {"reasoning_budget": 0} if at_once else {}
        is_summary = any(message.asks_for_summary for message in self.conversation.messages[-1:])
        reply = await self._generate(opening, changes, recall=recall)
        return (
            reply
            if is_summary or self.conversation.comparison_entry()
            else await self._use_tools(reply)
        )

    async def _use_tools(self, reply: Message) -> Message:
        for _ in range(limits.TOOL_ROUNDS):
            calls = unanswered(self.conversation) if reply.calls else []
            if not (calls and await self.tools.run(self.conversation, calls, self.model)):
                return reply
            if self.is_stopped:
                return reply
            try:
                reply = await self._generate()
            except CancelledBeforeStart:
                return reply
            except ReplyNotStarted as error:  # The message that began the turn stays.
                raise ChatuiError(error.cause, error.hint) from None
        if reply.calls:
            cause = f"The model is still calling tools after {limits.TOOL_ROUNDS} rounds."
            self.listener(events.Warned(f"{cause} That is the limit for one message."))
        return reply

    async def _generate(
        self, opening: Turn | None = None, changes: Overrides | None = None, *, recall: bool = False
    ) -> Message:
        """If this fails midway, what came is kept."""
        conversation = self.conversation
        provenance = Provenance(
            adapters=conversation.adapters, entry=conversation.comparison_entry()
        )
        with ReplyRecorder(conversation, provenance) as recorder, ExitStack() as stack:
            reply = self.reply = recorder.reply
            try:
                stack.enter_context((model := self.model).in_use())
                was_away, info = not model.is_in_memory, await model.load(self._observe)
                provenance.model = info.name
                if was_away and info.notices:
                    self.listener(events.Warned(info.notices[-1]))
                if recall:
                    await self.recall_for(conversation.messages[-2])
                dialogue = await self.dialogue(without_last=True)
                if any(message.asks_for_summary for message in conversation.messages[-2:-1]):
                    changes = summary_sampling(info.window)
                sampling = provenance.sampling = replace(self.settings.sampling(), **changes or {})
                provenance.adapters, conversation.model = conversation.adapters, model.source
                conversation.ctx_size = self.settings.given_window() or conversation.ctx_size
                constraint, count = constraint_of(sampling), self.top_logprobs
                request = Generate(reply.id, dialogue, sampling, opening, constraint, count)
                request = replace(request, may_borrow=not conversation.comparison_entry())
                self.listener(events.Progressed())
                if self._cancelled_reply != reply.id:
                    async for event in model.backend.request(request):
                        recorder.take(event)
                        self._observe(event)
                if self.is_stopped and not recorder.accepted:
                    raise CancelledBeforeStart("It was stopped.")
            except ChatuiError as error:
                if recorder.accepted or isinstance(error, CancelledBeforeStart):
                    raise
                kind = MessageTooLong if isinstance(error, ContextOverflow) else ReplyNotStarted
                raise kind(error.cause, error.hint) from error
            finally:
                self.reply = None
        self.listener(events.ReplyEnded())
        return reply

    async def recall_for(self, question: Message) -> None:
        """Give it its passages. It is the latest of the user's messages, or is to be the next."""
        conversation = self.conversation
        if not self.recall.is_on(self.settings):
            return
        dialogue = await self.dialogue()
        turns = takewhile(lambda turn: turn.id != question.id, dialogue.turns)
        dialogue = replace(dialogue, turns=(*turns, question.as_turn()))
        await self.recall.add_to(question, dialogue, conversation, self.model, self.settings)
        if recalled(question.parts) and question.id in conversation.messages.known:
            conversation.messages.touch(question)

    def mark_sent(self) -> None:
        self.unsent = ()
        self.listener(events.ReplyStarted())

    async def dialogue(self, *, without_last: bool = False) -> Dialogue:
        """The conversation as the model would get it now."""
        model, conversation = self.model, self.conversation
        window = (await model.load()).window
        await self.match_adapters()
        adapters = await loadable_adapters(model, conversation, self.listener)
        dialogue = context_window.dialogue(conversation, window, without_last=without_last)
        return replace(dialogue, adapters=adapters, options=await self.template_options())

    async def template_options(self) -> TemplateOptions:
        tools = await self.tools.offer(self.conversation, self.model)
        return TemplateOptions.of(self.settings.sampling(), tools)

    async def match_adapters(self) -> None:
        await match_adapters(self.model, self.conversation, self.listener)

    async def prefill(self, draft: Parts = (), *, paused: bool = True) -> None:
        """Fill the cache with the conversation, and a draft, as the next turn will need them."""
        conversation, model = self.conversation, self.model
        last = conversation.messages[-1] if conversation.messages else None
        if not draft and last and last.reasoning and last.is_unfinished:
            return  # The next turn's prompt may lack the thinking that /continue needs.
        if self.reads_ahead and (
            draft or conversation.messages or conversation.system or conversation.tools
        ):
            request = Prefill(
                new_id(), await self.dialogue(), render(draft), paused, embedded(draft)
            )
            if not self.reply:  # One may have begun meanwhile.
                async with aclosing(model.backend.request(request)) as stream:
                    async for event in stream:
                        if isinstance(event, WindowMoved):
                            conversation.window = event.window
                        self.progress.take_prefill(event)
                        self.listener(event)

    def stop_reply(self) -> None:
        if self.reply and self.models.chosen:
            self._cancelled_reply = self.reply.id
            self.model.backend.cancel(self.reply.id)

    @contextmanager
    def _branching(self, at: int | None) -> Iterator[None]:
        """Go on from before `at`, or return to the shown branch if that is refused."""
        path = self.conversation.messages
        leaf = path[-1].id if path else None
        if at is not None:
            path.rewind(at)
        try:
            yield
        except ReplyNotStarted:
            if leaf:
                path.show(leaf, leaf=True)
            self.conversation.save()
            raise

    def _observe(self, event: events.SessionEvent) -> None:
        if isinstance(event, Loaded):
            self.model.info = event.model
        self.progress.take(event)
        self.listener(event)
