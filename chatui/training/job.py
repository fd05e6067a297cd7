"""What the trainer's process is given, and what it answers."""

import math
from pathlib import Path

import msgspec
from msgspec import Struct

from chatui.errors import ChatuiError
from chatui.files.text import read_unicode

BATCH = 4
RESUME = ".resume"
"""The folder of an unfinished run's optimiser state. It is hidden, so no menu lists it."""
STATE = "training.json"
_PYTORCH_BYTES = 750_000_000
"""What the libraries, and reading the GGUF, add to a run's peak."""


class Tokens(Struct, frozen=True):
    prompt: tuple[int, ...]
    reply: tuple[int, ...]
    rejected: tuple[int, ...] = ()

    @property
    def length(self) -> int:
        return len(self.prompt) + max(len(self.reply), len(self.rejected))


class ModelShape(Struct, frozen=True):
    parameters: int
    layers: int
    width: int
    hidden: int
    vocabulary: int


class TrainingJob(Struct, frozen=True, kw_only=True):
    """It goes through a pipe, so that no file has a copy of the conversations."""

    run: str
    """A digest of all that decides the result."""
    model: str
    name: str
    original: str
    """The folder or repository of the weights that its GGUF was made from, if that is known."""
    needs_original: bool
    shape: ModelShape
    training: list[Tokens]
    held_out: list[Tokens]
    steps: int
    rank: int
    learning_rate: float
    invocation: tuple[int, ...]

    @property
    def is_pairs(self) -> bool:
        return bool(self.training[0].rejected)

    @property
    def evaluate_every(self) -> int:
        return min(50, math.ceil(self.steps / 10))

    def memory(self, number_size: int, at_once: int) -> int:
        """Bytes. The factors are from the peaks that PyTorch reached on a CPU."""
        shape = self.shape
        longest = max(each.length for each in (*self.training, *self.held_out))
        tokens = longest * at_once * (2 if self.is_pairs else 1)
        activations = shape.layers * (14 * shape.width + 5 * shape.hidden) * number_size
        logits = 8 * shape.vocabulary
        weights = 1.15 * shape.parameters * number_size
        return round(_PYTORCH_BYTES + weights + tokens * (activations + logits))

    def operations(self, steps: int) -> float:
        """A token costs two for each weight forwards, and as many backwards."""
        training = sum(each.length for each in self.training) / len(self.training) * BATCH * steps
        held_out = sum(each.length for each in self.held_out) * (steps / self.evaluate_every + 1)
        # A pair has two sides, and each also goes through the base model.
        passes = 12 * training + 8 * held_out if self.is_pairs else 4 * training + 2 * held_out
        return passes * self.shape.parameters


class RunState(Struct, kw_only=True):
    """It is sent after each change, and kept beside the adapter."""

    run: str
    steps: int
    losses: list[float] = []
    held_out: dict[int, float] = {}
    """The loss at each step that was evaluated. Step 0 is the base model."""
    best_step: int = 0
    is_finished: bool = False

    @property
    def progress(self) -> str:
        figures = [f"Step {len(self.losses):,} of {self.steps:,}"]
        figures += [f"loss {loss:.2f}" for loss in self.losses[-1:]]
        figures += [f"held out {loss:.2f}" for loss in [*self.held_out.values()][-1:]]
        return ", ".join(figures)

    @property
    def summary(self) -> str:
        """Once it has finished."""
        before, after = self.held_out[0], self.held_out[self.best_step]
        change = f"On the held-out examples, the loss went from {before:.2f} to {after:.2f}"
        advice = "" if after < before else " So it learnt nothing that carries over to new ones."
        return f"{change} at step {self.best_step:,}, which is kept.{advice}"

    @classmethod
    def of(cls, folder: Path) -> "RunState | None":
        try:
            return msgspec.json.decode(read_unicode(folder / STATE), type=cls)
        except (ChatuiError, msgspec.DecodeError):
            return None


class Report(Struct, kw_only=True):
    """One line of the trainer's output."""

    state: RunState | None = None
    remark: str = ""
    failure: tuple[str, str] | None = None
