"""Works out what the model would read next. Nothing here changes a conversation."""

import asyncio
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from chatui.attachments.files import attach
from chatui.chat.adapters import ChatAdapters, ResolvedAdapters
from chatui.chat.recall import Recall
from chatui.chat.settings import ChatSettings
from chatui.chat.tool_use import ToolUse
from chatui.conversation import context_window
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import Document, Media, Parts, with_passages, words
from chatui.errors import ChatuiError, MessageTooLong, ReplyNotStarted
from chatui.models.pool import ModelChoice
from chatui.protocol.dialogue import Dialogue, TemplateOptions, Window
from chatui.protocol.media import not_taken
from chatui.protocol.messages import ModelInfo
from chatui.settings import Reasoning

_MOST_KEPT = 8
_OFFER = (
    "Send it again to keep the attachment for recall. The model will then not see all of it, "
    "only the passages that match each message."
)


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
        self._offer: tuple[object, Parts] = (None, ())
        """The room that some documents were too large for, and those documents."""

    @property
    def window(self) -> Window:
        """Where the next prompt starts from: the conversation's, or where a draft has moved it."""
        stored = self._conversation.window
        return self._cache_moves.get(stored, stored)

    def note_cache_move(self, window: Window) -> None:
        """The cache has made room for a draft. The conversation follows once something is sent."""
        self._cache_moves = {self._conversation.window: window}

    async def plan_prompt(
        self, question: Message | None = None, *, recall: bool = False, without_last: bool = False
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
        if recall and self._recall.is_on:
            passages, window = await self._recall.find(question, dialogue, model)
            question = replace(question, parts=with_passages(question.parts, passages))
            dialogue = replace(_ending_with(dialogue, question), window=window)
        return PromptPlan(dialogue, question.parts, adapters)

    async def parts_for(self, draft: Parts) -> Parts:
        """The message that a draft would be: with its files, and as a standing offer has them."""
        try:
            parts = await asyncio.to_thread(attach, draft) if "@" in words(draft) else draft
        except ChatuiError as error:
            raise ReplyNotStarted(error.cause, error.hint) from None
        offered = self._offered
        return tuple(
            replace(part, for_recall=True)
            if isinstance(part, Document) and part in offered
            else part
            for part in parts
        )

    def offer_recall(self, parts: Parts, error: MessageTooLong) -> MessageTooLong:
        """The error to report. If it offers to keep the documents for recall, that is noted."""
        documents = tuple(part for part in parts if isinstance(part, Document))
        self.withdraw_offer()
        if all(document.for_recall for document in documents):
            return error
        if not self._recall.is_on:
            hint = f"{error.hint} With recall on, the model could see passages of it."
        elif len(documents) > _MOST_KEPT:
            hint = "/knowledge FOLDER recalls passages from it."
        else:
            hint = _OFFER
            self._offer = (self._room, tuple(replace(d, for_recall=False) for d in documents))
        return MessageTooLong(error.cause, hint)

    def withdraw_offer(self) -> None:
        self._offer = (None, ())

    @property
    def _offered(self) -> Parts:
        """An offer holds only for the model and the window that the documents didn't fit."""
        room, documents = self._offer
        return documents if room == self._room else ()

    @property
    def _room(self) -> object:
        info = self._models.info
        return self._models.chosen, info and info.window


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
