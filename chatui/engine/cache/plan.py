"""The cheapest way from the tokens that a cache holds to the tokens that a prompt needs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from chatui.engine.native.memory import MemoryTraits
from chatui.engine.tokens import Span, common_prefix


@dataclass(frozen=True)
class PromptOrigin:
    """Which part of a conversation some tokens were rendered from."""

    edition: int = 0
    """Changes with the system prompt, and when a message is deleted."""
    start: str | None = None
    messages: tuple[str, ...] = ()

    def has_fallen_behind(self, later: "PromptOrigin") -> bool:
        """Whether the window has since moved on to one of its messages.

        Within an edition a message's id stands for all before it, so none of that has changed.
        """
        return self.edition == later.edition and self.start != later.start in self.messages


@dataclass(frozen=True)
class CachedSequence:
    """A cached sequence, as planning sees it."""

    tokens: Sequence[int]
    trusted: int
    """How many of the tokens this conversation may build on."""
    first_position: int = 0
    checkpoints: Sequence[int] = ()
    origin: PromptOrigin = PromptOrigin()


@dataclass(frozen=True)
class Shift:
    """The window moved: the prompt is `before` without the ascending spans in `removals`."""

    before: Sequence[int]
    removals: tuple[Span, ...]


@dataclass(frozen=True)
class CacheTarget:
    """Tokens that a sequence must come to hold. The last is always decoded, for its logits."""

    tokens: Sequence[int]
    shift: Shift | None = None
    origin: PromptOrigin = PromptOrigin()


@dataclass(frozen=True)
class CachePlan:
    """Keep `keep` cells, going back by a checkpoint if `rollback`, then take `removals` out."""

    keep: int = 0
    rollback: bool = False
    removals: tuple[Span, ...] = ()

    @property
    def reused(self) -> int:
        return self.keep - sum(end - start for start, end in self.removals)


def find_shift(stages: Sequence[Sequence[int]]) -> Shift | None:
    """The shift through prompts that each lack one more span, from left to right.

    None if they differ in any other way. The first token always stays: attention leans on it, and
    a cache without it writes nonsense.
    """
    removals: list[Span] = []
    removed = 0
    for longer, shorter in itertools.pairwise(stages):
        start = common_prefix(longer, shorter)
        gap = len(longer) - len(shorter)
        span = Span(start + removed, start + removed + gap)
        in_order = span.start >= (removals[-1].end if removals else 1)
        if gap <= 0 or not in_order or longer[start + gap :] != shorter[start:]:
            return None
        removals.append(span)
        removed += gap
    return Shift(stages[0], tuple(removals)) if removals else None


def plan(held: CachedSequence, target: CacheTarget, memory: MemoryTraits) -> CachePlan:
    plans = [_keep_prefix(held, _matching(held, target.tokens), memory)]
    if target.shift and memory.shifts:
        plans.append(_shift(held, target.shift, memory))
    if memory.shifts and held.origin.has_fallen_behind(target.origin):
        plans.append(_shift(held, _catch_up(held.tokens, target.tokens), memory))
    return max(plans, key=lambda candidate: candidate.reused)


def _catch_up(held: Sequence[int], wanted: Sequence[int]) -> Shift:
    """The window moved while this cache was set aside: find the gap that lines the two up best."""
    start = common_prefix(held, wanted)
    rest, best, best_end = wanted[start:], 0, start
    for end in range(start + 1, len(held)) if start else ():
        if best >= len(held) - end:
            break
        if held[end : end + best + 1] == rest[: best + 1]:
            best, best_end = common_prefix(held[end:], rest), end
    return Shift([*held[:best_end], *rest], (Span(start, best_end),) if best else ())


def _matching(held: CachedSequence, tokens: Sequence[int]) -> int:
    return min(common_prefix(held.tokens, tokens), held.trusted, len(tokens) - 1)


def _keep_prefix(held: CachedSequence, length: int, memory: MemoryTraits) -> CachePlan:
    if length == len(held.tokens):
        return CachePlan(length)
    if not memory.recurrent and held.first_position <= memory.lookback(length):
        return CachePlan(length)
    earlier = [position for position in held.checkpoints if position <= length]
    return CachePlan(max(earlier), rollback=True) if earlier else CachePlan()


def _shift(held: CachedSequence, shift: Shift, memory: MemoryTraits) -> CachePlan:
    kept = _keep_prefix(held, _matching(held, shift.before), memory)
    removals = tuple(span for span in shift.removals if span.start < kept.keep)
    if not removals or removals[-1].end >= kept.keep:
        return CachePlan()
    shifted = CachePlan(kept.keep, kept.rollback, removals)
    # Closing a gap brings older cells back into a sliding window, and they may be gone.
    first = memory.lookback(kept.keep) if kept.rollback else held.first_position
    first -= sum(min(end, first) - start for start, end in removals if start < first)
    return shifted if first <= memory.lookback(shifted.reused) else CachePlan()
