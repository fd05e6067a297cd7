"""Fills the cache for the next turn, while the user reads or types."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from itertools import takewhile
from typing import Protocol

from msgspec.structs import replace

from chatui.chat.events import Progressed
from chatui.chat.members import ChatMembers
from chatui.chat.progress import ReplyProgress
from chatui.chat.prompt import usable_parts
from chatui.chat.queue import Tasks
from chatui.chat.recall import When
from chatui.conversation.message import Message, new_id
from chatui.conversation.parts import (
    Parts,
    Recalled,
    embedded,
    recalled,
    render,
    words,
)
from chatui.errors import ChatuiError
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import Window
from chatui.protocol.messages import Prefill, WindowMoved

_SETTLE_S = 0.3  # Lets a held arrow key come to rest before anything is prefilled.
_LOOK_EVERY_S = 0.02
_SENTENCE_ENDS = tuple(".?!。？！")  # Enter often comes next.
_TYPING_EVERY_S = 0.4
_PAUSE_S = 0.35


class DraftDebouncer:
    """Decides when the engine is told of a draft."""

    def __init__(self) -> None:
        self.draft: Parts = ()
        self._changed_at = 0.0

    def change(self, draft: Parts) -> bool:
        """Whether it is different now."""
        if changed := draft != self.draft:
            self.draft = draft
            self._changed_at = time.monotonic()
        return changed

    async def stages(self) -> AsyncIterator[tuple[Parts, When]]:
        """The draft every so often while it is typed, at a sentence's end, and last in a pause.

        The next is given only when the last has been dealt with, so none interrupts another.
        """
        given = 0
        given_at = time.monotonic()
        ended = None
        while True:
            draft = self.draft
            now = time.monotonic()
            text = words(draft)
            if now - self._changed_at >= _PAUSE_S:
                yield draft, When.PAUSED
                if draft == self.draft:
                    return
            elif text.endswith(_SENTENCE_ENDS) and draft != ended:
                ended = draft
                yield draft, When.SENT
            elif text and now - given_at >= _TYPING_EVERY_S and text.count(" ") != given:
                given = text.count(" ")
                given_at = now
                yield draft, When.TYPING
            else:
                await asyncio.sleep(_LOOK_EVERY_S)


class _ReadingChat(ChatMembers, Protocol):
    progress: ReplyProgress

    @property
    def busy(self) -> bool: ...

    @property
    def writing(self) -> Message | None: ...


class ReadAhead:
    def __init__(self, chat: _ReadingChat) -> None:
        self._chat = chat
        self._typing = DraftDebouncer()
        self._is_reading_passages = False
        self._prefills = Tasks()
        self._indexing = Tasks()

    @property
    def is_on(self) -> bool:
        chat = self._chat
        return chat.settings.options.read_ahead and chat.models.current.can(Capability.KV_CACHE)

    def start(self, delay: float = _SETTLE_S) -> None:
        """For when the cache no longer fits the conversation."""
        recall = self._chat.recall
        if recall.is_on and (folders := recall.folders):
            self._indexing.cancel()
            self._indexing.start(recall.index(folders))
        if not self._chat.busy:
            recall.read = None
            self._prefills.cancel()
            self._prefills.start(self._follow_typing(delay))

    def typed(self, draft: Parts) -> None:
        if self._typing.change(draft) and not self._prefills and not self._chat.busy:
            self._prefills.start(self._follow_typing(0))

    def stop(self) -> None:
        self._prefills.cancel()

    def make_way(self) -> None:
        """For a turn. Its questions about passages would each wait for a batch of others."""
        if self._is_reading_passages:
            self._prefills.cancel()

    def close(self) -> None:
        self._prefills.cancel()
        self._indexing.cancel()

    async def prefill(
        self, draft: Parts = (), *, paused: bool = True, window: Window | None = None
    ) -> None:
        """Read the conversation, and a draft. `window` has the move that its passages need."""
        chat = self._chat
        conversation = self._chat.conversation
        last = conversation.messages[-1] if conversation.messages else None
        if not draft and last and last.reasoning and last.is_unfinished:
            return  # The next turn's prompt may lack the thinking that /continue needs.
        if not (self.is_on and (draft or last or conversation.system or conversation.tools)):
            return
        is_for_a_draft = window is not None or chat.planner.window != conversation.window
        plan = await chat.planner.plan_prompt()
        if chat.writing:  # One has begun meanwhile.
            return
        chat.adapters.commit(plan.adapters)
        dialogue = replace(plan.dialogue, window=window or plan.dialogue.window)
        move = chat.planner.note_cache_move if is_for_a_draft else conversation.move_window
        if dialogue.window.summary != conversation.window.summary and not dialogue.window.due:
            move(dialogue.window)  # A backend reports only the moves that it makes itself.
        request = Prefill(new_id(), dialogue, render(draft), paused, embedded(draft))
        async with aclosing(chat.models.current.backend.request(request)) as stream:
            async for event in stream:
                if isinstance(event, WindowMoved):
                    move(event.window)
                chat.progress.take_prefill(event)
                chat.events.emit(event if isinstance(event, WindowMoved) else Progressed())

    async def read_draft(self, draft: Parts, when: When = When.PAUSED) -> None:
        """With its files and its passages. Those come a few at a time, since Enter may be next."""
        chat, recall = self._chat, self._chat.recall
        await chat.adapters.match_model()
        parts = await chat.planner.parts_for(draft)
        parts = usable_parts(await chat.models.current.load(), parts)
        if not (parts and self.is_on):
            recall.read = None
            return await self.prefill()
        question = Message(role="user", parts=parts)
        question.parts = await chat.planner.with_large_documents_aside(question)
        typed = self._typing.draft
        while True:
            plan = await chat.planner.plan_prompt(question, recall=when)
            passages = recalled(plan.question)
            is_complete = when is not When.PAUSED or passages in ([], recall.read)
            recall.read = _shared_start(passages, recall.read or [])
            self._is_reading_passages = passages != recall.read
            await self.prefill(
                plan.question,
                paused=is_complete and when is not When.TYPING,
                window=plan.dialogue.window if passages else None,
            )
            self._is_reading_passages = False
            if chat.busy:
                return None
            recall.read = passages
            if is_complete or typed != self._typing.draft:
                return None

    async def _follow_typing(self, delay: float) -> None:
        chat = self._chat
        try:
            await asyncio.sleep(delay)
            async for draft, when in self._typing.stages():
                if chat.busy or not chat.models.info:
                    return
                with suppress(ChatuiError):  # The next turn meets the same failure, and reports it.
                    await self.read_draft(draft, when)
        finally:
            self._is_reading_passages = False
            chat.progress.prefill = None
            chat.events.emit(Progressed())


def _shared_start(ours: list[Recalled], theirs: list[Recalled]) -> list[Recalled]:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=False))
    return [passage for passage, _ in pairs]
