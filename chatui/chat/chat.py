"""Sends, stops and regenerates: the steps that every front shares."""

import time
from collections.abc import Callable

from chatui.backends import Backend
from chatui.chat.conversation import Conversation
from chatui.chat.message import Message, Provenance, new_id
from chatui.errors import ChatuiError
from chatui.protocol import (
    Accepted,
    Delta,
    Event,
    Finished,
    Generate,
    Loaded,
    ModelInfo,
    Preview,
    Previewed,
    WindowMoved,
)
from chatui.settings import Overrides, Sampling, resolve

Observer = Callable[[Event], None]
"""Told of each event after the conversation has taken it in."""


class Refused(ChatuiError):
    """The reply never began, and the conversation is as it was before."""


class Chat:
    """One conversation with one backend. `flags` are the settings given on the command line."""

    def __init__(self, backend: Backend, conversation: Conversation, flags: Overrides) -> None:
        self.backend = backend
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
        provenance = Provenance()
        reply = self.reply = self.conversation.append(
            Message(role="assistant", provenance=provenance)
        )
        self._stopping = accepted = False
        thinking_since = 0.0
        try:
            model = await self.backend.load(observe)
            provenance.model, provenance.sampling = model.name, self.sampling(model)
            observe(Loaded(reply.id, model))
            if self._stopping:
                return reply
            dialogue = self.conversation.dialogue(model.window, without_last=True)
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

    async def preview(self) -> Previewed:
        """The prompt that `answer` would read."""
        model = await self.backend.load()
        request = Preview(new_id(), self.conversation.dialogue(model.window))
        (event,) = [event async for event in self.backend.request(request)]
        assert isinstance(event, Previewed)
        return event
