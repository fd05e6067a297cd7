"""Chooses how many threads to decode with, from how long recent steps took.

llama.cpp's threads wait for each other many times in a step. So once another program takes a core,
fewer threads are far faster than more, and once it gives the core back they are slower again.
With one of two cores busy, a fixed two threads wrote at under a third of the rate of one.
"""

from collections import defaultdict, deque
from collections.abc import Hashable
from statistics import fmean, median

from chatui.protocol.messages import Load

_SLOWER = 1.5
"""Two steps in a row that take this many times the usual time suggest contention."""
_STARVED = 0.8
"""So do two in which the threads get less than this share of their cores."""
_TRIAL_STEPS = 4
_TRIAL_S = 0.5
_GAIN_FOR_FEWER = 0.9
_GAIN_FOR_MORE = 0.95
# Trials that fail may cost this share of the time.
_TRIAL_SHARE = 0.02
_LEAST_WAIT_S = 0.5
_MOST_WAIT_S = 60.0


class ThreadCount:
    """Runs a few steps with another `count` when that might pay, and keeps the faster one.

    At the ceiling it tries nothing until it sees contention, so a quiet machine pays nothing.
    """

    def __init__(self, ceiling: int, *, fixed: bool) -> None:
        self.count = self._best = ceiling
        fewer = () if fixed else (ceiling - 1, ceiling * 3 // 4, ceiling // 2, ceiling // 4, 1)
        self._choices = sorted({ceiling, *filter(None, fewer)})
        self._history = defaultdict[Hashable, deque[float]](lambda: deque(maxlen=32))
        """Recent times at the best count, for each kind of step."""
        self._trial: list[tuple[Hashable, float, float]] = []
        """Each step of this trial, with its time and the time to beat."""
        self._untried: list[int] = []
        self._lost_s = self._due = 0.0
        self._starved_steps = 0

    def record(self, kind: Hashable, seconds: float, cpu_seconds: float, now: float) -> None:
        """Take a step that ran with `count` threads. Steps of one `kind` do equal work."""
        history = self._history[kind]
        if self.count == self._best:
            history.append(seconds)
            starved = cpu_seconds < _STARVED * seconds * self.count
            self._starved_steps = self._starved_steps + 1 if starved else 0
            self._watch(history, now)
        else:
            self._trial.append((kind, seconds, fmean(list(history)[-4:] or [seconds])))
            self._judge(now)

    def _watch(self, history: deque[float], now: float) -> None:
        if len(history) < 2:
            return
        slowed = min(history[-1], history[-2]) > _SLOWER * median(history)
        contended = slowed or (self._starved_steps >= 2 and now >= self._due)
        while contended and len(history) > 2:
            history.popleft()
        lower = [count for count in self._choices if count < self._best]
        if lower and contended:
            # Several counts that are all too high are equally slow, so half is tried first.
            half = min(lower, key=lambda count: abs(count - self._best // 2))
            self._untried = list(dict.fromkeys([half, lower[-1]]))
        if now >= self._due:
            self._untried += [count for count in self._choices if count > self._best][:1]
        if self._untried:
            self.count = self._untried.pop(0)
            self._lost_s = 0.0

    def _judge(self, now: float) -> None:
        spent = sum(step[1] for step in self._trial)
        usual = sum(step[2] for step in self._trial)
        if len(self._trial) < _TRIAL_STEPS and spent < min(_TRIAL_S, _SLOWER * usual):
            return
        if spent < usual * (_GAIN_FOR_FEWER if self.count < self._best else _GAIN_FOR_MORE):
            self._best = self.count
            self._untried = []
            self._due = now
            self._history.clear()
            for kind, seconds, _ in self._trial:
                self._history[kind].append(seconds)
        else:
            self._lost_s += max(0.0, spent - usual)
            self._due = now + min(max(self._lost_s / _TRIAL_SHARE, _LEAST_WAIT_S), _MOST_WAIT_S)
            self.count = self._untried.pop(0) if self._untried else self._best
        self._trial = []
        self._starved_steps = 0


def thread_counts(request: Load, threads: int) -> tuple[ThreadCount, ThreadCount]:
    """For decode and for prefill. A flag fixes a count, and any other setting is its ceiling."""
    settings = request.settings
    fixed = "threads" in request.flags and settings.threads > 0
    batch_fixed = "threads_batch" in request.flags and settings.threads_batch > 0
    prefill = ThreadCount(settings.threads_batch or threads, fixed=fixed or batch_fixed)
    return ThreadCount(threads, fixed=fixed), prefill
