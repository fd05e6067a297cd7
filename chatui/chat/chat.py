"""Sends, stops and regenerates: the steps that every front shares."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing
from pathlib import Path

from msgspec.structs import replace

from chatui.backends import Backend
from chatui.chat.conversation import Conversation
from chatui.chat.message import Message, Provenance, new_id
from chatui.errors import ChatuiError
from chatui.library.adapters import AdapterLibrary
from chatui.protocol import (
    Accepted,
    Adapter,
    Delta,
    Event,
    Finished,
    Generate,
    LoadAdapters,
    Loaded,
    ModelInfo,
    Preview,
    Previewed,
    ReadAhead,
    Task,
    WindowMoved,
)
from chatui.settings import Overrides, Sampling, resolve

Observer = Callable[[Event], None]
"""Told of each event after the conversation has taken it in."""


class Refused(ChatuiError):
    """The reply never began, and the conversation is as it was before."""


class Chat:
    """One conversation with one backend. `flags` are the settings given on the command line."""

    def __init__(
        self,
        backend: Backend,
        conversation: Conversation,
        flags: Overrides,
        adapters: AdapterLibrary,
    ) -> None:
        self.backend = backend
        self.adapters = adapters
        self.conversation = conversation
        self.flags = dict(flags)
        self.reply: Message | None = None
        """The reply that is being written."""
        self._stopping = False

    def sampling(self, model: ModelInfo | None) -> Sampling:
        recommended = model.sampling if model else {}
        return resolve(Sampling, self.flags, self.conversation.settings, recommended)

    def change_setting(self, name: str, value: object | None) -> None:
        """Set a sampling value for this conversation, over any flag; None resets it."""
        if value is None:
            self.conversation.settings.pop(name, None)
        else:
            resolve(Sampling, {name: value})
            self.conversation.settings[name] = value
        self.flags.pop(name, None)

    async def send(self, text: str, observe: Observer) -> Message:
        self.conversation.append(Message(role="user", text=text))
        try:
            return await self.answer(observe)
        except Refused:
            self.conversation.retract()
            raise

    async def regenerate(self, observe: Observer) -> Message:
        """Write the last reply again, as a branch beside it."""
        conversation = self.conversation
        if not conversation.path:
            raise Refused("There is no reply to regenerate yet.")
        index, last = len(conversation.path) - 1, conversation.path[-1]
        if last.role == "assistant":
            conversation.rewind(index)
        try:
            return await self.answer(observe)
        except Refused:
            conversation.show(index, last)
            raise

    async def answer(self, observe: Observer) -> Message:
        """Reply to the conversation as it stands. If that fails midway, what came is kept."""
        provenance = Provenance(adapters=self.conversation.adapters)
        reply = self.reply = self.conversation.append(
            Message(role="assistant", provenance=provenance)
        )
        self._stopping = accepted = False
        thinking_since = 0.0
        try:
            model = await self.backend.load(observe)
            provenance.model, provenance.sampling = model.name, self.sampling(model)
            observe(Loaded(reply.id, model))
            dialogue = self.conversation.dialogue(model.window, without_last=True)
            dialogue = replace(dialogue, adapters=await self._loadable(provenance.adapters))
            if self._stopping:
                return reply
            async for event in self.backend.request(
                Generate(reply.id, dialogue, provenance.sampling)
            ):
                match event:
                    case Accepted():
                        accepted = True
                    case WindowMoved():
                        self.conversation.window = event.window
                    case Delta():
                        reply.text += event.text
                        if event.reasoning:
                            reply.reasoning += event.reasoning
                            thinking_since = thinking_since or time.monotonic()
                            provenance.thinking_s = time.monotonic() - thinking_since
                    case Finished():
                        reply.sampled, provenance.seed = event.sampled, event.seed
                        provenance.finish_reason, provenance.usage = event.reason, event.usage
                observe(event)
        except ChatuiError as error:
            if accepted:
                raise
            self.conversation.retract()
            raise Refused(error.cause, error.hint) from error
        finally:
            provenance.finish_reason = provenance.finish_reason or "cancelled"
            self.reply = None
        return reply

    def stop(self) -> None:
        if self.reply:
            self._stopping = True
            self.backend.cancel(self.reply.id)

    async def use_adapters(self, adapters: Sequence[Adapter]) -> None:
        """Change the set for the next reply, unless the engine can't load what is new in it."""
        conversation = self.conversation
        known = {adapter.path for adapter in conversation.adapters}
        if new := [adapter for adapter in adapters if adapter.path not in known]:
            await self._complete(LoadAdapters(new_id(), await self._loadable(new)))
        conversation.adapters = tuple(adapters)

    async def unload_adapter(self, path: Path) -> None:
        """Free its memory, and stop listing it if it was added by hand."""
        await self._complete(LoadAdapters(new_id(), unload=(self.adapters.forget(path),)))

    async def read_ahead(self, observe: Observer) -> None:
        """Have the engine read the conversation as the next turn will need it."""
        model = await self.backend.load()
        adapters = await self._loadable(self.conversation.adapters)
        if self.conversation.path and not self.reply:
            dialogue = replace(self.conversation.dialogue(model.window), adapters=adapters)
            async with aclosing(self.backend.request(ReadAhead(new_id(), dialogue))) as events:
                async for event in events:
                    observe(event)

    async def _loadable(self, adapters: Sequence[Adapter]) -> tuple[Adapter, ...]:
        return tuple([await asyncio.to_thread(self.adapters.loadable, each) for each in adapters])

    async def _complete(self, request: Task) -> Event:
        return [event async for event in self.backend.request(request)][-1]

    async def preview(self) -> Previewed:
        """The prompt that `answer` would read."""
        model = await self.backend.load()
        event = await self._complete(Preview(new_id(), self.conversation.dialogue(model.window)))
        assert isinstance(event, Previewed)
        return event
