"""One answer, as it streams."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable

from chatui.chat.events import ChatEvent, ToolChanged
from chatui.chat.queue import QueuedTurn
from chatui.chat.recall import recalled_tokens
from chatui.conversation.context_window import dropped_count
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import Parts, Recalled, recalled
from chatui.models.pool import Model
from chatui.protocol.messages import Delta, TokenLogprobs, WasThinking


class Reply(QueuedTurn[Message]):
    """Iterating it gives its text as that comes. Awaiting it gives its last message.

    Where the model calls tools it has several messages, and each starts on a new line.
    """

    needs_the_turns_before = True

    def __init__(self, work: Callable[["Reply"], Awaitable[Message]], draft: Parts = ()) -> None:
        super().__init__(lambda _: work(self), draft)
        self.logprobs: list[TokenLogprobs] = []
        """Of its last message, if they were asked for."""
        self.messages: list[Message] = []
        """Those that it added. This and the next three are noted for scripts, at its end."""
        self.passages: list[Recalled] = []
        self.recalled_tokens = 0
        self.dropped_messages = 0
        self.pieces: list[str] = []
        """Its text so far."""
        self._has_news = asyncio.Event()

    def take(self, event: ChatEvent) -> None:
        if isinstance(event, WasThinking):
            event = event.as_text()
        if isinstance(event, Delta):
            self.logprobs += event.logprobs
            self._add(event.text)
        elif isinstance(event, ToolChanged):
            self.logprobs = []
            if self.pieces and not self.pieces[-1].endswith("\n"):
                self._add("\n")

    async def note_figures(self, conversation: Conversation, first: int, model: Model) -> None:
        """`first` is the index of its first message."""
        messages = conversation.messages
        self.messages = messages[first:]
        self.dropped_messages = dropped_count(conversation)
        questions = (m for m in reversed(messages) if m.role == "user")
        if question := next(questions, None):
            self.passages = recalled(question.parts)
            self.recalled_tokens = await recalled_tokens(model, self.passages)

    def end(self, error: BaseException | None = None) -> None:
        super().end(error)
        self._has_news.set()

    async def wait_for_piece(self, index: int) -> None:
        """Until there is one with this index, or the reply has ended."""
        self.is_awaited = True
        while index >= len(self.pieces) and not self.has_ended:
            self._has_news.clear()
            await self._has_news.wait()

    async def __aiter__(self) -> AsyncIterator[str]:
        for index in itertools.count():
            await self.wait_for_piece(index)
            if index == len(self.pieces):
                break
            yield self.pieces[index]
        await self

    def _add(self, text: str) -> None:
        if text:
            self.pieces.append(text)
            self._has_news.set()
