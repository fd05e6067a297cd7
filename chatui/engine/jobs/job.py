"""What all jobs share: each decodes tokens until its KV sequence holds its target."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from collections.abc import Sequence as Tokens
from dataclasses import dataclass

from chatui.engine.adapters import AdapterCache
from chatui.engine.cache.plan import CacheTarget
from chatui.engine.cache.pool import SequencePool
from chatui.engine.cache.sequence import CacheOwner, Sequence
from chatui.engine.media import MediaLayout
from chatui.engine.native.context import AdapterSet, BatchSlice, Context
from chatui.engine.prompt.builder import PromptBuilder
from chatui.engine.request_queue import Client
from chatui.engine.sampling.draft_model import DraftModel
from chatui.engine.sampling.prediction_head import PredictionHead
from chatui.engine.sampling.speculation import SpeculationCost
from chatui.engine.tokens import common_prefix
from chatui.protocol.dialogue import Dialogue
from chatui.protocol.messages import Event, Finished, FinishReason, Progress, Work


@dataclass(frozen=True)
class ModelRuntime:
    """What a client's jobs have. All but its builder and its window are shared with the others."""

    context: Context
    pool: SequencePool
    builder: PromptBuilder
    adapter_cache: AdapterCache
    window: int
    chunk: int
    """The most prompt tokens that a step prefills."""
    client: Client
    speculation_cost: SpeculationCost
    draft: DraftModel | None
    head: PredictionHead | None

    def emit(self, event: Event) -> None:
        self.client.emit(event)

    @property
    def max_skipped(self) -> int:
        """The positions that gaps may skip, with a full window still inside the trained length."""
        return max(0, self.context.position_limit - self.window)


def owner_of(dialogue: Dialogue, adapters: AdapterSet) -> CacheOwner:
    system = zlib.crc32(dialogue.preamble.encode())
    return CacheOwner(dialogue.conversation, adapters.key, system)


class Job(ABC):
    """It has a sequence from `resume` until the scheduler takes that back, done or not."""

    sequence: Sequence

    def __init__(self, request: Work, runtime: ModelRuntime) -> None:
        self.request = request
        self.done = self.met_nan = False
        self._adapters = runtime.adapter_cache.load(request.dialogue.adapters)
        self._activation = self._adapters.activation(())
        self._runtime = runtime
        self.client = runtime.client
        self.owner = owner_of(request.dialogue, self._adapters.always_on)
        self._target: list[int] = []
        self._checkpoints: list[int] = []
        self._prefill_from = 0
        self._layouts: list[MediaLayout] = []
        """Of the media in its target, which the reader keeps only while someone holds them."""

    @property
    def adapters(self) -> AdapterSet:
        """Those under which its next tokens are decoded."""
        return self._activation.at(len(self.sequence))

    @property
    def streaming(self) -> bool:
        """Whether someone is watching its tokens arrive."""
        return False

    @property
    def pending(self) -> int:
        """How many tokens can be decoded in one go: up to a checkpoint, a tile or an activation."""
        held = len(self.sequence)
        end = len(self._target)
        if self._layouts:
            end = next((at for at in range(held, end) if self._target[at] < 0), end)
        stops = (*self._checkpoints, *self._activation.starts)
        return min((at for at in stops if held < at < end), default=end) - held

    @property
    def at_tile(self) -> bool:
        held = len(self.sequence)
        return held < len(self._target) and self._target[held] < 0

    def read_tile(self) -> None:
        media = self._runtime.builder.media
        held = len(self.sequence)
        assert media
        if held in self._checkpoints:
            self.sequence.checkpoint(self._checkpoints)
        self._runtime.pool.free_up(media.cells(self._target[held]))
        media.read(self._target[held], self._runtime.context, self.sequence)
        self._report_prefill()

    @property
    def cells(self) -> int:
        """How many it will hold once it has reached its target."""
        return len(self._target)

    @property
    def cells_to_resume(self) -> int:
        return self.cells

    def will_prefill_for(self, other: "Job") -> int:
        """How many of the tokens that it has yet to prefill are also needed by the other job."""
        if self.streaming or self.owner.adapters != other.owner.adapters:
            return 0
        ours, theirs = (job._activation.recorded(job._target) for job in (self, other))
        return common_prefix(ours, theirs) - len(self.sequence)

    def next_slice(self, count: int) -> BatchSlice:
        held = len(self.sequence)
        if held in self._checkpoints:
            self.sequence.checkpoint(self._checkpoints)
        tokens = self._target[held : held + count]
        return BatchSlice(
            self.sequence.number,
            self.sequence.contents.next_position,
            tokens,
            int(held + count == len(self._target)),
        )

    def advance(self, run: BatchSlice, last_index: int) -> None:
        """Take a decoded run, whose last token was at `last_index` in the batch."""
        self._record(run.tokens)
        if run.outputs:
            self._reached_target(last_index)
        else:
            self._report_prefill()

    def settle(self) -> None:  # noqa: B027
        """Get ready for the next batch. This may decode, so every job must have sampled first."""

    @abstractmethod
    def resume(self) -> None:
        """Acquire a sequence, for the first time or after having had to give one up."""

    def finish(self, reason: FinishReason) -> None:
        self.done = True
        self._runtime.emit(Finished(self.request.id, reason))

    def _reached_target(self, last_index: int) -> None:
        self.finish("stop")

    def _activate(self, prompt: list[int], checkpoints: Callable[[], Iterable[int]]) -> None:
        """Cells under an activated adapter are read again later, so a checkpoint precedes them."""
        self._activation = self._adapters.activation(prompt)
        if self._runtime.context.memory.needs_checkpoints:
            self._checkpoints = sorted({*checkpoints(), *self._activation.starts[:1]})

    def _record(self, tokens: Tokens[int]) -> None:
        self.sequence.extend(self._activation.recorded(tokens, len(self.sequence)))

    def _align(self, target: CacheTarget) -> None:
        recorded = self._activation.recorded_target(target)
        self._runtime.pool.align(self.sequence, self.owner, recorded)

    def _acquire(self, target: CacheTarget) -> None:
        recorded = self._activation.recorded_target(target)
        self.sequence = self._runtime.pool.acquire(self.owner, recorded)
        self._prefill_from = len(self.sequence)

    def _report_prefill(self) -> None:
        read = len(self.sequence) - self._prefill_from
        total = len(self._target) - self._prefill_from
        self._runtime.emit(Progress(self.request.id, "prefill", max(0, read), total))
