"""Speculative decoding: decides which of the drafters' guesses are worth checking.

The guesses are decoded in one batch, and the sampler then runs on each position as it would have
anyway. A guess counts only if the sampler picks it, so the distribution of replies is unchanged.
A check isn't free: on two cores, 2, 4 and 8 tokens take 1.4, 2.1 and 3.0 times as long as one,
which eats all that a draft model gains there.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import median
from typing import NamedTuple, Protocol

_PRIOR_TRIES = 4
_MEMORY = 0.95
_WORTHWHILE = 1.15
"""The gain that guesses must promise, where their cost is only assumed."""
_EVIDENCE = 8
_FRESH_STEPS = 200
_HOPED_CHANCE = 0.8
# In plain steps: what a drafter may lose in a reply, and how much of a gain it may give back.
_ALLOWANCE = 4.0
_MOST_CREDIT = 16.0
_LONGEST_REST = 16


class Guess(NamedTuple):
    token: int
    chance: float
    """That it is right, if the guesses before it are."""


class Drafter(Protocol):
    @property
    def seconds(self) -> float:
        """What one guess takes."""

    def guesses(self) -> Iterator[Guess]:
        """The next tokens, each made only when it is asked for."""

    def add(self, token: int) -> None:
        """Take the token that was written."""


class HitRates:
    """How often each kind of guess has been right of late."""

    def __init__(self, priors: Sequence[float]) -> None:
        self._right = [prior * _PRIOR_TRIES for prior in priors]
        self._tries = [float(_PRIOR_TRIES)] * len(priors)

    def __getitem__(self, kind: int) -> float:
        return self._right[kind] / self._tries[kind]

    def record(self, kind: int, *, right: bool) -> None:
        self._right[kind] = self._right[kind] * _MEMORY + right
        self._tries[kind] = self._tries[kind] * _MEMORY + 1


class SpeculationCost:
    """The time of a step that checks guesses, in plain steps.

    It goes by a typical figure, which keeps seeded replies repeatable, and the clock only raises
    that where guessing has proved slower. With `measured`, each size of batch is timed instead:
    on a CPU, four tokens can take as long as three.
    """

    def __init__(self, *, on_gpu: bool, measured: bool = False) -> None:
        self.per_guess = 0.1 if on_gpu else 0.3
        self._measured = measured
        self._plain = deque[float](maxlen=5)
        self._timed = defaultdict[int, deque[float]](lambda: deque(maxlen=3))
        self._timed_at: dict[int, int] = {}
        self._saved_s: list[float] = []
        self._steps = 0
        self.backoff = Backoff()

    @property
    def plain_s(self) -> float:
        return median(self._plain or [0.0])

    def of(self, guesses: int) -> float:
        if not guesses:
            return 1.0 if self._measured else 1 / _WORTHWHILE
        if self._steps - self._timed_at.get(guesses, -_FRESH_STEPS) < _FRESH_STEPS:
            return median(self._timed[guesses])
        return 1 + self.per_guess * guesses

    def record(self, seconds: float, guesses: int, written: int) -> None:
        self._steps += 1
        if not guesses:
            self._plain.append(seconds)
        elif self._plain and self._measured:
            self._timed[guesses].append(seconds / self.plain_s)
            self._timed_at[guesses] = self._steps
            if guesses > 1:
                self.per_guess += ((seconds / self.plain_s - 1) / guesses - self.per_guess) / 8
        elif self._plain:
            self._saved_s.append(written * self.plain_s - seconds)
            if len(self._saved_s) == _EVIDENCE:
                # The worst is left out, since any step can be held up by another program.
                self.per_guess *= 1.5 if sum(self._saved_s) - min(self._saved_s) < 0 else 1
                self._saved_s.clear()


class Backoff:
    """Rests a drafter that keeps costing more than it gains: for 1 reply, then 3, 7 and so on."""

    def __init__(self) -> None:
        self._losses = self._rest = 0

    def admits(self) -> bool:
        """Asked once for each reply."""
        self._rest -= 1
        return self._rest < 0

    def record(self, *, paid: bool) -> None:
        self._rest = 0 if paid else min(_LONGEST_REST, 2**self._losses - 1)
        self._losses = 0 if paid else self._losses + 1


class Speculator:
    """One reply's drafters, the cheapest first. One that costs more than it gains is dropped."""

    def __init__(self, drafters: list[Drafter], cost: SpeculationCost) -> None:
        self.drafters = drafters
        self._cost = cost
        self._asked: Drafter | None = None
        self._credit = _ALLOWANCE

    def add(self, token: int) -> None:
        for drafter in self.drafters:
            drafter.add(token)

    def draft(self, most: int) -> list[int]:
        self._asked = None
        for drafter in self.drafters if most > 0 else ():
            if drafter.seconds and not self._cost.plain_s:
                break  # One plain step is needed to compare with.
            self._asked = drafter
            if tokens := worthwhile(drafter, self._cost, most):
                return tokens
        return []

    def record(self, seconds: float, written: int) -> None:
        """Take the time of a whole step, with its drafting."""
        if self._asked and self._asked.seconds:
            # Any step can be held up by another program, so no one step counts for much.
            gain = max(-1.0, written - seconds / self._cost.plain_s)
            self._credit = min(_MOST_CREDIT, self._credit + gain)
            if self._credit < 0:
                self.drafters.remove(self._asked)
            if not 0 <= self._credit < _MOST_CREDIT:
                self._cost.backoff.record(paid=self._credit > 0)


def worthwhile(drafter: Drafter, cost: SpeculationCost, most: int) -> list[int]:
    """As many guesses as promise the most tokens for the time, or none."""
    tokens: list[int] = []
    chances = [1.0]  # Of writing each token of the step.
    each = drafter.seconds and drafter.seconds / cost.plain_s

    def best(chances: list[float]) -> tuple[float, int]:
        spent = each * (len(chances) - 1)
        return max((sum(chances[: n + 1]) / (cost.of(n) + spent), n) for n in range(len(chances)))

    for guess in islice(drafter.guesses(), most):
        tokens.append(guess.token)
        chances.append(chances[-1] * guess.chance)
        hoped = [chances[-1] * _HOPED_CHANCE, chances[-1] * _HOPED_CHANCE**2]
        if each and max(best(chances + hoped[:1]), best(chances + hoped)) <= best(chances):
            break
    return tokens[: best(chances)[1]]
