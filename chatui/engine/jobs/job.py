"""Work that the scheduler decodes for: bringing a borrowed sequence to a goal."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from chatui.engine.adapters import AdapterShelf
from chatui.engine.cache.plan import Goal, common_prefix
from chatui.engine.cache.pool import Pool
from chatui.engine.cache.sequence import Owner, Sequence
from chatui.engine.native.context import AdapterSet, Context, Run
from chatui.engine.prompt.builder import PromptBuilder
from chatui.protocol.dialogue import Dialogue
from chatui.protocol.messages import Event, Finished, FinishReason, Progress, Work


@dataclass(frozen=True)
class Workshop:
    """What all the jobs on one model share."""

    context: Context
    pool: Pool
    builder: PromptBuilder
    shelf: AdapterShelf
    window: int
    chunk: int
    """The most prompt tokens that a step reads."""
    emit: Callable[[Event], None]


def owner_of(dialogue: Dialogue, adapters: AdapterSet) -> Owner:
    system = zlib.crc32(dialogue.system.encode())
    return Owner(dialogue.conversation, adapters.key, dialogue.kept, system)


class Job(ABC):
    """It has a sequence from `resume` until the scheduler takes that back, done or not."""

    sequence: Sequence

    def __init__(self, request: Work, shop: Workshop) -> None:
        self.request = request
        self.done = False
        self.adapters: AdapterSet = shop.shelf.combine(request.dialogue.adapters)
        self._shop = shop
        self._owner = owner_of(request.dialogue, self.adapters)
        self._goal: list[int] = []
        self._checkpoints: list[int] = []
        self._read_from = 0

    @property
    def streaming(self) -> bool:
        """Whether someone is watching its tokens arrive."""
        return False

    @property
    def pending(self) -> int:
        """How many tokens can be decoded in one go: up to the next checkpoint."""
        held, end = len(self.sequence), len(self._goal)
        return next((at for at in self._checkpoints if held < at < end), end) - held

    @property
    def cells(self) -> int:
        """How many it will hold once it has reached its goal."""
        return len(self._goal)

    @property
    def cells_to_resume(self) -> int:
        return self.cells

    def will_read_for(self, other: "Job") -> int:
        """How many of the tokens that it has yet to read the other needs too."""
        if self.streaming or self.adapters.key != other.adapters.key:
            return 0
        return common_prefix(self._goal, other._goal) - len(self.sequence)

    def next_run(self, count: int) -> Run:
        held = len(self.sequence)
        if held in self._checkpoints:
            self.sequence.checkpoint()
        tokens = self._goal[held : held + count]
        return Run(self.sequence.number, held, tokens, int(held + count == len(self._goal)))

    def advance(self, run: Run, last_index: int) -> None:
        """Take a decoded run, whose last token was at `last_index` in the batch."""
        self.sequence.extend(run.tokens)
        if run.outputs:
            self._reached_goal(last_index)
        else:
            self._report_reading()

    def speculate(self, cost: float, free_cells: int) -> Run | None:
        """A run with guesses after the pending token, if any are worth their cost."""
        return None

    def settle(self) -> None:  # noqa: B027
        """Get ready for the next batch. This may decode, so every job must have sampled first."""

    @abstractmethod
    def resume(self) -> None:
        """Borrow a sequence, for the first time or after having had to give one up."""

    def finish(self, reason: FinishReason) -> None:
        self.done = True
        self._shop.emit(Finished(self.request.id, reason))

    def _reached_goal(self, last_index: int) -> None:
        self.finish("stop")

    def _borrow(self, goal: Goal) -> None:
        self.sequence = self._shop.pool.lend(self._owner, goal)
        self._read_from = len(self.sequence)

    def _report_reading(self) -> None:
        read, total = len(self.sequence) - self._read_from, len(self._goal) - self._read_from
        self._shop.emit(Progress(self.request.id, "reading", max(0, read), total))
