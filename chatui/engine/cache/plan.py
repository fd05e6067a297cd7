"""The cheapest way from the tokens that a cache holds to the tokens that a prompt needs."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from chatui.engine.cache.outline import Outline
from chatui.engine.cache.shift import Shift, find_shift
from chatui.engine.native.memory import MemoryTraits
from chatui.engine.tokens import Span, common_prefix, whole_tiles


@dataclass(frozen=True)
class PromptOrigin:
    """Which part of a conversation some tokens were rendered from."""

    edition: int = 0
    """Changes with the system prompt, and when a message is deleted."""
    start: str | None = None
    messages: tuple[str, ...] = ()
    cut: bool = False
    """Whether one of its replies has lost its own beginning."""
    shortened: str | None = None
    """The last message of an exchange that has been shortened."""
    will_return: bool = False
    """Whether the conversation is stored, or has come back before."""
    outline: Outline | None = None
    """If it is stateless."""

    def leads_to(self, later: "PromptOrigin") -> bool:
        """Whether all the text that had left this window is still, unchanged, in that history."""
        same_window = (self.edition, self.start) == (later.edition, later.start)
        is_unchanged = later.cut >= self.cut and self.shortened in (None, *later.messages)
        return (same_window and is_unchanged) or self.has_fallen_behind(later)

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
    positions: Sequence[int] = range(2**31)
    inexact_from: int | None = None

    def position_after(self, length: int) -> int:
        return self.positions[length - 1] + 1 if length else 0


@dataclass(frozen=True)
class CacheTarget:
    """Tokens that a sequence must come to hold. The last is always decoded, for its logits."""

    tokens: Sequence[int]
    shift: Shift | None = None
    origin: PromptOrigin = PromptOrigin()
    max_skipped: int = 0
    """How many positions its gaps may add up to."""
    stretches: Sequence[int] = ()
    """As `find_shift` takes them."""


@dataclass(frozen=True)
class CachePlan:
    """Keep `keep` cells, going back by a checkpoint if `rollback`, then take `removals` out."""

    keep: int = 0
    rollback: bool = False
    removals: tuple[Span, ...] = ()
    leaves_gaps: bool = False
    """Whether the cells after a removal keep their positions."""

    @property
    def reused(self) -> int:
        return self.keep - sum(end - start for start, end in self.removals)


def plan(held: CachedSequence, target: CacheTarget, memory: MemoryTraits) -> CachePlan:
    if held.inexact_from is not None and not _may_be_inexact(held, target, memory):
        held = replace(held, trusted=min(held.trusted, held.inexact_from))
    moves = [target.shift]
    if memory.move != "reread" and held.origin.has_fallen_behind(target.origin):
        # The window has moved while this cache was set aside.
        moves.append(find_shift(held.tokens, target.tokens, target.stretches))
    plans = [_keep_prefix(held, _matching(held, target.tokens), memory)]
    plans += (_move(held, move, memory, target.max_skipped) for move in moves if move)
    return max(plans, key=lambda candidate: candidate.reused)


def _may_be_inexact(held: CachedSequence, target: CacheTarget, memory: MemoryTraits) -> bool:
    """Cells keep the influence of text that left the window, which mustn't have changed since."""
    skipped = held.position_after(len(held.tokens)) - len(held.tokens)
    is_current = held.origin.leads_to(target.origin)
    return memory.move != "reread" and is_current and skipped <= target.max_skipped


def _matching(held: CachedSequence, tokens: Sequence[int]) -> int:
    length = min(common_prefix(held.tokens, tokens), held.trusted, len(tokens) - 1)
    return whole_tiles(held.tokens, length)


def _keep_prefix(held: CachedSequence, length: int, memory: MemoryTraits) -> CachePlan:
    if length == len(held.tokens):
        return CachePlan(length)
    oldest = bisect_left(held.positions, memory.lookback(held.position_after(length)))
    if not memory.recurrent and (oldest >= length or held.positions[oldest] >= held.first_position):
        return CachePlan(length)
    earlier = [position for position in held.checkpoints if position <= length]
    return CachePlan(max(earlier), rollback=True) if earlier else CachePlan()


def _move(held: CachedSequence, shift: Shift, memory: MemoryTraits, max_skipped: int) -> CachePlan:
    kept = _keep_prefix(held, _matching(held, shift.before), memory)
    # A sequence goes on from its last cell, so that one must stay.
    removals = tuple(span for span in shift.removals if span.start < kept.keep)
    if memory.move == "reread" or not removals or removals[-1].end >= kept.keep:
        return CachePlan()
    moved = CachePlan(kept.keep, kept.rollback, removals)
    end = held.position_after(kept.keep)
    # Closing a gap brings older cells back into a sliding window, and they may be gone.
    first = bisect_left(
        held.positions, memory.lookback(end) if kept.rollback else held.first_position
    )
    first -= sum(min(end, first) - start for start, end in removals if start < first)
    if memory.move == "shift" and first <= memory.lookback(moved.reused):
        return moved
    return replace(moved, leaves_gaps=True) if end - moved.reused <= max_skipped else CachePlan()
