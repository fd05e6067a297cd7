"""Works out what the model would read next. Nothing here changes a conversation."""

import asyncio
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from chatui.attachments.files import attach
from chatui.backends import outcome
from chatui.chat.adapters import ChatAdapters, ResolvedAdapters
from chatui.chat.recall import Recall, When
from chatui.chat.settings import ChatSettings
from chatui.chat.tool_use import ToolUse
from chatui.conversation import context_window
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message, new_id
from chatui.conversation.parts import (
    Document,
    Media,
    Parts,
    marked_for_recall,
    with_passages,
    words,
)
from chatui.errors import ChatuiError, ContextOverflow, ReplyNotStarted
from chatui.models.pool import ModelChoice
from chatui.protocol.dialogue import Dialogue, TemplateOptions, Window
from chatui.protocol.media import not_taken
from chatui.protocol.messages import Fitted, FitWindow, ModelInfo
from chatui.settings import Reasoning


class PromptPlan(NamedTuple):
    dialogue: Dialogue
    question: Parts
    """With its passages."""
    adapters: ResolvedAdapters


class PromptPlanner:
    def __init__(
        self,
        conversation: Conversation,
        models: ModelChoice,
        settings: ChatSettings,
        adapters: ChatAdapters,
        tools: ToolUse,
        recall: Recall,
    ) -> None:
        self._conversation = conversation
        self._models = models
        self._settings = settings
        self._adapters = adapters
        self._tools = tools
        self._recall = recall
        self._cache_moves: dict[Window, Window] = {}

    @property
    def window(self) -> Window:
        """Where the next prompt starts from: the conversation's, or where a draft has moved it."""
        stored = self._conversation.window
        return self._cache_moves.get(stored, stored)

    def note_cache_move(self, window: Window) -> None:
        """The cache has made room for a draft. The conversation follows once something is sent."""
        self._cache_moves = {self._conversation.window: window}

    async def plan_prompt(
        self,
        question: Message | None = None,
        *,
        recall: When | None = None,
        without_last: bool = False,
    ) -> PromptPlan:
        """The conversation as it stands, or up to a `question`, which need not be in it yet."""
        conversation = self._conversation
        model = self._models.current
        size = (await model.load()).window
        adapters = await self._adapters.resolve()
        tools = await self._tools.offer(model)
        window = context_window.next_window(conversation.messages, self.window, size)
        dialogue = replace(
            context_window.dialogue(conversation, window, without_last=without_last),
            adapters=adapters.loadable,
            options=TemplateOptions.of(self._settings.get(Reasoning), tools),
        )
        if question is None:
            return PromptPlan(dialogue, (), adapters)
        dialogue = _ending_with(dialogue, question)
        if recall and self._recall.is_on_for(question):
            passages, window = await self._recall.find(question, dialogue, model, recall)
            question = replace(question, parts=with_passages(question.parts, passages))
            dialogue = replace(_ending_with(dialogue, question), window=window)
        return PromptPlan(dialogue, question.parts, adapters)

    async def parts_for(self, draft: Parts) -> Parts:
        """The message that a draft would be: with the files that it mentions."""
        try:
            return await asyncio.to_thread(attach, draft) if "@" in words(draft) else draft
        except ChatuiError as error:
            raise ReplyNotStarted(error.cause, error.hint) from None

    async def with_large_documents_aside(self, question: Message) -> Parts:
        """Its parts. If they don't fit, the largest documents are marked until they do."""
        parts = question.parts
        documents = [part for part in parts if isinstance(part, Document) and not part.for_recall]
        documents.sort(key=lambda document: -len(document.text))
        count = 0
        while documents and not await self._fits(replace(question, parts=parts)):
            if count >= len(documents):
                return question.parts  # They are not the cause, and the refusal says what is.
            count = max(1, 2 * count)
            parts = marked_for_recall(question.parts, documents[:count])
        return parts

    async def _fits(self, question: Message) -> bool:
        dialogue = (await self.plan_prompt(question)).dialogue
        try:
            fit = await outcome(
                self._models.current.backend, FitWindow(new_id(), dialogue, 0), Fitted
            )
        except ContextOverflow:
            return False
        return fit.room >= 0


def _ending_with(dialogue: Dialogue, question: Message) -> Dialogue:
    earlier = takewhile(lambda turn: turn.id != question.id, dialogue.turns)
    return replace(dialogue, turns=(*earlier, question.as_turn()))


def usable_parts(model: ModelInfo, parts: Parts) -> Parts:
    """Refuses media that it can't take, but for scanned pages of a document that has some text."""
    documents = [part.name for part in parts if isinstance(part, Document)]
    unusable = [part for part in parts if isinstance(part, Media) and part.kind not in model.takes]
    for media in unusable:
        error = not_taken(media.kind, media.name, model.name)
        file = media.name.rpartition("#")[0]
        if not media.scanned:
            raise ReplyNotStarted(error.cause, error.hint)
        if file not in documents:
            cause = f"{file} has no text: its pages are pictures, which {model.name} can't see."
            raise ReplyNotStarted(cause, error.hint)
    return tuple(part for part in parts if part not in unusable)
