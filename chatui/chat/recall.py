"""Adds recalled passages to a message, and makes room for them in the context window."""

import asyncio
import math
import time
from collections.abc import Sequence
from enum import Enum
from functools import lru_cache, partial
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from chatui.backends import outcome
from chatui.chat.events import Events, Progressed
from chatui.chat.settings import ChatSettings
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message, new_id
from chatui.conversation.parts import Document, Parts, Recalled, embedded, recalled, words
from chatui.errors import ChatuiError, ContextOverflow
from chatui.models.pool import Model
from chatui.phrases import plural
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import Dialogue, Window
from chatui.protocol.messages import Count, Counted, Fitted, FitWindow
from chatui.recall.history import History
from chatui.recall.index import Index, IndexedSource, PassageHit
from chatui.recall.knowledge import Folder, folder_at
from chatui.recall.lore import lore_for
from chatui.recall.passages import SIZE, of_document
from chatui.recall.relevance import Query
from chatui.recall.selection import Haste, as_in_prompt, select
from chatui.settings import find_setting
from chatui.settings.layers import Source

# The automatic budget is what is prefilled in that time, within those bounds.
_LEAST = 256
_USUAL = 512
_MOST = 2048
_PREFILL_S = 4.0
_FEW_PASSAGES = 12
_PATIENCE_S = 3.0
_NOT_TYPED_S = 0.6
"""For the passages of a message that was pasted or queued, and has yet to be read itself."""
_REPORT_EVERY_S = 0.25
_BYTES_PER_TOKEN = 3
_OPENING = 16
_SKIPPED_SHOWN = 3


class When(Enum):
    """At which moment passages are looked for, and how many seconds their reading may take."""

    SENT = 0.1
    TYPING = 0.4
    PAUSED = 1.0
    UNHURRIED = math.inf


class Recollection(NamedTuple):
    passages: list[Recalled]
    window: Window
    """With the move that makes room for them."""


class Recall:
    """If it is `interactive`, a message hardly waits for a folder's index."""

    def __init__(
        self,
        conversation: Conversation,
        settings: ChatSettings,
        events: Events,
        *,
        by_default: bool,
        interactive: bool,
    ) -> None:
        self.indexing = ""
        """How far an index has got, while one is being made."""
        self.read: list[Recalled] | None = None
        """The passages that the cache has for the draft. None if it has nothing of the draft."""
        self._conversation = conversation
        self._settings = settings
        self._events = events
        self._by_default = by_default
        self._interactive = interactive
        self._patience = _PATIENCE_S if interactive else math.inf
        self._history: History | None = None
        self._rate: float | None = None
        self._budget: tuple[object, int] = (None, 0)
        self._told: set[object] = set()

    @property
    def is_on(self) -> bool:
        origin, budget = self._settings.origins(find_setting("recall"))[0]
        is_wanted = self._by_default or origin is not Source.DEFAULT
        character = self._conversation.preset.character
        has_sources = self._settings.options.knowledge or (character and character.lore)
        return budget != 0 and bool(is_wanted or has_sources)

    def is_on_for(self, question: Message) -> bool:
        """A script needn't ask for the passages of a document that it has attached."""
        if self.is_on or not self._settings.options.recall:
            return self.is_on
        return any(map(large_documents, (question, *self._conversation.messages)))

    @property
    def folders(self) -> list[Folder]:
        on_disk = self._may_write
        return [folder_at(path, on_disk=on_disk) for path in self._settings.options.knowledge]

    @property
    def _may_write(self) -> bool:
        return bool(self._settings.value(find_setting("cache_disk")))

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
            if folder.error:
                self._warn_once(str(folder.error), str(folder.error))
            elif folder.skipped:
                self._warn_once(tuple(folder.skipped), self._about_skipped(folder))
        return None

    async def find(
        self, question: Message, dialogue: Dialogue, model: Model, when: When
    ) -> Recollection:
        """`dialogue` ends with the question. A failure here never keeps that from being sent."""
        try:
            await self.index(self.folders, self._patience)
            if found := await self._find(question, dialogue, model, when):
                return found
        except ContextOverflow:
            pass
        except ChatuiError as error:
            self._warn_once(str(error), f"Nothing was recalled. {error}")
        finally:
            self._report("")
        return Recollection([], dialogue.window)

    async def _find(
        self, question: Message, dialogue: Dialogue, model: Model, when: When
    ) -> Recollection | None:
        from chatui.recall.keywords import queries_for  # Its patterns would slow the start.

        messages = self._conversation.messages
        earlier = [message for turn in dialogue.turns[:-1] if (message := messages.find(turn.id))]
        last_question, last_reply = _last_exchange(earlier)
        queries = queries_for(words(question.parts), last_question, last_reply)
        character = self._conversation.preset.character
        lore = lore_for(character, words(question.parts), last_reply) if character else []
        if not (queries or lore or large_documents(question)):
            return None
        budget = self._budget_for(dialogue, self._settings.options.recall)
        fit = await outcome(model.backend, FitWindow(new_id(), dialogue, budget), Fitted)
        self._rate = fit.prefill_rate or self._rate

        places = {message.id: messages.position(message.id) or 0 for message in earlier}
        end = max(places.values(), default=-1) + 1
        start, least = (
            places.get(at, end) if at else 0 for at in (fit.start_with_extra, fit.start)
        )
        pinned = {turn.id for turn in dialogue.turns if turn.pinned}
        window = [*(m for m in earlier if m.id in pinned or places[m.id] >= start), question]
        # Without passages the window would move less, and these would stay in it.
        staying = {m.id for m in earlier if places[m.id] >= least and not large_documents(m)}
        ids = {message.id for message in window}
        shown = [turn.text for turn in dialogue.turns if turn.id in ids]
        shown += (part.text for message in window for part in recalled(message.parts))

        def in_window(part: Recalled) -> bool:
            is_whole = part.is_from_chat and ids.issuperset(part.messages)
            return is_whole or any(part.text in text for text in shown)

        lore = [part for part in lore if not in_window(part)]
        for query in queries or [Query(())]:
            found = [await self._in_folder(folder, query) for folder in self.folders]
            found += [
                await asyncio.to_thread(_in_document, document, message, query, message is question)
                for message in window
                for document in large_documents(message)
            ]
            remembered = await self._in_history(start, query)
            if any(found) or any(not staying.issuperset(hit.part.messages) for hit in remembered):
                break
        else:
            if not lore:
                return None

        # A keyword is certain, so lore ranks with the best of the other passages.
        top = max((hit.score for hits in (*found, remembered) for hit in hits), default=1)
        passages = await select(
            [[PassageHit(top, n, 0, part) for n, part in enumerate(lore)], *found, remembered],
            min(budget, fit.room),
            partial(count_tokens, model),
            in_window=in_window,
            keywords=query.keywords,
            haste=self._haste(model, when),
        )
        if passages and fit.start_with_extra != dialogue.window.start:
            return Recollection(passages, replace(dialogue.window, due=fit.start_with_extra))
        return Recollection(passages, dialogue.window)

    def _haste(self, model: Model, when: When) -> Haste:
        reads_ahead = self._settings.options.read_ahead and model.can(Capability.KV_CACHE)
        if not (self._interactive and reads_ahead):
            return Haste()
        last = next(
            (m.provenance for m in self._conversation.messages[:-4:-1] if m.provenance and m.text),
            None,
        )
        # Until a full batch has been timed, reading is taken to be a few times as fast as writing.
        rate = self._rate or (last and last.usage.tokens_per_second * 3) or math.inf
        if when is When.SENT and self.read is None:
            return Haste((), rate * _NOT_TYPED_S)
        return Haste(self.read or (), rate * when.value, when in (When.PAUSED, When.UNHURRIED))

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
        if folder.error and not folder.files:
            return []
        if (hits := await asyncio.to_thread(folder.search, query)) is None:
            await self.index([folder], self._patience)
            hits = await asyncio.to_thread(folder.search, query)
        return hits or []

    async def _in_history(self, end: int, query: Query) -> list[PassageHit]:
        if not end:
            return []
        if self._history is None:
            on_disk = self._conversation.is_persistent and self._may_write
            self._history = History(self._conversation, on_disk=on_disk)
        await self._history.update(
            end, lambda done: self._report(f"Indexing this chat: {done:,} of {end:,} messages")
        )
        return await self._history.search(query, end)

    def _about_skipped(self, folder: Folder) -> str:
        count = len(folder.skipped)
        listed = folder.skipped
        if self._interactive and count > _SKIPPED_SHOWN:
            listed = [*listed[:_SKIPPED_SHOWN], "/knowledge lists them all."]
        return "\n".join([f"Skipped {plural(count, 'file')} in {folder.name}:", *listed])

    def _report(self, indexing: str) -> None:
        if indexing != self.indexing:
            self.indexing = indexing
            self._events.emit(Progressed())

    def _warn_once(self, key: object, text: str) -> None:
        if key not in self._told:
            self._told.add(key)
            self._events.warn(text)


async def recalled_tokens(model: Model, passages: Sequence[Recalled]) -> int:
    """What they take of the prompt. For a server's model it is an estimate."""
    text = as_in_prompt(passages)
    return (await count_tokens(model, [text]))[0] if text else 0


async def count_tokens(model: Model, texts: Sequence[str], media: Parts = ()) -> Sequence[int]:
    """An estimate, if the model is a server's."""
    if model.can(Capability.TOKENIZE):
        request = Count(new_id(), tuple(texts), embedded(media))
        return (await outcome(model.backend, request, Counted)).counts
    return [len(text.encode()) // _BYTES_PER_TOKEN + 1 for text in texts]


def _last_exchange(messages: list[Message]) -> tuple[str, str]:
    question = next((m for m in reversed(messages) if m.role == "user"), None)
    reply = messages[-1].text if messages and messages[-1].role == "assistant" else ""
    return words(question.parts) if question else "", reply


def large_documents(message: Message) -> list[Document]:
    return [part for part in message.parts if isinstance(part, Document) and part.for_recall]


def has_passage_for(text: str, documents: Sequence[Document]) -> bool:
    """Whether it is a question about a few of their passages, or names a page.

    A word that is all over a document, or in its name, points at no passage.
    """
    from chatui.recall.keywords import queries_for

    passages = sum(len(document.text.encode()) for document in documents) // SIZE
    for query in (query for query in queries_for(text) if query.asks or query.identifiers):
        scores = [hit.score for d in documents for hit in _index_of(d).search(query, chosen=True)]
        best = [score for score in scores if score >= 0.9 * max(scores)]
        if 0 < len(best) <= min(_FEW_PASSAGES, max(1, passages // 3)):
            return True
    return False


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
