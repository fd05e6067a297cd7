"""Lends the KV pool's sequences to jobs, each loaded with the best cache there is for it."""

from chatui.engine.cache_plan import Goal, plan
from chatui.engine.native.context import Context
from chatui.engine.sequence import Owner, Sequence, Snapshot

# Reading fewer tokens than this takes about as long as copying a sequence.
_WORTH_COPYING = 16


class Pool:
    """An idle sequence keeps its cells until another owner needs it; then it is parked."""

    def __init__(self, context: Context, sequences: int, parking_bytes: int) -> None:
        self._memory = context.memory
        self._parking_bytes = parking_bytes
        # Both run from the least to the most recently used.
        self._idle = [Sequence(context, number) for number in range(sequences)]
        self._parked: dict[Owner, Snapshot] = {}

    @property
    def has_room(self) -> bool:
        return bool(self._idle)

    def lend(self, owner: Owner, goal: Goal) -> Sequence:
        """A sequence that holds as long a prefix of the goal as can be had without decoding."""

        def live_reuse(sequence: Sequence) -> int:
            return plan(sequence.held(owner), goal, self._memory).reused

        def parked_reuse(snapshot: Snapshot) -> int:
            # A snapshot keeps only the cells that are inside a sliding window.
            length = len(snapshot.contents.tokens)
            first = self._memory.lookback(length) if self._memory.sliding_window else 0
            return plan(snapshot.contents.held(owner, first), goal, self._memory).reused

        own = (s for s in self._idle if s.contents.owner == owner)
        sequence = next(own, self._idle[0])
        source = max(self._parked.values(), key=parked_reuse, default=None)
        reuse = max(live_reuse(sequence) + _WORTH_COPYING, parked_reuse(source) if source else 0)
        neighbour = max(self._idle, key=live_reuse)
        if live_reuse(neighbour) > reuse:
            source = neighbour.snapshot()  # A copy, since shifting a shared cell moves it for both.
        elif source and parked_reuse(source) < reuse:
            source = None

        self._parked.pop(owner, None)
        if sequence.contents.owner != owner:
            self._park(sequence)
        if source:
            sequence.restore(source)
        self.steer(sequence, owner, goal)
        self._idle.remove(sequence)
        return sequence

    def steer(self, sequence: Sequence, owner: Owner, goal: Goal) -> None:
        """Cut and shift a sequence until it holds a prefix of the goal."""
        sequence.apply(plan(sequence.held(owner), goal, self._memory))
        sequence.contents.owner, sequence.contents.frame = owner, goal.frame

    def take_back(self, sequence: Sequence) -> None:
        self._idle.append(sequence)

    def _park(self, sequence: Sequence) -> None:
        if len(sequence) < _WORTH_COPYING or not self._parking_bytes:
            return
        snapshot = sequence.snapshot()
        if snapshot.size > self._parking_bytes:
            return
        self._parked.pop(snapshot.contents.owner, None)
        self._parked[snapshot.contents.owner] = snapshot
        while sum(parked.size for parked in self._parked.values()) > self._parking_bytes:
            del self._parked[next(iter(self._parked))]
