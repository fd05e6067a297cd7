"""Guesses tokens with a layer that the model carries for that: multi-token prediction.

The head reads each token with the model's hidden state for the one before it. Those states exist
only as the model decodes, and not in a snapshot. So the head goes by the latest tokens that were
decoded where they stand now, and after a restore or a shift it starts with the next one.
"""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from chatui.engine.cache.sequence import SequenceContents
from chatui.engine.native.context import BatchSlice, Context
from chatui.engine.sampling.logprobs import likeliest
from chatui.engine.tokens import Span, unmarked
from chatui.hardware.footprint import BATCH_SIZE, MAX_DRAFT_TOKENS

HEAD_CELLS = BATCH_SIZE
_KEPT = HEAD_CELLS - MAX_DRAFT_TOKENS - 1


class _Decoded(NamedTuple):
    token: int
    state: NDArray[np.float32]


class PredictionHead:
    def __init__(self, context: Context, main: Context) -> None:
        self.context = context
        self._main = main
        self._decoded: dict[int, _Decoded] = {}
        """By position."""
        self._read_to = 0
        """The head's cache is right for the positions before this."""

    def take(self, run: BatchSlice) -> None:
        """Keep the states of a batch that the model has just decoded."""
        end = run.position + len(run.tokens)
        kept = range(end - _KEPT, run.position)
        self._decoded = {at: each for at, each in self._decoded.items() if at in kept}
        states = self._main.hidden_states(len(run.tokens))
        self._decoded.update(enumerate(map(_Decoded, run.tokens, states), run.position))
        self._read_to = min(self._read_to, run.position)

    def forget(self) -> None:
        self._decoded = {}
        self._read_to = 0
        self.context.wipe()

    def continuation(self, held: SequenceContents, token: int) -> Iterator[tuple[int, float]]:
        """The likeliest tokens after a sequence and its next `token`, with their probabilities."""
        end = first = held.next_position
        for each in map(unmarked, reversed(held.tokens[-_KEPT:])):
            if not ((decoded := self._decoded.get(first - 1)) and decoded.token == each):
                break
            first -= 1
        if first == end:
            return
        start = max(min(self._read_to, end), first + 1)
        self.context.truncate(0, start)
        self.context.remove(0, Span(0, first + 1))
        if start < end:  # Apart from the guesses: the head gives a state only in a batch of one.
            tokens = [self._decoded[at].token for at in range(start, end)]
            states = np.stack([self._decoded[at - 1].state for at in range(start, end)])
            self.context.decode([BatchSlice(0, start, tokens, 0, states)])
        self._read_to = end
        states = np.stack([self._decoded[end - 1].state])
        for position in count(end):
            self.context.decode([BatchSlice(0, position, [token], 1, states)])
            token, probability = likeliest(self.context.logits(0))
            yield token, probability
            states = self.context.hidden_states(1)
