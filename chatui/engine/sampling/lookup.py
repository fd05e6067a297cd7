"""Guesses tokens from where the conversation said the same thing before."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from chatui.engine.sampling.speculation import Guess, HitRates

_SEARCHED = (16, 8, 4, 3, 2)
# Matches of these lengths and up are counted together.
_LENGTHS = (2, 3, 4, 6, 10, 16)
_PRIORS = (0.2, 0.3, 0.45, 0.6, 0.75, 0.85)


class NgramLookup:
    seconds = 0.0

    def __init__(self, tokens: Sequence[int]) -> None:
        self._tokens = array("I", tokens)
        self._hits = HitRates(_PRIORS)
        self._source = self._matched = 0
        """The last `_matched` tokens also come just before the index `_source`."""
        self._search()

    def add(self, token: int) -> None:
        right = bool(self._matched) and self._tokens[self._source] == token
        if self._matched:
            self._hits.record(_kind(self._matched), right=right)
        self._tokens.append(token)
        if right:
            self._source = self._source + 1
            self._matched = self._matched + 1
        else:
            self._search()

    def guesses(self) -> Iterator[Guess]:
        for at in range(self._source, len(self._tokens)) if self._matched else ():
            yield Guess(self._tokens[at], self._hits[_kind(self._matched + at - self._source)])

    def _search(self) -> None:
        """Find the latest of the longest earlier matches of the end."""
        data = self._tokens.tobytes()
        size = self._tokens.itemsize
        self._matched = 0
        for length in reversed(_SEARCHED):
            ending = data[-length * size :]
            at = len(data) - size
            while (at := data.rfind(ending, 0, at)) > 0 and at % size:
                at += len(ending) - 1  # It matched across the tokens' edges.
            if at < 0 or length >= len(self._tokens):
                return
            self._source = at // size + length
            self._matched = length


def _kind(matched: int) -> int:
    return bisect_right(_LENGTHS, matched) - 1
