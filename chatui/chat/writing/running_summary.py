"""Brings the summary up to date in idle time, before the window has to move."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from chatui.chat.events import Progressed
from chatui.chat.members import ChatMembers
from chatui.chat.queue import Tasks
from chatui.chat.writing.aside import write_aside
from chatui.chat.writing.compaction import summary_request
from chatui.conversation.context_window import window_start
from chatui.conversation.lock import locked
from chatui.conversation.message import Message, new_id
from chatui.conversation.notes import sentences_of
from chatui.conversation.parts import from_text, render
from chatui.conversation.summaries import latest_summary, summary_settings
from chatui.errors import ChatuiError
from chatui.protocol.dialogue import Dialogue
from chatui.protocol.messages import Event, Generate, WindowMoved
from chatui.protocol.window import reply_reserve
from chatui.settings import Decoding, Reasoning, Sampling

# Where it is on by default. docs/performance.md has the measurement.
_LEAST_PARAMETERS = 3e9
_LEAST_WINDOW = 2048
_LONGEST = 384
"""In tokens. A longer one would seldom be finished before the next message."""
_REQUEST_TOKENS = 48
_NAME_OR_NUMBER = re.compile(r"(?<=[\w,] )[A-ZÀ-ÞА-Я]\w{2,4}|(?<=\w )\d+")


class RunningSummary:
    """It enters the conversation only once it is complete. Any turn or change discards it."""

    def __init__(
        self, chat: ChatMembers, on_written: Callable[[], None], *, interactive: bool
    ) -> None:
        self._chat = chat
        self._on_written = on_written
        self._interactive = interactive
        self._writing = Tasks()
        self._request = ""

    @property
    def is_writing(self) -> bool:
        return bool(self._request)

    @property
    def is_on(self) -> bool:
        setting, info = self._chat.settings.options.summary, self._chat.models.info
        if not (info and info.window) or self._chat.conversation.comparison_entry():
            return False
        is_able = info.parameters >= _LEAST_PARAMETERS and info.window >= _LEAST_WINDOW
        return setting == "on" or (setting == "auto" and self._interactive and is_able)

    @property
    def is_due(self) -> bool:
        """Whether another exchange like the last would leave no room to write it."""
        conversation, info = self._chat.conversation, self._chat.models.info
        messages = conversation.messages
        earlier = latest_summary(messages)
        start = window_start(conversation)
        since = max(start, earlier.request + 2 if earlier else 0)
        if not info or len(messages) - since < 4 or not (provenance := messages[-1].provenance):
            return False
        lengths = [len(render(message.parts)) + 1 for message in messages[start:]]
        used = provenance.usage.prompt_tokens + provenance.usage.completion_tokens
        last_exchange = used * sum(lengths[-2:]) // sum(lengths)
        needed = last_exchange + _REQUEST_TOKENS + self._length(info.window)
        is_full = used + needed > info.window - reply_reserve(info.window)
        return is_full and sum(lengths[since - start :]) >= sum(lengths) // 3

    def start(self) -> None:
        """For after a reply. One that was stopped, or has yet to answer, may be continued."""
        if self.is_on and self.is_due:
            last = self._chat.conversation.messages[-1]
            reason = last.provenance and last.provenance.finish_reason
            if reason in ("stop", "length") and not last.lacks_answer:
                self._writing.start(self.write())

    def stop(self) -> None:
        if self._request and (model := self._chat.models.chosen):
            model.backend.cancel(self._request)  # At once, so that it goes before the next request.
        self._writing.cancel()

    async def wait(self, seconds: float | None = None) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._writing.wait(), seconds)

    async def write(self) -> None:
        chat, conversation = self._chat, self._chat.conversation
        leaf, question = conversation.messages.leaf, summary_request()
        self._request = request = new_id()
        chat.events.emit(Progressed())
        try:
            with suppress(ChatuiError):  # The notes keep the thread without it.
                dialogue = (await chat.planner.plan_prompt(question)).dialogue
                summary = await self._summarise(request, dialogue)
                async with locked(
                    conversation, chat.events.warn, lambda: False, interactive=self._interactive
                ):
                    if not summary or conversation.messages.leaf != leaf:
                        return  # Another script may have gone on meanwhile.
                    question.pinned = True
                    conversation.extend([question, summary])
                self._request = ""
                self._on_written()
        finally:
            if self._request == request:
                self._request = ""
            chat.events.emit(Progressed())

    async def _summarise(self, request: str, dialogue: Dialogue) -> Message | None:
        chat = self._chat

        def follow_the_window(event: Event) -> None:
            if isinstance(event, WindowMoved) and not event.window.cut:
                chat.conversation.move_window(event.window)

        generate = Generate(
            request,
            dialogue,
            Sampling(temp=0, max_tokens=self._length(dialogue.window.size)),
            reasoning=replace(chat.settings.get(Reasoning), reasoning_budget=0),
            decoding=chat.settings.get(Decoding),
        )
        summary = await write_aside(chat.models.current, generate, follow_the_window)
        assert summary.provenance
        sentences = sentences_of(summary.text)
        if summary.provenance.finish_reason == "length":
            del sentences[-1:]
        elif summary.provenance.finish_reason != "stop":
            return None
        said = [
            dialogue.system,
            *(n.text for n in dialogue.notes),
            *(t.text for t in dialogue.turns),
        ]
        summary.parts = from_text("".join(supported(sentences, "\n".join(said))).strip())
        summary.kind = "summary"
        summary.provenance.finish_reason = "stop"
        summary.provenance.unasked = True
        return summary if summary.parts else None

    def _length(self, size: int) -> int:
        return min(summary_settings(size)["max_tokens"], _LONGEST)


def supported(sentences: list[str], said: str) -> list[str]:
    """Without those that have a name or a number which nobody has said."""
    said = said.casefold()
    return [
        sentence
        for sentence in sentences
        if all(word.casefold() in said for word in _NAME_OR_NUMBER.findall(sentence))
    ]
