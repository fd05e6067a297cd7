"""Looking inside a conversation: a reply's logprobs, and the next prompt."""

from collections.abc import Callable
from contextlib import aclosing

from msgspec.structs import replace

from chatui.backends import outcome
from chatui.conversation.message import Message, new_id
from chatui.protocol.dialogue import Sampled, Turn
from chatui.protocol.messages import (
    Candidate,
    Finished,
    Preview,
    Previewed,
    Progress,
    Score,
    Scored,
    TokenLogprobs,
)
from chatui.session.chat import Chat, Observer
from chatui.session.comparison import ComparisonSide

ALTERNATIVES = 8
DRAFT = "draft"


class Inspection:
    """The reply at `index`, scored under the adapters that wrote it."""

    def __init__(self, chat: Chat, index: int) -> None:
        self._chat, self._index = chat, index
        self.logprobs: list[TokenLogprobs] = []
        self.progress: Progress | None = None
        self.total = 0
        self._vocabulary = ""
        self.complete = False

    async def score(self, changed: Callable[[], None]) -> None:
        conversation = self._chat.conversation
        reply, then = (
            conversation.path[self._index],
            ComparisonSide(conversation, conversation.setup),
        )
        then.path.rewind(self._index)
        if provenance := reply.provenance:
            then.adapters = provenance.adapters
            then.system = provenance.entry.system if provenance.entry else then.system
        dialogue = await self._chat.about(then).dialogue()
        request = Score(new_id(), dialogue, reply.as_turn(), ALTERNATIVES)
        async with aclosing(self._chat.host.backend.request(request)) as events:
            async for event in events:
                self.progress = event if isinstance(event, Progress) else None
                if isinstance(event, Scored):
                    self.logprobs += event.logprobs
                    self.total, self._vocabulary = event.total, event.vocabulary
                self.complete = isinstance(event, Finished)
                changed()

    async def branch(self, position: int, choice: Candidate, observe: Observer) -> Message:
        """Write the reply again from `position` on, starting with another token."""
        tokens = (*(logprobs.chosen.token for logprobs in self.logprobs[:position]), choice.token)
        opening = Turn("", "assistant", "", sampled=Sampled(self._vocabulary, tokens))
        return await self._chat.regenerate(observe, at=self._index, opening=opening)


async def next_prompt(chat: Chat, draft: str) -> Previewed:
    """What the model would read if the draft were sent now."""
    dialogue = await chat.dialogue()
    dialogue = replace(dialogue, turns=(*dialogue.turns, Turn(DRAFT, "user", draft)))
    return await outcome(chat.host.backend, Preview(new_id(), dialogue, detail=True), Previewed)
