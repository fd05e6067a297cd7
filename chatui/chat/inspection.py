"""Questions that only the model can answer: a reply's logprobs, and a prompt's tokens."""

from collections.abc import Callable, Sequence
from contextlib import aclosing

from msgspec.structs import replace

from chatui.backends import outcome
from chatui.chat.comparison import ComparisonSide
from chatui.chat.session import Session
from chatui.conversation import context_window
from chatui.conversation.message import Message, new_id
from chatui.conversation.parts import Parts, embedded
from chatui.errors import ChatuiError
from chatui.models.pool import Model
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import Sampled, Turn, Window
from chatui.protocol.messages import (
    Candidate,
    Count,
    Counted,
    Finished,
    Preview,
    Previewed,
    Progress,
    Score,
    Scored,
    TokenLogprobs,
)

ALTERNATIVES = 8
DRAFT = "draft"


class Inspection:
    """The reply at `index`, scored under the adapters that wrote it."""

    def __init__(self, session: Session, index: int) -> None:
        self._session, self._index = session, index
        self.logprobs: list[TokenLogprobs] = []
        self.progress: Progress | None = None
        self.total = 0
        self._vocabulary = ""
        self.complete = False

    async def score(self, changed: Callable[[], None]) -> None:
        conversation = self._session.conversation
        reply, then = (
            conversation.messages[self._index],
            ComparisonSide(conversation, conversation.setup),
        )
        then.messages.rewind(self._index)
        if provenance := reply.provenance:
            then.adapters = provenance.adapters
            then.system = provenance.entry.system if provenance.entry else then.system
        dialogue = await self._session.sibling(then).dialogue()
        request = Score(new_id(), dialogue, reply.as_turn(), ALTERNATIVES)
        async with aclosing(self._session.model.backend.request(request)) as events:
            async for event in events:
                self.progress = event if isinstance(event, Progress) else None
                if isinstance(event, Scored):
                    self.logprobs += event.logprobs
                    self.total, self._vocabulary = event.total, event.vocabulary
                self.complete = isinstance(event, Finished)
                changed()

    async def branch(self, position: int, choice: Candidate) -> Message:
        """Write the reply again from `position` on, starting with another token."""
        tokens = (*(logprobs.chosen.token for logprobs in self.logprobs[:position]), choice.token)
        opening = Turn("", "assistant", "", sampled=Sampled(self._vocabulary, tokens))
        return await self._session.regenerate(at=self._index, opening=opening)


async def next_prompt(session: Session, draft: Parts) -> tuple[Message, Previewed]:
    """The message that the draft would be if it were sent now, and what the model would read."""
    parts = session.keeping_offered(await session.attach(draft))
    await session.recall_for(question := Message(id=DRAFT, role="user", parts=parts))
    dialogue = await session.dialogue()
    dialogue = replace(dialogue, turns=(*dialogue.turns, question.as_turn()))
    request = Preview(new_id(), dialogue, detail=True)
    return question, await outcome(session.model.backend, request, Previewed)


async def current_prompt(session: Session) -> Previewed:
    """What the model would read to answer the conversation as it stands. Adapters play no part."""
    window = (await session.model.load()).window
    options = await session.template_options()
    dialogue = replace(context_window.dialogue(session.conversation, window), options=options)
    return await outcome(session.model.backend, Preview(new_id(), dialogue), Previewed)


async def count_tokens(model: Model, texts: Sequence[str], media: Parts = ()) -> tuple[int, ...]:
    return (
        await outcome(model.backend, Count(new_id(), tuple(texts), embedded(media)), Counted)
    ).counts


async def toggle_pin(session: Session, message: Message) -> bool:
    """Whether the message is now pinned. Pins may take half of the context window."""
    conversation, path, model = session.conversation, session.conversation.messages, session.model
    window, index = (await model.load()).window, path.position(message.id)
    if index and path[index - 1].asks_for_summary:  # Its request holds a summary's pin.
        message = path[index - 1]
    if index is not None and not message.pinned and model.can(Capability.TOKENIZE):
        turns = [path[at].as_turn() for at in context_window.pinned_indices(path, index)]
        dialogue = context_window.dialogue_of(conversation, turns, Window())
        prompt = await outcome(model.backend, Preview(new_id(), dialogue, fit=False), Previewed)
        if (needed := len(prompt.tokens)) > window // 2:
            raise ChatuiError(
                f"With that exchange, the system prompt and pins would take {needed:,} tokens: "
                f"over half of the {window:,}-token window.",
                "Unpin another, or raise --ctx-size.",
            )
    if path.find(message.id):  # It may have been deleted while this waited for the model.
        message.pinned = not message.pinned
        path.touch(message)
        conversation.save()
    return message.pinned
