"""Adds recalled passages to a message, and makes room for them in the context window."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import islice

from msgspec.structs import replace

from chatui.backends import outcome
from chatui.chat import events
from chatui.chat.settings import ConversationSettings
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message, new_id
from chatui.conversation.parts import Document, Recalled, recalled, with_passages, words
from chatui.errors import ChatuiError, ContextOverflow
from chatui.models.pool import Model
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import Dialogue
from chatui.protocol.messages import Count, Counted, Fitted, FitWindow
from chatui.recall.history import History
from chatui.recall.index import Index, IndexedSource, PassageHit
from chatui.recall.knowledge import Folder, folder_at
from chatui.recall.passages import of_document
from chatui.recall.relevance import Query
from chatui.recall.selection import as_in_prompt, select
from chatui.settings import find_setting
from chatui.settings.layers import Source

_LEAST, _USUAL, _MOST, _PREFILL_S = 256, 512, 2048, 4.0
"""The automatic budget is what is prefilled in that time, within those bounds."""
_PATIENCE_S, _REPORT_EVERY_S = 3.0, 0.25
_BYTES_PER_TOKEN, _OPENING, _SKIPPED_SHOWN = 3, 16, 3


class Recall:
    def __init__(self, tell: Callable[[events.SessionEvent], object]) -> None:
        self._tell = tell
        self.interactive = False
        """In the chat, recall is on by default, and a message hardly waits for a folder's index."""
        self.indexing = ""
        """How far that is."""
        self._history: History | None = None
        self._rate: float | None = None
        self._budget: tuple[object, int] = (None, 0)
        self._told: set[object] = set()

    def is_on(self, settings: ConversationSettings) -> bool:
        origin, budget = settings.origins(find_setting("recall"))[0]
        is_wanted = self.interactive or origin is not Source.DEFAULT
        return budget != 0 and bool(is_wanted or settings.sampling().knowledge)

    def folders(self, settings: ConversationSettings) -> list[Folder]:
        on_disk = _may_write(settings)
        return [folder_at(path, on_disk=on_disk) for path in settings.sampling().knowledge]

    async def index(self, folders: Sequence[Folder], patience: float = math.inf) -> None:
        """Bring them up to date, and say once what is amiss. They go on after `patience` ends."""
        began = time.monotonic()
        for folder in folders:
            folder.start_update()
        try:
            while busy := next((folder for folder in folders if folder.updating), None):
                if (waited := time.monotonic() - began) > patience:
                    cause = f"{busy.name} is still being indexed"
                    return self._warn_once(busy, f"{cause}, so only part of it can be recalled.")
                if waited > _REPORT_EVERY_S and busy.total:
                    self._report(f"Indexing {busy.name}: {busy.done:,} of {busy.total:,} files")
                await asyncio.sleep(min(max(waited / 4, 0.001), _REPORT_EVERY_S))
        finally:
            self._report("")
        for folder in folders:
            if folder.trouble:
                self._warn_once(str(folder.trouble), str(folder.trouble))
            elif folder.skipped:
                self._warn_once(tuple(folder.skipped), self._about_skipped(folder))
        return None

    async def add_to(
        self,
        question: Message,
        dialogue: Dialogue,
        conversation: Conversation,
        model: Model,
        settings: ConversationSettings,
    ) -> None:
        """`dialogue` ends with the question. A failure here never keeps that from being sent."""
        try:
            await self.index(self.folders(settings), _PATIENCE_S if self.interactive else math.inf)
            passages = await self._find(question, dialogue, conversation, model, settings)
            question.parts = with_passages(question.parts, passages)
        except ContextOverflow:
            pass
        except ChatuiError as error:
            self._warn_once(str(error), f"Nothing was recalled. {error}")
        finally:
            self._report("")

    async def _find(
        self,
        question: Message,
        dialogue: Dialogue,
        conversation: Conversation,
        model: Model,
        settings: ConversationSettings,
    ) -> list[Recalled]:
        from chatui.recall.keywords import queries_for  # Its patterns would slow the start.

        path = conversation.messages
        earlier = [message for turn in dialogue.turns[:-1] if (message := path.find(turn.id))]
        queries = queries_for(words(question.parts), *_last_exchange(earlier))
        if not (queries or _recall_documents(question)):
            return []
        budget = self._budget_for(dialogue, settings.sampling().recall)
        fit = await outcome(model.backend, FitWindow(new_id(), dialogue, budget), Fitted)
        self._rate = fit.prefill_rate or self._rate

        places = {message.id: path.position(message.id) or 0 for message in earlier}
        end = max(places.values(), default=-1) + 1
        start, least = (
            places.get(at, end) if at else 0 for at in (fit.start_with_extra, fit.start)
        )
        pinned = {turn.id for turn in dialogue.turns if turn.pinned}
        window = [*(m for m in earlier if m.id in pinned or places[m.id] >= start), question]
        # Without passages the window would move less, and these would stay in it.
        staying = {m.id for m in earlier if places[m.id] >= least and not _recall_documents(m)}
        for query in queries or [Query(())]:
            found = [await self._in_folder(folder, query) for folder in self.folders(settings)]
            found += [
                await asyncio.to_thread(_in_document, document, message, query, message is question)
                for message in window
                for document in _recall_documents(message)
            ]
            remembered = await self._in_history(conversation, settings, start, query)
            if any(found) or any(not staying.issuperset(hit.part.messages) for hit in remembered):
                break
        else:
            return []

        ids = {message.id for message in window}
        shown = [turn.text for turn in dialogue.turns if turn.id in ids]

        shown += (part.text for message in window for part in recalled(message.parts))

        def in_window(part: Recalled) -> bool:
            is_whole = part.is_from_chat and ids.issuperset(part.messages)
            return is_whole or any(part.text in text for text in shown)

        passages = await select(
            [*found, remembered],
            min(budget, fit.room),
            partial(_count, model),
            in_window=in_window,
            keywords=query.keywords,
        )
        if passages and fit.start_with_extra != dialogue.window.start:
            conversation.window = replace(dialogue.window, due=fit.start_with_extra)
        return passages

    def _budget_for(self, dialogue: Dialogue, setting: int) -> int:
        """It stays for one message, so that what was prefilled while typing is what is sent."""
        size = dialogue.window.size
        if setting >= 0:
            return min(setting, size // 2) if size else setting
        if (key := (size, [turn.id for turn in dialogue.turns[-2:-1]])) != self._budget[0]:
            quick = max(_LEAST, int(self._rate * _PREFILL_S)) if self._rate else _USUAL
            self._budget = (key, min(quick, size // 4 or _USUAL, _MOST))
        return self._budget[1]

    async def _in_folder(self, folder: Folder, query: Query) -> list[PassageHit]:
        if folder.trouble and not folder.files:
            return []
        if (hits := await asyncio.to_thread(folder.search, query)) is None:
            await self.index([folder], _PATIENCE_S if self.interactive else math.inf)
            hits = await asyncio.to_thread(folder.search, query)
        return hits or []

    async def _in_history(
        self, conversation: Conversation, settings: ConversationSettings, end: int, query: Query
    ) -> list[PassageHit]:
        if not end:
            return []
        if not (self._history and self._history.conversation is conversation):
            self._history = History(
                conversation, on_disk=conversation.is_persistent and _may_write(settings)
            )
        await self._history.update(
            end, lambda done: self._report(f"Indexing this chat: {done:,} of {end:,} messages")
        )
        return await self._history.search(query, end)

    def _about_skipped(self, folder: Folder) -> str:
        count, listed = len(folder.skipped), folder.skipped
        if self.interactive and count > _SKIPPED_SHOWN:
            listed = [*listed[:_SKIPPED_SHOWN], "/knowledge lists them all."]
        return "\n".join([f"Skipped {count:,} file{'s' * (count > 1)} in {folder.name}:", *listed])

    def _report(self, indexing: str) -> None:
        if indexing != self.indexing:
            self.indexing = indexing
            self._tell(events.Progressed())

    def _warn_once(self, key: object, text: str) -> None:
        if key not in self._told:
            self._told.add(key)
            self._tell(events.Warned(text))


async def recalled_tokens(model: Model, message: Message) -> int:
    """What its passages take of the prompt. For a server's model it is an estimate."""
    text = as_in_prompt(recalled(message.parts))
    return (await _count(model, [text]))[0] if text else 0


async def _count(model: Model, texts: Sequence[str]) -> Sequence[int]:
    if model.can(Capability.TOKENIZE):
        return (await outcome(model.backend, Count(new_id(), tuple(texts)), Counted)).counts
    return [len(text.encode()) // _BYTES_PER_TOKEN + 1 for text in texts]


def _may_write(settings: ConversationSettings) -> bool:
    return bool(settings.value(find_setting("cache_disk")))


def _last_exchange(messages: list[Message]) -> tuple[str, str]:
    question = next((m for m in reversed(messages) if m.role == "user"), None)
    reply = messages[-1].text if messages and messages[-1].role == "assistant" else ""
    return words(question.parts) if question else "", reply


def _recall_documents(message: Message) -> list[Document]:
    return [part for part in message.parts if isinstance(part, Document) and part.for_recall]


def _in_document(
    document: Document, message: Message, query: Query, is_new: bool
) -> list[PassageHit]:
    """A message that brings a document is about it, so with no better passage it gets the start."""
    hits = _index_of(document).search(query, chosen=True)
    if is_new and not hits:
        opening = islice(of_document(document, Recalled("", "")), _OPENING)
        hits = [PassageHit(1, number, 0, passage.part) for number, passage in enumerate(opening)]
    return [hit._replace(part=replace(hit.part, messages=(message.id,))) for hit in hits]


@lru_cache(maxsize=16)
def _index_of(document: Document) -> Index:
    index = Index()
    index.update([(IndexedSource(0, ""), of_document(document, Recalled("", "")))])
    return index
