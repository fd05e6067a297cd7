"""Guesses tokens with a small model, whose cache follows the conversation in use."""

import time
from collections.abc import Iterator
from dataclasses import replace

from chatui.engine.cache.plan import CacheTarget
from chatui.engine.cache.pool import SequencePool
from chatui.engine.cache.sequence import CacheOwner
from chatui.engine.native.context import BatchSlice, Context
from chatui.engine.sampling.logprobs import likeliest

_CHUNK = 32
"""Nothing can stop a step of it, so they are short."""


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
            yield (guess := likeliest(self.context.logits(len(tokens) - 1)[: self._ids]))
            tokens = [guess[0]]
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
