"""Ends a reply's thinking once its budget is spent, by writing the closing mark for the model."""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from chatui.engine.native.vocabulary import Vocabulary
from chatui.engine.sampling.detokenizer import Detokenizer


class ThinkingBudget:
    def __init__(self, vocabulary: Vocabulary, detokenizer: Detokenizer, budget: int) -> None:
        self.left = math.inf if budget < 0 else budget
        self._vocabulary = vocabulary
        self._detokenizer = detokenizer
        self._forced: deque[int] = deque()
        self._opener: list[int] = []

    def next_token(self, logits: NDArray[np.float32]) -> int | None:
        """A token that must come next, or None to sample one from `logits`."""
        splitter = self._detokenizer.splitter
        if not self._forced and splitter.thinking:
            # Half of a character or of a mark is finished first.
            if self.left > 0 or self._detokenizer.mid_character or splitter.held.strip():
                self.left -= 1
                return None
            self._opener = self._vocabulary.tokenize(splitter.opener, control=True)
            self._forced += self._vocabulary.tokenize_continuation(splitter.closing())
        if self._forced:
            return self._forced.popleft()
        if len(self._opener) == 1 and not splitter.answering:
            logits[self._opener[0]] = -np.inf  # Else it may start thinking again.
        return None
