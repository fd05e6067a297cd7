"""What can be done in a conversation with a model: the steps that every front shares."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from pathlib import Path

from msgspec.structs import replace

from chatui.backends import outcome
from chatui.conversation import context_window
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message, Provenance, new_id
from chatui.conversation.parts import Parts, from_text
from chatui.errors import ChatuiError, Refused
from chatui.protocol.dialogue import Adapter, Dialogue, Turn, Window
from chatui.protocol.messages import (
    Count,
    Counted,
    Event,
    Finished,
    Forget,
    Generate,
    LoadAdapters,
    Loaded,
    ModelInfo,
    Prefill,
    Preview,
    Previewed,
    Task,
)
from chatui.session.constraints import constraint_of
from chatui.session.host import Host
from chatui.session.recorder import ReplyRecorder
from chatui.session.settings import ConversationSettings
from chatui.settings import Sampling

Observer = Callable[[Event], None]
"""Told of each event after the conversation has taken it in."""


def thinking_of(sampling: Sampling) -> bool | None:
    return {"on": True, "off": False}.get(sampling.reasoning)


class Chat:
    """One conversation with the host's model."""

    def __init__(self, host: Host, conversation: Conversation) -> None:
        self.host = host
        self.conversation = conversation
        self.tuning = ConversationSettings(host, conversation)
        self.reply: Message | None = None
        """The reply that is being written."""
        self.top_logprobs: int | None = None
        """How many alternatives a reply's tokens come with, if they are to have logprobs."""
        self._stopping = False

    def about(self, conversation: Conversation) -> "Chat":
        """Another conversation, with the flags that still apply to this one."""
        chat = Chat(self.host, conversation)
        chat.tuning.waived = set(self.tuning.waived)
        return chat

    async def send(
        self, message: str | Parts, observe: Observer, *, at: int | None = None
    ) -> Message:
        """With `at`, the message is another version of the one at that index."""
        parts = from_text(message) if isinstance(message, str) else message
        with self._branching(at):
            self.conversation.append(Message(role="user", parts=parts))
            try:
                return await self.answer(observe)
            except Refused:
                self.conversation.retract()
                raise

    async def regenerate(
        self, observe: Observer, *, at: int | None = None, opening: Turn | None = None
    ) -> Message:
        """Write a reply again, as a branch beside it: the last, or the one at or after `at`."""
        path = self.conversation.path
        if not path:
            raise Refused("There is no reply to write again yet.")
        at = len(path) - 1 if at is None else at
        with self._branching(at + (path[at].role == "user")):
            return await self.answer(observe, opening)

    async def start_with(self, words: str, observe: Observer) -> Message:
        """Write the last reply again, beginning with the user's words."""
        return await self.regenerate(observe, opening=Turn("", "assistant", words))

    async def carry_on(self, observe: Observer) -> Message:
        """Go on with a reply that was cut off. What it was stays as a branch."""
        path = self.conversation.path
        if not path or path[-1].role == "user":
            return await self.regenerate(observe)
        if path[-1].provenance and path[-1].provenance.finish_reason == "stop":
            raise Refused("The last reply ended by itself.", "Send a message to ask for more.")
        return await self.regenerate(observe, opening=path[-1].as_turn())

    def rewrite_reply(self, index: int, text: str) -> None:
        """Put the user's own version of a reply beside it."""
        self.conversation.path.rewind(index)
        self.conversation.append(Message(role="assistant", parts=from_text(text)))
        self.conversation.save()

    async def answer(self, observe: Observer, opening: Turn | None = None) -> Message:
        """Reply to the conversation as it stands. If that fails midway, what came is kept."""
        conversation = self.conversation
        provenance = Provenance(adapters=conversation.adapters, entry=conversation.entry())
        self._stopping = False
        with ReplyRecorder(conversation, provenance) as recorder:
            reply = self.reply = recorder.reply
            try:
                model = await self.host.load(observe)
                provenance.model, provenance.sampling = model.name, self.tuning.sampling()
                conversation.model = self.host.source
                observe(Loaded(reply.id, model))
                dialogue = self._framed(
                    model, await self._in_use(provenance.adapters), without_last=True
                )
                constraint = constraint_of(provenance.sampling)
                request = Generate(
                    reply.id, dialogue, provenance.sampling, opening, constraint, self.top_logprobs
                )
                if not self._stopping:
                    async for event in self.host.backend.request(request):
                        recorder.take(event)
                        observe(event)
            except ChatuiError as error:
                if recorder.accepted:
                    raise
                raise Refused(error.cause, error.hint) from error
            finally:
                self.reply = None
        return reply

    def stop(self) -> None:
        if self.reply:
            self._stopping = True
            self.host.backend.cancel(self.reply.id)

    async def toggle_pin(self, message: Message) -> bool:
        """Whether the message is now pinned."""
        conversation, path = self.conversation, self.conversation.path
        model = await self.host.load()
        window = model.window
        if (
            not (message.pinned or model.remote)
            and (index := path.position(message.id)) is not None
        ):
            turns = [path[at].as_turn() for at in context_window.pinned_indices(path, index)]
            dialogue = context_window.dialogue_of(conversation, turns, Window())
            request = Preview(new_id(), dialogue, fit=False)
            needed = len((await outcome(self.host.backend, request, Previewed)).tokens)
            if needed > window // 2:
                raise ChatuiError(
                    f"With that exchange, the system prompt and pins would take {needed:,} tokens: "
                    f"over half of the {window:,}-token window.",
                    "Unpin another, or raise --ctx-size.",
                )
        if path.find(message.id):  # It may have been deleted while this waited for the engine.
            message.pinned = not message.pinned
            path.touch(message)
            conversation.save()
        return message.pinned

    async def use_adapters(self, adapters: Sequence[Adapter]) -> None:
        """Change the set for the next reply, unless the engine can't load what is new in it."""
        conversation = self.conversation
        known = {adapter.path for adapter in conversation.adapters}
        if new := [adapter for adapter in adapters if adapter.path not in known]:
            await self._complete(LoadAdapters(new_id(), await self._loadable(new)))
        conversation.adapters = tuple(adapters)
        conversation.save()

    async def unload_adapter(self, path: Path) -> None:
        """Free its memory, and stop listing it if it was added by hand."""
        await self._complete(LoadAdapters(new_id(), unload=(self.host.adapters.forget(path),)))

    async def forget(self, conversation: str) -> None:
        """Have the engine drop a deleted conversation's cells, so that it can't save them again."""
        await self._complete(Forget(new_id(), conversation))

    async def read_ahead(self, observe: Observer, draft: str = "", *, paused: bool = True) -> None:
        """Have the engine read the conversation, and a draft, as the next turn will need them."""
        conversation, host = self.conversation, self.host
        wanted = self.tuning.sampling().read_ahead and not host.remote
        if not (wanted and (draft or conversation.path or conversation.system)):
            return
        request = Prefill(new_id(), await self.dialogue(), draft, paused)
        if not self.reply:  # One may have begun meanwhile.
            async with aclosing(host.backend.request(request)) as events:
                async for event in events:
                    observe(event)

    async def preview(self) -> Previewed:
        """The prompt that `answer` would read."""
        request = Preview(new_id(), self._framed(await self.host.load()))
        return await outcome(self.host.backend, request, Previewed)

    async def count(self, texts: Sequence[str]) -> tuple[int, ...]:
        """How many tokens each has."""
        return (await outcome(self.host.backend, Count(new_id(), tuple(texts)), Counted)).counts

    async def dialogue(self) -> Dialogue:
        """The conversation as an engine would get it now."""
        model, adapters = await self.host.load(), await self._loadable(self.conversation.adapters)
        return self._framed(model, adapters)

    async def check_constraint(self) -> None:
        """Refuse a faulty schema or grammar now, by asking for a reply of no tokens."""
        sampling = self.tuning.sampling()
        if (constraint := constraint_of(sampling)) and not (await self.host.load()).remote:
            dialogue = context_window.dialogue_of(Conversation(), [Turn("", "user", "")], Window())
            sampling = replace(sampling, max_tokens=0)
            await self._complete(Generate(new_id(), dialogue, sampling, constraint=constraint))

    def _framed(
        self, model: ModelInfo, adapters: tuple[Adapter, ...] = (), *, without_last: bool = False
    ) -> Dialogue:
        dialogue = context_window.dialogue(
            self.conversation, model.window, without_last=without_last
        )
        return replace(dialogue, adapters=adapters, thinking=thinking_of(self.tuning.sampling()))

    @contextmanager
    def _branching(self, at: int | None) -> Iterator[None]:
        """Go on from before `at`, or return to the shown branch if that is refused."""
        path = self.conversation.path
        leaf = path[-1].id if path else None
        if at is not None:
            path.rewind(at)
        try:
            yield
        except Refused:
            if leaf:
                path.show(leaf, leaf=True)
            self.conversation.save()
            raise

    async def _loadable(self, adapters: Sequence[Adapter]) -> tuple[Adapter, ...]:
        return tuple(
            [await asyncio.to_thread(self.host.adapters.loadable, each) for each in adapters]
        )

    async def _in_use(self, adapters: Sequence[Adapter]) -> tuple[Adapter, ...]:
        try:
            return await self._loadable(adapters)
        except ChatuiError as error:
            hint = f"{error.hint} To go on without it: /lora none, or --lora none."
            raise ChatuiError(error.cause, hint.strip()) from None

    async def _complete(self, request: Task) -> None:
        await outcome(self.host.backend, request, Finished)
