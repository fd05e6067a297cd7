"""How sure the model was of each token of a reply, and writing it again from another token."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace

from chatui.chat.chat import Chat
from chatui.chat.writing.reply import Reply
from chatui.conversation.message import new_id
from chatui.conversation.side import ComparisonSide
from chatui.protocol.dialogue import Sampled, Turn
from chatui.protocol.messages import Candidate, Finished, Progress, Score, Scored, TokenLogprobs

ALTERNATIVES = 8


class Inspection:
    """The reply at `index`, scored under the adapters that wrote it."""

    def __init__(self, chat: Chat, index: int) -> None:
        self.logprobs: list[TokenLogprobs] = []
        self.progress: Progress | None = None
        self.total = 0
        self.complete = False
        self._chat = chat
        self._index = index
        self._vocabulary = ""

    async def score(self, changed: Callable[[], None]) -> None:
        conversation = self._chat.conversation
        reply = conversation.messages[self._index]
        setup = conversation.setup
        if provenance := reply.provenance:
            system = provenance.entry.system if provenance.entry else setup.system
            setup = replace(setup, adapters=provenance.adapters, system=system)
        as_it_was = ComparisonSide(conversation, setup)
        as_it_was.rewind(self._index)
        plan = await self._chat.sibling(as_it_was).planner.plan_prompt()
        request = Score(new_id(), plan.dialogue, reply.as_turn(), ALTERNATIVES)
        async with aclosing(self._chat.model.backend.request(request)) as events:
            async for event in events:
                self.progress = event if isinstance(event, Progress) else None
                if isinstance(event, Scored):
                    self.logprobs += event.logprobs
                    self.total = event.total
                    self._vocabulary = event.vocabulary
                self.complete = isinstance(event, Finished)
                changed()

    def branch(self, position: int, choice: Candidate) -> Reply:
        """Write the reply again from `position` on, starting with another token."""
        tokens = (*(logprobs.chosen.token for logprobs in self.logprobs[:position]), choice.token)
        opening = Turn("", "assistant", "", sampled=Sampled(self._vocabulary, tokens))
        return self._chat.regenerate(self._index, opening)
