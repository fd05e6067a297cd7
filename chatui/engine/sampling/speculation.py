"""Speculative decoding: drafts tokens from where the conversation said the same thing before.

The drafts are decoded in one batch, and the sampler then runs on each position as it would have
anyway. A draft counts only if the sampler picks it, so the distribution of replies is unchanged.
"""

from array import array
from bisect import bisect_right
from collections.abc import Sequence

from chatui.hardware.footprint import MAX_DRAFT_TOKENS

_SEARCHED = (16, 8, 4, 3, 2)
# Matches of these lengths and up are counted together. Each kind starts as if it had been tried
# `_PRIOR_TRIES` times, and had been right this often.
_LENGTHS, _PRIORS, _PRIOR_TRIES = (2, 3, 4, 6, 10, 16), (0.2, 0.3, 0.45, 0.6, 0.75, 0.85), 4
_MEMORY = 0.95
_WORTHWHILE = 1.15
_EVIDENCE = 8


class SpeculationCost:
    """What a draft token adds to the time of a step, as a share of a plain step.

    It starts from a typical figure and not from the clock, which keeps seeded replies repeatable.
    The clock only overrules it where drafting has proved slower than plain decoding.
    """

    def __init__(self, *, on_gpu: bool) -> None:
        self.cost = 0.1 if on_gpu else 0.3
        self._plain_s = 0.0
        self._saved_s: list[float] = []

    def record(self, seconds: float, draft: int, written: int) -> None:
        if not draft:
            self._plain_s += (seconds - self._plain_s) / 4 if self._plain_s else seconds
        elif self._plain_s:
            self._saved_s.append(written * self._plain_s - seconds)
            if len(self._saved_s) == _EVIDENCE:
                # The worst is left out, since any step can be held up by another program.
                self.cost *= 1.5 if sum(self._saved_s) - min(self._saved_s) < 0 else 1
                self._saved_s.clear()


class NgramLookup:
    """Tracks how often a draft would have been right, and drafts only when that pays."""

    def __init__(self, tokens: Sequence[int]) -> None:
        self._tokens = array("I", tokens)
        self._right = [prior * _PRIOR_TRIES for prior in _PRIORS]
        self._tries = [float(_PRIOR_TRIES)] * len(_PRIORS)
        self._source = self._matched = 0
        """The last `_matched` tokens also come just before the index `_source`."""
        self._search()

    def add(self, token: int) -> None:
        right = bool(self._matched) and self._tokens[self._source] == token
        if self._matched:
            kind = self._kind(self._matched)
            self._right[kind] = self._right[kind] * _MEMORY + right
            self._tries[kind] = self._tries[kind] * _MEMORY + 1
        self._tokens.append(token)
        if right:
            self._source, self._matched = self._source + 1, self._matched + 1
        else:
            self._search()

    def draft(self, cost: float, most: int) -> list[int]:
        """As many as promise the most tokens for the time, or none."""
        best, best_rate = 0, _WORTHWHILE
        chance = expected = 1.0
        most = min(most, MAX_DRAFT_TOKENS, len(self._tokens) - self._source) if self._matched else 0
        for count in range(1, most + 1):
            kind = self._kind(self._matched + count - 1)
            chance *= self._right[kind] / self._tries[kind]
            expected += chance
            if (rate := expected / (1 + cost * count)) > best_rate:
                best, best_rate = count, rate
        return list(self._tokens[self._source : self._source + best])

    def _kind(self, matched: int) -> int:
        return bisect_right(_LENGTHS, matched) - 1

    def _search(self) -> None:
        """Find the latest of the longest earlier matches of the end."""
        data, size = self._tokens.tobytes(), self._tokens.itemsize
        self._matched = 0
        for length in reversed(_SEARCHED):
            ending, at = data[-length * size :], len(data) - size
            while (at := data.rfind(ending, 0, at)) > 0 and at % size:
                at += len(ending) - 1  # It matched across the tokens' edges.
            if at < 0 or length >= len(self._tokens):
                return
            self._source, self._matched = at // size + length, length
