"""One reply's use of a draft model, or of the model's own prediction head."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator

from chatui.engine.cache.plan import CacheTarget
from chatui.engine.cache.sequence import CacheOwner, SequenceContents
from chatui.engine.sampling.draft_model import DraftModel
from chatui.engine.sampling.prediction_head import PredictionHead
from chatui.engine.sampling.speculation import Guess, HitRates, SpeculationCost

# Guesses of these probabilities and up are counted together.
_SURENESS = (0, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95)
_PRIORS = (0.2, 0.3, 0.45, 0.55, 0.7, 0.85, 0.95)
_HEAD_STEPS = 0.15
"""What a head's guess typically costs, in plain steps: one layer and the output."""


class _RatedDrafter(ABC):
    """Rates each guess by how often those of its probability have been right."""

    def __init__(self) -> None:
        self._hits = HitRates(_PRIORS)
        self._open: deque[tuple[int, int]] = deque()
        """The guesses that have yet to prove right or wrong, with their kinds."""

    def add(self, token: int) -> None:
        if self._open:
            guess, kind = self._open.popleft()
            self._hits.record(kind, right=guess == token)
            if guess != token:
                self._open.clear()

    def guesses(self) -> Iterator[Guess]:
        self._open.clear()
        for token, probability in self._continuation():
            self._open.append((token, kind := bisect_right(_SURENESS, probability) - 1))
            yield Guess(token, self._hits[kind])

    @abstractmethod
    def _continuation(self) -> Iterator[tuple[int, float]]: ...


class ModelDrafter(_RatedDrafter):
    """`target` gives the reply's tokens as they are now."""

    def __init__(
        self, model: DraftModel, owner: CacheOwner, target: Callable[[], CacheTarget]
    ) -> None:
        super().__init__()
        self._model = model
        self._owner = owner
        self._target = target

    @property
    def seconds(self) -> float:
        return self._model.seconds

    def follow(self) -> None:
        self._model.follow(self._owner, self._target())

    def _continuation(self) -> Iterator[tuple[int, float]]:
        self.follow()
        return self._model.continuation()


class HeadDrafter(_RatedDrafter):
    """`place` gives what the reply's sequence holds, and the token that comes next."""

    def __init__(
        self,
        head: PredictionHead,
        cost: SpeculationCost,
        place: Callable[[], tuple[SequenceContents, int]],
    ) -> None:
        super().__init__()
        self._head = head
        self._cost = cost
        self._place = place

    @property
    def seconds(self) -> float:
        """Not from the clock, so that a seeded reply has the same batches each time."""
        return _HEAD_STEPS * (self._cost.plain_s or 1)

    def _continuation(self) -> Iterator[tuple[int, float]]:
        return self._head.continuation(*self._place())
