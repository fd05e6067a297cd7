"""Gives each job a KV sequence, loaded with the best cache that there is for its prompt."""

from collections.abc import Callable, Iterator
from functools import partial

from chatui.engine.cache.disk import DiskCache
from chatui.engine.cache.plan import CacheTarget, plan
from chatui.engine.cache.sequence import CacheOwner, Sequence, SequenceContents, Snapshot
from chatui.engine.native.context import Context
from chatui.settings import Loading

# Copying a sequence costs as much as prefilling a few tokens, plus one for every so many cells.
_COPY_TOKENS = 8
_CELLS_PER_TOKEN = 64
# The whole state is written each time, so a large one waits for a longer pause: a second per 20 MB.
_IDLE_S = 1.0
_BYTES_PER_IDLE_S = 20_000_000
# Every request is compared with each of them, and most of a batch's never come back.
_MOST_PARKED = 64

_Source = tuple[SequenceContents, Callable[[], Snapshot | None]]


class SequencePool:
    """An idle sequence keeps its cells until another needs them or it; then it is parked."""

    def __init__(self, context: Context, settings: Loading, disk: DiskCache | None) -> None:
        self._context = context
        self._memory = context.memory
        self._parking_bytes = settings.cache_ram * 2**20
        # Without flash attention, every cell in the pool slows every reply.
        self._keeps_idle_cells = settings.flash_attn != "off"
        self._disk = disk
        self._in_use: list[Sequence] = []
        # Both run from the least to the most recently used.
        self._idle = [Sequence(context, number) for number in range(settings.parallel)]
        self._parked: dict[CacheOwner, Snapshot] = {}

    @property
    def free_sequences(self) -> int:
        return len(self._idle)

    @property
    def unsaved(self) -> bool:
        holders: list[Sequence | Snapshot] = [*self._idle, *self._parked.values()]
        return bool(self._disk) and any(holder.contents.worth_saving for holder in holders)

    def acquire(self, owner: CacheOwner, target: CacheTarget) -> Sequence:
        """A sequence that holds as long a prefix of the target as can be had without decoding."""
        sequence = self._choose(owner, target)
        source = self._better_than(sequence, owner, target)
        if not (owner in self._parked and _is_being_renewed(self._parked[owner].contents, target)):
            self._parked.pop(owner, None)
        if sequence.contents.owner != owner or _is_being_renewed(sequence.contents, target):
            self._park(sequence)
        self._idle.remove(sequence)
        self._in_use.append(sequence)
        if source:
            sequence.clear()
            self.free_up(len(source.contents.tokens))
            sequence.restore(source)
        self.align(sequence, owner, target)
        return sequence

    def cached(self, owner: CacheOwner, target: CacheTarget) -> int:
        """How much of the target the pool holds now."""
        sequences = (*self._idle, *self._in_use)
        return max(
            plan(sequence.held(owner), target, self._memory).reused for sequence in sequences
        )

    def stateless(self, adapters: str, *, in_use: bool = True) -> list[SequenceContents]:
        """The latest cells of each conversation that has an outline, from the least recently used.

        Of those on disk, only the ones under these adapters are known.
        """
        files = self._disk.catalogue(adapters).values() if self._disk else ()
        on_disk = sorted(files, key=lambda each: each.origin.will_return)  # A first round's stays.
        holders: list[Sequence | Snapshot] = [*self._parked.values(), *self._idle, *self._in_use]
        latest: dict[CacheOwner, SequenceContents] = {}
        for contents in (*on_disk, *(holder.contents for holder in holders)):
            if contents.tokens and contents.origin.outline:
                latest.pop(contents.owner, None)
                latest[contents.owner] = contents
        busy = () if in_use else [sequence.contents.owner for sequence in self._in_use]
        return [contents for owner, contents in latest.items() if owner not in busy]

    def lenders(self, owner: CacheOwner) -> dict[CacheOwner, SequenceContents]:
        """Its conversation's cells under other adapters, by the owner that would borrow them."""
        holders: list[Sequence | Snapshot] = [*self._parked.values(), *self._idle]
        every = sorted((each.contents for each in holders), key=lambda each: len(each.tokens))
        return {
            each.owner._replace(borrower=owner.adapters): each
            for each in every
            if each.owner.adapters != owner.adapters
            and each.owner._replace(adapters=owner.adapters)
            in (owner, owner._replace(borrower=owner.adapters))
        }

    def free_up(self, cells: int) -> None:
        """Park idle sequences until that many more cells can be written."""
        free = self._free_cells - sum(map(len, self._idle))
        for sequence in self._idle:
            if len(sequence) and (free < cells or not self._keeps_idle_cells):
                free += len(sequence)
                self._park(sequence)
                sequence.clear()

    def align(self, sequence: Sequence, owner: CacheOwner, target: CacheTarget) -> None:
        """Cut a sequence, and move its window, until it holds a prefix of the target."""
        sequence.apply(plan(sequence.held(owner), target, self._memory), target.tokens)
        contents = sequence.contents
        if owner == contents.owner and target.origin.edition != contents.origin.edition:
            contents.saved = 0  # Deleting a message deletes the snapshot too.
        contents.owner = owner
        contents.origin = target.origin
        contents.certain = None

    def release(self, sequence: Sequence) -> None:
        self._in_use.remove(sequence)
        self._idle.append(sequence)

    def reclaim(self, in_use: list[Sequence]) -> None:
        """Clear and release the sequences of jobs that failed to start."""
        for sequence in [lent for lent in self._in_use if lent not in in_use]:
            sequence.clear()
            self.release(sequence)

    def zero_free_cells(self) -> None:
        """Attention multiplies them by zero, so a NaN in one would reach every sequence."""
        held = {each: each.snapshot() for each in (*self._idle, *self._in_use) if len(each)}
        self._context.wipe()
        for sequence, snapshot in held.items():
            sequence.restore(snapshot)

    def save(self, idle_s: float) -> None:
        """Start writing what the disk lacks, as far as a pause of this length warrants."""
        if idle_s < _IDLE_S:
            return
        for snapshot in self._parked.values():
            self._write(snapshot)
        for sequence in self._idle:
            wanted = self._disk and sequence.contents.worth_saving
            if wanted and self._context.state_size(sequence.number) <= idle_s * _BYTES_PER_IDLE_S:
                self._write(sequence.snapshot())
                sequence.contents.saved = len(sequence)

    def flush(self) -> None:
        self.save(float("inf"))
        if self._disk:
            self._disk.drain()

    def forget(self, conversation: str) -> None:
        for sequence in self._idle:
            if sequence.contents.owner.conversation == conversation:
                sequence.clear()
        self._parked = {o: s for o, s in self._parked.items() if o.conversation != conversation}
        if self._disk:
            self._disk.forget(conversation)

    def withhold(self, conversation: str) -> None:
        """Keep its cells off the disk until they have been aligned with a new prompt."""
        holders: list[Sequence | Snapshot] = [*self._idle, *self._in_use, *self._parked.values()]
        for holder in holders:
            if holder.contents.owner.conversation == conversation:
                holder.contents.certain = 0
                holder.contents.saved = 0
        if self._disk:
            self._disk.forget(conversation)

    @property
    def withheld(self) -> set[str]:
        """The conversations whose cells may still hold a deleted message."""
        holders: list[Sequence | Snapshot] = [*self._idle, *self._parked.values()]
        contents = (holder.contents for holder in holders)
        return {each.owner.conversation for each in contents if each.tokens and each.certain == 0}

    @property
    def _free_cells(self) -> int:
        return self._context.cells - sum(map(len, self._in_use))

    def _choose(self, owner: CacheOwner, target: CacheTarget) -> Sequence:
        """The owner's best, or else an empty one, or else the least recently used."""
        if own := [sequence for sequence in self._idle if sequence.contents.owner == owner]:
            return max(own, key=lambda each: plan(each.held(owner), target, self._memory).reused)
        return min(self._idle, key=lambda sequence: len(sequence) > 0)

    def _better_than(
        self, sequence: Sequence, owner: CacheOwner, target: CacheTarget
    ) -> Snapshot | None:
        """A snapshot that saves more prefill than it costs to copy into the sequence."""
        present = plan(sequence.held(owner), target, self._memory).reused
        if len(target.tokens) - present <= _COPY_TOKENS:
            return None

        def gain(contents: SequenceContents) -> int:
            # A snapshot keeps only the cells that are inside a sliding window.
            length = len(contents.tokens)
            if length > self._free_cells:
                return 0
            first = (
                self._memory.lookback(contents.next_position) if self._memory.sliding_window else 0
            )
            reused = plan(contents.held(owner, first), target, self._memory).reused
            return reused - present - _COPY_TOKENS - length // _CELLS_PER_TOKEN

        sources = [(gain(contents), fetch) for contents, fetch in self._sources(sequence, owner)]
        for worth, fetch in sorted(sources, key=lambda offer: -offer[0]):
            if worth > 0 and (snapshot := fetch()):
                return snapshot
        return None

    def _sources(self, sequence: Sequence, owner: CacheOwner) -> Iterator[_Source]:
        """The cheapest to fetch come first."""
        for parked in self._parked:
            yield self._parked[parked].contents, partial(self._parked.get, parked)
        for neighbour in (*self._idle, *self._in_use):
            if neighbour is not sequence:
                # A copy, since shifting a shared cell would move it for both.
                yield neighbour.contents, neighbour.snapshot
        if self._disk:
            for path, contents in self._disk.catalogue(owner.adapters).items():
                yield contents, partial(self._disk.read, path, owner.adapters)

    def _park(self, sequence: Sequence) -> None:
        if len(sequence) <= _COPY_TOKENS:
            return
        snapshot = sequence.snapshot()
        if snapshot.size > self._parking_bytes:
            self._write(snapshot)
            return
        self._parked.pop(snapshot.contents.owner, None)
        self._parked[snapshot.contents.owner] = snapshot
        while (
            len(self._parked) > _MOST_PARKED
            or sum(parked.size for parked in self._parked.values()) > self._parking_bytes
        ):
            self._write(self._parked.pop(next(iter(self._parked))))

    def _write(self, snapshot: Snapshot) -> None:
        if self._disk and snapshot.contents.worth_saving:
            self._disk.write(snapshot)
            snapshot.contents.saved = len(snapshot.contents.tokens)


def _is_being_renewed(contents: SequenceContents, target: CacheTarget) -> bool:
    """Whether only its gaps keep it from being used. A reply may still want it meanwhile."""
    return contents.skipped > target.max_skipped and contents.origin.leads_to(target.origin)
