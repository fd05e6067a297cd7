"""Reads a document that is larger than the window, part by part, for a request about all of it."""

import asyncio
import re
from typing import Any, NamedTuple

from msgspec.structs import replace

from chatui import limits
from chatui.chat.events import ReadingDocument
from chatui.chat.members import ChatMembers
from chatui.chat.queue import QueuedTurn
from chatui.chat.recall import count_tokens, has_passage_for, large_documents
from chatui.chat.writing.aside import write_aside
from chatui.conversation.context_window import window_start
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message, new_id
from chatui.conversation.parts import Document, Recalled, recalled, with_passages, words
from chatui.errors import CancelledBeforeStart, ContextOverflow, ReplyNotStarted
from chatui.phrases import plural
from chatui.protocol.dialogue import Dialogue, Turn, Window
from chatui.protocol.messages import Generate
from chatui.protocol.window import UNKNOWN_WINDOW
from chatui.recall.passages import split
from chatui.settings import Reasoning, Sampling

_LARGEST_PART = 4096
"""In tokens. Models overlook much of a longer one."""
_LONGEST_NOTES = 384
# In characters.
_LONGEST_REQUEST = 400
_SMALLEST_PART = 100
_SAMPLE = 20_000

_SYSTEM = "You read a long document one part at a time, and take short notes on each part."
_SUMMARISE = (
    r"summari[sz]e|sum \w* ?up|tl;?dr|zusammenfass\w*|fass\w*|r[eé]sum(?:e|er|ez|ir|a)|riassum\w*|"
    r"samenvat\w*|перескаж\w*|резюмир\w*"
)
_ASKS_TO_SUMMARISE = re.compile(rf"(?i)\b(?:{_SUMMARISE})\b|总结|總結|概括|要約|요약")
_ABOUT_ALL = re.compile(
    r"(?i)\b(?:summary|overview|outline|gist|main|key|themes?|overall|all|every|each|whole|entire|"
    r"throughout|review|proofread|translate|compare|anywhere|alle\w*|ganze\w*|tod[oa]s?|tou[st]e?s?)\b|"
    r"\babout\W*$"
)
_NAMES_A_DOCUMENT = re.compile(r"(?i)\b(?:do[ck]ument\w*|file|attachment|pdf|report|book|paper)\b")


class Reading(NamedTuple):
    message: Message
    """The one that has the documents."""
    documents: list[Document]

    @property
    def name(self) -> str:
        names = [document.name or "the paste" for document in self.documents]
        return " and ".join(names) if len(names) < 3 else plural(len(names), "file")


async def prepare_documents(chat: ChatMembers, question: Message, turn: QueuedTurn[Any]) -> bool:
    """Mark its documents that don't fit. If it is about all of one, give it notes on that.

    Returns whether it got notes, which take the place of passages.
    """
    if any(isinstance(part, Document) for part in question.parts):
        await chat.models.current.load(chat.events.emit)
        question.parts = await chat.planner.with_large_documents_aside(question)
    reading = await reading_for(
        question, chat.conversation, can_recall=chat.recall.is_on_for(question)
    )
    if reading is None:
        return False
    await chat.adapters.match_model()
    dialogue = (await chat.planner.plan_prompt()).dialogue
    reader = PartReader(chat, dialogue, question, turn)
    interrupt = turn.interrupt
    turn.interrupt = reader.stop
    try:
        question.parts = with_passages(question.parts, [await reader.read(reading)])
    finally:
        turn.interrupt = interrupt
    return True


async def reading_for(
    question: Message, conversation: Conversation, *, can_recall: bool
) -> Reading | None:
    """What must be read whole to answer it. A message that brings a document is about all of it,
    unless it clearly asks for a detail. A later one has to say so.
    """
    text = words(question.parts)
    if len(text) > 2 * _LONGEST_REQUEST:  # What it asks for is at one end.
        text = f"{text[:_LONGEST_REQUEST]}\n{text[-_LONGEST_REQUEST:]}"
    to_summarise = _ASKS_TO_SUMMARISE.search(text)
    if documents := large_documents(question):
        if can_recall and not (to_summarise or _ABOUT_ALL.search(text)):
            is_detail = await asyncio.to_thread(has_passage_for, text, documents)
            return None if is_detail else Reading(question, documents)
        return Reading(question, documents)
    if not (to_summarise or _ABOUT_ALL.search(text)):
        return None
    holders = [message for message in reversed(conversation.messages) if large_documents(message)]
    named = [m for m in holders if any(d.name and d.name in text for d in large_documents(m))]
    if holders and not named and _NAMES_A_DOCUMENT.search(text):
        named = holders
    if to_summarise and not named:  # "Summarise it", of one that is in view and hasn't been read.
        in_window = conversation.messages[window_start(conversation) :]
        if not any(part.is_notes for message in in_window for part in recalled(message.parts)):
            named = [message for message in holders if message in in_window]
    return Reading(named[0], large_documents(named[0])) if named else None


class PartReader:
    """Takes notes on each part, and then on the notes, until they fit into half of the window."""

    def __init__(
        self, chat: ChatMembers, dialogue: Dialogue, question: Message, turn: QueuedTurn[Any]
    ) -> None:
        self._model = chat.models.current
        self._events = chat.events
        self._turn = turn
        self._size = dialogue.window.size or UNKNOWN_WINDOW
        # With the conversation's id, its cache goes when the conversation's does.
        self._dialogue = replace(
            dialogue,
            system=_SYSTEM,
            notes=(),
            window=Window(),
            options=replace(dialogue.options, tools=""),
        )
        self._request = words(question.parts)[-min(_LONGEST_REQUEST, self._size // 2) :]
        self._writing = ""

    def stop(self) -> None:
        self._model.backend.cancel(self._writing)

    async def read(self, reading: Reading) -> Recalled:
        texts = [Document(each.name, each.text).rendered for each in reading.documents]
        parts = await self._parts_of("\n\n".join(texts))
        if (count := len(parts)) > limits.DOCUMENT_PARTS:
            raise ReplyNotStarted(
                f"Reading all of {reading.name} would take {count:,} parts, and the limit is "
                f"{limits.DOCUMENT_PARTS}.",
                "Ask about a detail, attach some of its pages or lines, or raise --ctx-size.",
            )
        notes = await self._notes_on(parts, f"Reading {reading.name}")
        while (await count_tokens(self._model, [notes]))[0] > self._size // 2:
            shorter = await self._notes_on(await self._parts_of(notes), "Shortening the notes")
            notes = shorter[: len(notes) * 3 // 4]  # So that this ends, whatever a server writes.
        source = f"all of {reading.name}, in {plural(count, 'part')}"
        return Recalled(source, notes, (reading.message.id,), is_notes=True)

    async def _parts_of(self, text: str) -> list[str]:
        sample = text[:_SAMPLE]
        (tokens,) = await count_tokens(self._model, [sample])
        size = min(self._size * 5 // 8, _LARGEST_PART) * len(sample.encode()) // max(1, tokens)
        return await asyncio.to_thread(lambda: [part for part in split(text, size) if part.strip()])

    async def _notes_on(self, parts: list[str], doing: str) -> str:
        notes = []
        for number, part in enumerate(parts, 1):
            place = f"part {number} of {len(parts)}"
            self._events.emit(ReadingDocument(f"{doing}: {place}"))
            notes += await self._take_notes(part, place)
        return "\n\n".join(filter(None, notes))

    async def _take_notes(self, part: str, place: str) -> list[str]:
        """A part that turns out to be too large is read in halves."""
        if self._turn.is_cancelled:
            raise CancelledBeforeStart
        text = (
            f"This is {place}:\n\n{part.strip()}\n\n"
            f"The reader of your notes has asked: {self._request or 'Summarise this.'}\n\n"
            "Write down briefly what this part says that they need, with its names and numbers."
        )
        self._writing = new_id()
        request = Generate(
            self._writing,
            replace(self._dialogue, turns=(Turn(new_id(), "user", text),)),
            Sampling(temp=0, max_tokens=min(self._size // 8, _LONGEST_NOTES)),
            reasoning=Reasoning(reasoning_budget=0),
        )
        try:
            notes = await write_aside(self._model, request, lambda _: None)
        except ContextOverflow:
            if len(part) < _SMALLEST_PART:
                cause = (
                    f"A window of {self._size:,} tokens is too small to read a document in parts."
                )
                raise ReplyNotStarted(cause, "Raise --ctx-size.") from None
            halves = split(part, len(part.encode()) * 2 // 3)
            return [each for half in halves for each in await self._take_notes(half, place)]
        if self._turn.is_cancelled:
            raise CancelledBeforeStart
        return [notes.text]
