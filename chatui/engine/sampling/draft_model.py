"""Guesses tokens with a small model, whose cache follows the conversation in use."""

import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from chatui.engine.cache.plan import CacheTarget
from chatui.engine.cache.pool import SequencePool
from chatui.engine.cache.sequence import CacheOwner
from chatui.engine.native.context import BatchSlice, Context
from chatui.engine.sampling.speculation import Guess, HitRates

_CHUNK = 32
"""Nothing can stop a step of it, so they are short."""
# Guesses of these probabilities and up are counted together.
_SURENESS = (0, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95)
_PRIORS = (0.2, 0.3, 0.45, 0.55, 0.7, 0.85, 0.95)


class DraftModel:
    """It has no adapters, and skips pictures. It may guess only ids below `vocabulary_size`."""

    def __init__(self, context: Context, vocabulary_size: int) -> None:
        self.context = context
        self.pool = SequencePool(context, context.settings, None)
        self.seconds = 1e-6
        self._ids = min(vocabulary_size, context.model.vocabulary.size)
        self._max_skipped = max(0, context.position_limit - context.cells)
        self._tokens: list[int] = []
        self._sequence = self.pool.acquire(CacheOwner(), CacheTarget([0]))
        self.pool.release(self._sequence)

    @property
    def is_behind(self) -> bool:
        return len(self._tokens) - len(self._sequence) > _CHUNK

    def follow(self, owner: CacheOwner, target: CacheTarget) -> None:
        """Keep the cells that these tokens can use. `catch_up` reads the rest."""
        self._tokens = [token for token in target.tokens if 0 <= token < self._ids] or [0]
        own = replace(target, tokens=self._tokens, max_skipped=self._max_skipped)
        self._sequence = self.pool.acquire(owner._replace(adapters=""), own)
        self.pool.release(self._sequence)

    def forget(self, conversation: str) -> None:
        self._tokens = []
        self.pool.forget(conversation)

    def catch_up(self) -> None:
        held = len(self._sequence)
        self._decode(self._tokens[held : held + _CHUNK], outputs=0)

    def continuation(self) -> Iterator[tuple[int, float]]:
        """The likeliest tokens after those that it follows, each with its probability."""
        while self.is_behind:
            self.catch_up()
        tokens = self._tokens[len(self._sequence) :]
        self._decode(tokens, outputs=1)
        if self.context.memory.recurrent:
            self._sequence.checkpoint()
        while True:
            logits = self.context.logits(len(tokens) - 1)[: self._ids]
            tokens = [int(logits.argmax())]
            yield tokens[0], float(1 / np.exp(logits - logits[tokens[0]]).sum())
            self._decode(tokens, outputs=1)

    def _decode(self, tokens: list[int], *, outputs: int) -> None:
        sequence = self._sequence
        began = time.perf_counter()
        run = BatchSlice(sequence.number, sequence.contents.next_position, tokens, outputs)
        try:
            self.context.decode([run])
        except Exception:
            self._tokens = []
            sequence.clear()
            raise
        self.context.synchronise()
        sequence.extend(tokens)
        if len(tokens) == 1:
            self.seconds += (time.perf_counter() - began - self.seconds) / 4


class ModelDrafter:
    """One reply's use of the draft model. `target` gives the reply's tokens as they are now."""

    def __init__(
        self, model: DraftModel, owner: CacheOwner, target: Callable[[], CacheTarget]
    ) -> None:
        self._model = model
        self._owner = owner
        self._target = target
        self._hits = HitRates(_PRIORS)
        self._open: deque[tuple[int, int]] = deque()
        """The guesses that have yet to prove right or wrong, with their kinds."""

    @property
    def seconds(self) -> float:
        return self._model.seconds

    def follow(self) -> None:
        self._model.follow(self._owner, self._target())

    def add(self, token: int) -> None:
        if self._open:
            guess, kind = self._open.popleft()
            self._hits.record(kind, right=guess == token)
            if guess != token:
                self._open.clear()

    def guesses(self) -> Iterator[Guess]:
        self._open.clear()
        self.follow()
        for token, probability in self._model.continuation():
            self._open.append((token, kind := bisect_right(_SURENESS, probability) - 1))
            yield Guess(token, self._hits[kind])
