"""Fits a dialogue into its context window. Every backend does it this way, with its own measure.

Old exchanges leave first, but for their notes: the sentences that the user typed. Those go before
the next question that stays. So a move only takes text out of the prompt, and a cache can follow
it without reading anything again.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

from msgspec.structs import replace

from chatui.protocol.dialogue import (
    Cut,
    Dialogue,
    Note,
    Shortened,
    Turn,
    Window,
    count_before,
    exchanges,
    is_pinned,
    without_oldest_result,
)
from chatui.protocol.messages import Fitted, FitWindow

UNKNOWN_WINDOW = 8192
"""What is assumed of a server that doesn't say."""
_NOTES_IN_AN_UNKNOWN_WINDOW = 512
_LEAST_KEPT = 60  # Characters of a shortened message.


def reply_reserve(size: int) -> int:
    """The least space that a prompt must leave. A longer reply moves the window as it goes."""
    return max(8, min(size // 16, 128))


def notes_share(size: int) -> int:
    return size // 4 or _NOTES_IN_AN_UNKNOWN_WINDOW


def exchanges_to_drop(size: int, droppable: int, length_without: Callable[[int], int]) -> int:
    """How many of the oldest exchanges leave, given the window's length without that many.

    A quarter of the window is freed at a time, so that the next turns only append. The latest
    exchange, which the next message is most likely about, stays if it can.
    """

    def fewest_for(limit: int) -> int:
        return bisect_left(range(droppable), True, key=lambda n: length_without(n) <= limit)

    count = fewest_for(size - size // 4)
    if count == droppable > 0 and length_without(count - 1) <= size - reply_reserve(size):
        return count - 1
    return count


def reply_tokens_to_drop(size: int, held: int) -> int:
    """How many of its `held` tokens a reply gives up once nothing older is left to drop."""
    return max(1, min(size // 4, held // 2))


def best_notes(notes: Iterable[Note], budget: int, cost: Callable[[str], int]) -> list[Note]:
    """The weightiest that fit, in the order said. Of equal ones, the later wins.

    It stops at the first that doesn't fit. So a note that has lost its place never regains it as
    more are added, which would have the rest of the window read again.
    """
    chosen: dict[str, tuple[int, Note]] = {}
    left = budget
    for order, note in sorted(enumerate(notes), key=lambda n: (n[1].weight, n[0]), reverse=True):
        words = note.text.strip()
        if words in chosen or (price := cost(note.text) + 1) > budget:
            continue
        if price > left:
            break
        left -= price
        chosen[words] = (order, note)
    return [note for _, note in sorted(chosen.values())]


class _Contents(NamedTuple):
    exchanges: list[list[Turn]]
    shortened: Shortened | None
    notes_budget: int


class WindowFitter:
    """`measure` gives the tokens of the prompt that some turns make, and `count` those of a text.

    The last exchange and pinned ones always stay whole.
    """

    def __init__(
        self,
        dialogue: Dialogue,
        size: int,
        measure: Callable[[tuple[Turn, ...]], int],
        count: Callable[[str], int],
    ) -> None:
        self.size = size
        self.cut = dialogue.window.cut
        self._dialogue = dialogue
        self._measure = measure
        self._count = count
        self._start = dialogue.window.start
        groups = exchanges([_after(self.cut, turn) for turn in dialogue.turns])
        shortened = dialogue.window.shortened
        if shortened and all(e[0].id != shortened.exchange or is_pinned(e) for e in groups[:-1]):
            shortened = None
        self._contents = _Contents(groups, shortened, notes_share(size))

    @property
    def turns(self) -> tuple[Turn, ...]:
        """As the model gets them, with the notes."""
        return self._turns_of(self._contents)

    @property
    def own_turns(self) -> list[Turn]:
        """Without the notes."""
        return [turn for exchange in _as_shortened(self._contents) for turn in exchange]

    @property
    def notes(self) -> list[Note]:
        return self._notes_of(self._contents)

    @property
    def unbroken_turns(self) -> list[Turn]:
        """Those at the end, from which nothing has been taken, and between which nothing stood."""
        groups = self._contents.exchanges
        first = count_before(groups, self._start)
        if self._contents.shortened:
            first = count_before(groups, self._contents.shortened.exchange) + 1
        return [turn for exchange in groups[first:] for turn in exchange]

    @property
    def room(self) -> int:
        """The tokens that the prompt could gain, and still leave room for a reply."""
        return self._limit - self._length(self._contents)

    @property
    def window(self) -> Window:
        whole: list[str] = []
        partly: list[str] = []
        for message, group in groupby(self.notes, lambda note: note.message):
            notes = list(group)
            if len(notes) == notes[0].sentences:
                whole.append(message)
            else:
                partly.append(message)
        return Window(
            size=self.size,
            start=self._start,
            cut=self.cut,
            summary=self._dialogue.window.summary,
            shortened=self._contents.shortened,
            noted=tuple(whole),
            partly_noted=tuple(partly),
        )

    def move_as_due(self) -> None:
        groups = self._contents.exchanges
        due = count_before(groups, self._dialogue.window.due)
        self._drop([index for index in range(due) if not is_pinned(groups[index])])

    def fit(self) -> None:
        """Leave `room` for a reply, if that can be done at all."""
        self.move_as_due()
        if self.room < 0:
            self.make_room(0)
        if self.room < 0:
            self._contents = self._with_fewer_notes(self._contents)
        while self.room < 0 and (leaner := without_oldest_result(self._contents.exchanges[-1])):
            self._contents.exchanges[-1] = leaner

    def make_room(self, written: int) -> bool:
        """For `written` tokens after the prompt. False if there was nothing to take out."""
        leaving = self._to_drop(written, staying=1)
        droppable = self._droppable(staying=1)
        if leaving and leaving == droppable:
            before = self._contents
            if self._shorten_latest(leaving, written):
                return self._contents != before
        self._drop(leaving)
        return bool(leaving)

    def shrink(self) -> bool:
        """For when the prompt has turned out to be too long. False if nothing can go."""
        before = self._length(self._contents)
        self.size = before - before // 8
        budget = min(self._contents.notes_budget, notes_share(self.size))
        self._contents = self._contents._replace(notes_budget=budget)
        self.fit()
        return self._length(self._contents) < before

    def fitted(self, request: FitWindow, prefill_rate: float | None = None) -> Fitted:
        """After `fit`. The exchange before the last gives up nothing for the extra tokens."""
        start = self._start
        if self.room < request.extra:
            self._drop(self._to_drop(request.extra, staying=2))
        return Fitted(request.id, start, self._start, self.room, prefill_rate)

    @property
    def _limit(self) -> int:
        return self.size - reply_reserve(self.size)

    def _droppable(self, staying: int) -> list[int]:
        older = self._contents.exchanges[:-staying]
        return [index for index, exchange in enumerate(older) if not is_pinned(exchange)]

    def _to_drop(self, written: int, staying: int) -> list[int]:
        droppable = self._droppable(staying)

        def length_without(count: int) -> int:
            return self._length(self._without(droppable[:count])) + written

        return droppable[: exchanges_to_drop(self.size, len(droppable), length_without)]

    def _without(self, leaving: Sequence[int]) -> _Contents:
        groups, shortened, budget = self._contents
        gone = {groups[index][0].id for index in leaving}
        staying = [exchange for index, exchange in enumerate(groups) if index not in leaving]
        is_gone = shortened and shortened.exchange in gone
        return _Contents(staying, None if is_gone else shortened, budget)

    def _drop(self, leaving: Sequence[int]) -> None:
        if leaving:
            self._start = self._contents.exchanges[leaving[-1] + 1][0].id
            self._contents = self._without(leaving)
            if self.cut and all(turn.id != self.cut.message for turn in self.own_turns):
                self.cut = None

    def _shorten_latest(self, leaving: list[int], written: int) -> bool:
        """Drop all of these but the last, and keep as much of that as fits. False if none does."""
        latest = self._contents.exchanges[leaving[-1]]
        rest = self._without(leaving[:-1])
        least = rest._replace(shortened=Shortened(latest[0].id, _LEAST_KEPT))
        if not written and self._length(least) > self._limit:
            least = self._with_fewer_notes(least)
        if self._length(least) + written > self._limit:
            return False

        def keeping(characters: int) -> _Contents:
            return least._replace(shortened=Shortened(latest[0].id, characters))

        target = self._limit - self.size // 16 - written
        lengths = range(_LEAST_KEPT, max(len(turn.text) for turn in latest) + _LEAST_KEPT * 4)
        too_long = bisect_left(lengths, True, key=lambda n: self._length(keeping(n)) > target)
        self._drop(leaving[:-1])
        self._contents = keeping(lengths[too_long - 1]) if too_long else least
        return True

    def _with_fewer_notes(self, contents: _Contents) -> _Contents:
        """They come back once the message that needed their room has made way."""

        def is_too_long(budget: int) -> bool:
            return self._length(contents._replace(notes_budget=budget)) > self._limit

        too_large = bisect_left(range(contents.notes_budget + 1), True, key=is_too_long)
        return contents._replace(notes_budget=max(0, too_large - 1))

    def _length(self, contents: _Contents) -> int:
        return self._measure(self._turns_of(contents))

    def _notes_of(self, contents: _Contents) -> list[Note]:
        whole = {exchange[0].id for exchange in contents.exchanges}
        shortened = contents.shortened
        rest = ""
        if shortened:
            whole.remove(shortened.exchange)
            question = self._dialogue.turns[self._places[shortened.exchange]]
            rest = shortened.of(question).text
        lost = (
            note
            for note in self._dialogue.notes
            if note.message not in whole
            and not (shortened and note.message == shortened.exchange and note.text.strip() in rest)
        )
        return best_notes(lost, contents.notes_budget, self._count)

    def _turns_of(self, contents: _Contents) -> tuple[Turn, ...]:
        notes = self._notes_of(contents)
        turns: list[Turn] = []
        for first, *replies in _as_shortened(contents):
            earlier = (
                [note for note in notes if note.place <= self._places[first.id]] if notes else []
            )
            notes = notes[len(earlier) :]
            if not earlier:
                turns.append(first)
            elif first.role == "user":
                turns.append(first.after(f"{_joined(earlier)}\n"))
            else:
                turns += [Turn("", "user", _joined(earlier)), first]
            turns += replies
        return tuple(turns)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {turn.id: place for place, turn in enumerate(self._dialogue.turns)}


def _as_shortened(contents: _Contents) -> list[list[Turn]]:
    shortened = contents.shortened
    return [
        list(map(shortened.of, turns)) if shortened and turns[0].id == shortened.exchange else turns
        for turns in contents.exchanges
    ]


def _joined(notes: Sequence[Note]) -> str:
    """Each run of neighbours has a line. A sentence keeps its leading space, and so its tokens."""
    text = notes[0].text.lstrip("\n")
    for before, note in pairwise(notes):
        follows = (note.message, note.number) == (before.message, before.number + 1)
        text += note.text if follows else "\n" + note.text.lstrip("\n")
    return text


def _after(cut: Cut | None, turn: Turn) -> Turn:
    if cut is None or cut.message != turn.id:
        return turn
    return replace(
        turn,
        text=turn.text[cut.text :],
        reasoning=turn.reasoning[cut.reasoning :],
        sampled=turn.sampled and replace(turn.sampled, tokens=turn.sampled.tokens[cut.tokens :]),
    )
