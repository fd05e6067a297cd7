"""A sequence in the KV pool, and the record of what its cells hold."""

from collections.abc import Collection
from collections.abc import Sequence as Tokens
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from chatui.engine.cache.plan import CachedSequence, CachePlan, PromptOrigin
from chatui.engine.native.context import Context
from chatui.engine.tokens import Span, common_prefix
from chatui.hardware.footprint import CHECKPOINT_BYTES, MAX_CHECKPOINTS

# A conversation that isn't kept can only be of use to another that starts as it does.
_WORTH_SAVING_UNKEPT = 128


class CacheOwner(NamedTuple):
    """Whose cells they are, and keys of the adapters and system prompt that they are under."""

    conversation: str = ""
    adapters: str = ""
    system: int = 0
    borrower: str | None = None
    """The key of other adapters that have gone on from these cells, which nobody else may use."""


@dataclass
class SequenceContents:
    """What a sequence's cells were computed from."""

    owner: CacheOwner = field(default_factory=CacheOwner)
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    """Of each token. They skip ahead wherever the window has moved by leaving a gap."""
    origin: PromptOrigin = field(default_factory=PromptOrigin)
    inexact_from: int | None = None
    """From here on, cells carry the influence of text that has left the window."""
    checkpoints: dict[int, bytearray] = field(default_factory=dict)
    saved: int = 0
    """How many of the tokens a snapshot on disk has too."""
    certain: int | None = None
    """Where a draft begins, which is no reason to write a snapshot. 0 after a deletion."""

    @property
    def next_position(self) -> int:
        return self.positions[-1] + 1 if self.positions else 0

    @property
    def skipped(self) -> int:
        return self.next_position - len(self.positions)

    @property
    def worth_saving(self) -> bool:
        length = len(self.tokens[: self.certain])
        least = 1 if self.origin.will_return else _WORTH_SAVING_UNKEPT
        return self.owner.borrower is None and length - self.saved >= least

    def copy(self) -> "SequenceContents":
        return replace(
            self,
            tokens=list(self.tokens),
            positions=list(self.positions),
            checkpoints=dict(self.checkpoints),
        )

    def held(self, owner: CacheOwner, first_position: int) -> CachedSequence:
        is_own = self.owner in (owner, owner._replace(borrower=None))
        if owner.adapters != self.owner.adapters or not (is_own or self.owner.borrower is None):
            trusted = 0
        elif not is_own and self.inexact_from is not None:
            trusted = self.inexact_from
        else:
            trusted = len(self.tokens)
        return CachedSequence(
            self.tokens,
            trusted,
            first_position,
            sorted(self.checkpoints),
            self.origin,
            self.positions,
            self.inexact_from,
        )


@dataclass(frozen=True)
class Snapshot:
    """A sequence set aside outside the pool."""

    contents: SequenceContents
    state: bytearray

    @property
    def size(self) -> int:
        return len(self.state) + sum(map(len, self.contents.checkpoints.values()))


class Sequence:
    """Changes the cells and their record together, so that the two always agree."""

    def __init__(self, context: Context, number: int) -> None:
        self._context = context
        self.number = number
        self.contents = SequenceContents()

    def __len__(self) -> int:
        return len(self.contents.tokens)

    def held(self, owner: CacheOwner) -> CachedSequence:
        return self.contents.held(owner, self._context.first_position(self.number))

    def extend(self, tokens: Tokens[int], positions: int = 0) -> None:
        """Record tokens that were just decoded. A tile can take fewer `positions` than cells."""
        start = self.contents.next_position
        self.contents.tokens += tokens
        taken = range(start, start + (positions or len(tokens)))
        self.contents.positions += [*taken] + [*taken[-1:]] * (len(tokens) - len(taken))

    def drop_unrecorded(self) -> None:
        """Take out the cells of rejected draft tokens."""
        if not self._truncate():
            self.clear()

    def apply(self, plan: CachePlan, target: Tokens[int]) -> None:
        """Carry out a plan. If llama.cpp refuses a step, the sequence is cleared."""
        if not (plan.keep and self._go_back(plan) and self._move(plan)):
            self.clear()
        elif plan.removals:
            self._name_stand_ins(target)

    def clear(self) -> None:
        self._context.truncate(self.number, 0)
        self._forget_from(0)

    def checkpoint(self, wanted: Collection[int] = ()) -> None:
        """If there are too many, old ones go: the `wanted` after the others, and the first last."""
        checkpoints = self.contents.checkpoints
        if not len(self) or len(self) in checkpoints:
            return
        earlier = sorted(checkpoints)
        checkpoints[len(self)] = self._context.save(self.number, checkpoint=True)
        for oldest in [*sorted(earlier[1:], key=lambda at: at in wanted), *earlier[:1]]:
            size = sum(map(len, checkpoints.values()))
            if len(checkpoints) > MAX_CHECKPOINTS or size > CHECKPOINT_BYTES:
                del checkpoints[oldest]

    def safeguard(self) -> bytearray | None:
        """What `undo` needs if the next batch is aborted."""
        if self._context.memory.recurrent and len(self):
            return self.contents.checkpoints.get(len(self)) or self._context.save(
                self.number, checkpoint=True
            )
        return None

    def undo(self, safeguard: bytearray | None) -> None:
        """Take out whatever an aborted batch wrote."""
        restored = not safeguard or self._context.restore(self.number, safeguard, checkpoint=True)
        if not (restored and self._truncate()):
            self.clear()

    def snapshot(self) -> Snapshot:
        return Snapshot(self.contents.copy(), self._context.save(self.number))

    def restore(self, snapshot: Snapshot) -> None:
        self.clear()
        if self._context.restore(self.number, snapshot.state):
            self.contents = snapshot.contents.copy()
        else:
            self.clear()

    def _go_back(self, plan: CachePlan) -> bool:
        if plan.keep == len(self):
            return True
        if plan.rollback and not self._context.restore(
            self.number, self.contents.checkpoints[plan.keep], checkpoint=True
        ):
            return False
        self._forget_from(plan.keep)
        if plan.rollback:  # A checkpoint may have sliding-window cells that have left since.
            for before, after in pairwise(self.contents.positions):
                if after > before + 1 and not self._context.remove(
                    self.number, Span(before + 1, after)
                ):
                    return False
        return self._truncate()

    def _truncate(self) -> bool:
        return self._context.truncate(self.number, self.contents.next_position)

    def _move(self, plan: CachePlan) -> bool:
        if not plan.removals:
            return True
        contents = self.contents
        first = plan.removals[0].start
        positions = contents.positions
        shifts = not plan.leaves_gaps
        ranges = [Span(positions[start - 1] + 1, positions[end]) for start, end in plan.removals]
        for (start, end), (low, high) in zip(plan.removals[::-1], ranges[::-1], strict=True):
            del contents.tokens[start:end]
            closed = high - low if shifts else 0
            positions[start:] = [at - closed for at in positions[end:]]
            # A checkpoint holds its positions, which a gap leaves as they are.
            contents.checkpoints = {
                at if at <= start else at - (end - start): checkpoint
                for at, checkpoint in contents.checkpoints.items()
                if at <= start or (at > end and not shifts)
            }
        contents.saved = min(first, contents.saved)
        contents.inexact_from = min(first, contents.inexact_from or first)
        if shifts:
            return self._context.shift(self.number, ranges)
        return all(self._context.remove(self.number, each) for each in ranges)

    def _name_stand_ins(self, target: Tokens[int]) -> None:
        """A cell that stands in for a token is recorded as that token."""
        contents = self.contents
        first = common_prefix(contents.tokens, target)
        contents.tokens[first:] = target[first : len(self)]
        contents.saved = min(first, contents.saved)
        contents.inexact_from = min(first, contents.inexact_from or first)

    def _forget_from(self, length: int) -> None:
        contents = self.contents
        del contents.tokens[length:], contents.positions[length:]
        contents.saved = min(length, contents.saved)
        contents.checkpoints = {at: c for at, c in contents.checkpoints.items() if at <= length}
        if contents.inexact_from is not None and contents.inexact_from >= length:
            contents.inexact_from = None
