"""Knows a stateless request's conversation again, as a chat's is known by its id.

What it goes by is kept with the cells, in memory and on disk, and so lasts just as long as they do.
"""

import dataclasses

from msgspec.structs import replace

from chatui.engine.cache.outline import Outline, Written, message_items
from chatui.engine.cache.plan import CacheTarget
from chatui.engine.cache.pool import SequencePool
from chatui.engine.cache.sequence import CacheOwner, SequenceContents
from chatui.engine.tokens import common_prefix, unmarked
from chatui.protocol.dialogue import Sampled, Turn
from chatui.protocol.messages import Generate
from chatui.protocol.tools import ToolCall

_MUCH = 128
"""Tokens that are read again."""


class Recognition:
    """It changes nothing for a request that isn't stateless."""

    def __init__(self, request: Generate, pool: SequencePool, adapters: str) -> None:
        self._pool = pool
        self._adapters = adapters
        self.dialogue = request.dialogue
        """With the model's own replies as it wrote them."""
        self._outline: Outline | None = None
        self._has_returned = self._was_activated = False
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._difference = ""
        self._closest_length = self._shared = 0
        if self.dialogue.is_stateless and request.use_cache:
            self._restore_replies(Outline.of(self.dialogue, adapters))

    def _restore_replies(self, outline: Outline) -> None:
        known = self._known()
        written = max((each.written_in(outline) for each, _ in known), key=len, default={})
        turns = list(self.dialogue.turns)
        for place, (sampled, reasoning) in written.items():
            turn = turns[place]
            turns[place] = replace(turn, sampled=sampled, reasoning=turn.reasoning or reasoning)
        self.dialogue = replace(self.dialogue, turns=tuple(turns))
        self._outline = dataclasses.replace(outline, written=written)

    def _known(self, *, in_use: bool = True) -> list[tuple[Outline, SequenceContents]]:
        """The most recently used first."""
        every = reversed(self._pool.stateless(self._adapters, in_use=in_use))
        return [(each.origin.outline, each) for each in every if each.origin.outline]

    def take_over(self, owner: CacheOwner, tokens: list[int]) -> CacheOwner:
        """The owner of its last round's cells, so that it goes on in them and leaves no copy."""
        if not (outline := self._outline):
            return owner
        if known := self._known():
            earlier, closest = max(known, key=lambda each: each[0].likeness(outline))
            self._difference = earlier.first_difference(outline)
            self._closest_length = len(closest.tokens)
            self._shared = common_prefix(closest.tokens, tokens)
            rest = closest.tokens[self._shared :][:1]
            self._was_activated = rest != list(map(unmarked, rest))
        rounds = [
            (earlier, contents)
            for earlier, contents in self._known(in_use=False)
            if contents.owner.adapters == owner.adapters and earlier.is_continued_by(outline)
        ]
        self._has_returned = bool(rounds)
        # If the template rewrites them, they are kept: this may be a side request on that history.
        intact = [
            (len(earlier.messages), contents.owner)
            for earlier, contents in rounds
            if len(contents.tokens) - common_prefix(contents.tokens, tokens)
            <= earlier.reply_tokens + _MUCH
        ]
        return max(intact)[1] if intact else owner

    def outlined(self, target: CacheTarget) -> CacheTarget:
        if not self._outline:
            return target
        origin = dataclasses.replace(
            target.origin, outline=self._outline, will_return=self._has_returned
        )
        return dataclasses.replace(target, origin=origin)

    def forks(self, cached: int) -> list[int]:
        """Where a checkpoint was lacking. The next prompt is likely to differ there too."""
        return [self._shared - 1] if self._shared - cached > _MUCH else []

    def why_reread(self, prompt: int, cached: int) -> str:
        if min(prompt, self._closest_length) - cached <= _MUCH:
            return ""
        if self._difference:
            return f"it first differs at {self._difference}"
        if self._was_activated:
            return "an activated adapter wrote the last reply"
        if min(prompt, self._closest_length) - self._shared > _MUCH:
            return "the chat template has rewritten an earlier message"
        return "this hybrid model had no checkpoint to go back to"

    def add_to_reply(self, text: str, reasoning: str) -> None:
        self._text.append(text)
        self._reasoning.append(reasoning)

    def remember(self, sampled: Sampled, calls: tuple[ToolCall, ...]) -> None:
        """Only the thinking that led to a call is put back where a client drops it."""
        if not (outline := self._outline):
            return
        reply = Turn("", "assistant", "".join(self._text), calls=calls)
        reasoning = "".join(self._reasoning) if calls else ""
        answered = dataclasses.replace(
            outline,
            reply=message_items([*self.dialogue.turns, reply])[-1],
            written=outline.written | {len(outline.messages): Written(sampled, reasoning)},
        )
        for earlier, contents in self._known():
            if earlier is outline:
                contents.origin = dataclasses.replace(contents.origin, outline=answered)
