"""How much memory a model takes, from a few numbers in its header."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from chatui.settings import Loading

BATCH_SIZE = 512
MAX_DRAFT_TOKENS = 15
ROLLBACK = 3
"""The guesses that recurrent layers can take back. Each costs another copy of their state."""
SPARE_TOKENS = 256
"""By how many tokens a draft model's vocabulary may differ."""
MAX_CHECKPOINTS = 5
"""For each sequence: the system prompt's, and two each for the last two turns."""
CHECKPOINT_BYTES = 2**29
"""Fewer are kept past this. One can be huge, where a large model has a long sliding window."""
_BYTES = {
    "auto": 2, "f32": 4, "f16": 2, "bf16": 2, "q8_0": 34 / 32, "q5_1": 24 / 32,
    "q5_0": 22 / 32, "q4_1": 20 / 32, "q4_0": 18 / 32, "iq4_nl": 18 / 32,
}  # fmt: skip


class Needs(NamedTuple):
    """In bytes."""

    weights: int
    cache: int
    scratch: int
    checkpoints: int
    """Of one conversation. They are always in RAM."""

    @property
    def total(self) -> int:
        return sum(self)


class Footprint(Struct, frozen=True, kw_only=True):
    weights: int = 0
    """Bytes, in all shards."""
    embeddings: int = 0
    """The part of those that is only looked up, which llama.cpp keeps in RAM."""
    repacked: int = 0
    """The part that llama.cpp rewrites for this CPU, into memory that no file backs."""
    experts: tuple[int, ...] = ()
    """The part that is each layer's experts, in a mixture of them."""
    layers: int = 0
    trained_context: int = 0
    keys: int = 0
    values: int = 0
    """Numbers for each token, over all layers."""
    sliding_keys: int = 0
    sliding_values: int = 0
    """The part of those that is in sliding-window layers."""
    sliding_window: int = 0
    shifts: bool = True
    long_rope: bool = False
    """Whether the size of its context chooses its RoPE factors, and so changes its replies."""
    quantises: bool = False
    """Whether its heads divide into the blocks of a quantised cache."""
    state: int = 0
    """Bytes of recurrent state for each sequence."""
    rolls_back: bool = False
    width: int = 0
    hidden: int = 0
    heads: int = 0
    vocabulary: int = 0
    predicts: bool = False
    """Whether it has a prediction head that llama.cpp can run."""
    projector: int = 0
    """Bytes of its file. On a GPU it goes there whole."""
    draft: "Footprint | None" = None

    def could_use(self, draft: "Footprint") -> bool:
        """As its draft model, as far as their sizes tell."""
        is_small = draft.weights * 4 <= self.weights
        return is_small and abs(draft.vocabulary - self.vocabulary) <= SPARE_TOKENS

    def bytes_per_token(self, settings: Loading) -> int:
        return _cell_bytes(self.keys, self.values, settings)

    def needs(self, settings: Loading, cells: int, rollback: int = 0) -> Needs:
        own = self._own_needs(settings, cells, rollback)
        if self.draft is None:
            return own
        draft = self.draft.needs(replace(settings, parallel=1), cells)
        return Needs(*map(sum, zip(own, draft, strict=True)))

    def _own_needs(self, settings: Loading, cells: int, rollback: int) -> Needs:
        cells = _padded(cells)
        batch = max(BATCH_SIZE, settings.batch_size)
        states = self.state * settings.parallel * (1 + rollback)
        cache = cells * self.bytes_per_token(settings) + states
        sliding = _cell_bytes(self.sliding_keys, self.sliding_values, settings)
        if not settings.swa_full:
            cache -= sliding * max(
                0, cells - _padded(self.sliding_window * settings.parallel + batch)
            )
        checkpoint = self.state + sliding * min(cells, self.sliding_window)
        kept = max(1, min(MAX_CHECKPOINTS, CHECKPOINT_BYTES // max(1, checkpoint)))
        # For each token of a batch: a layer's activations, and a row of the attention mask. Without
        # flash attention there is also a row of scores for every head.
        row = 2 if settings.flash_attn != "off" else 4 * (self.heads + 1)
        per_token = 4 * (3 * self.hidden + 4 * self.width) + (cells * row if self.keys else 0)
        logits = 4 * self.vocabulary * (settings.parallel + MAX_DRAFT_TOKENS)
        scratch = min(batch, cells) * per_token + logits
        # A projector's own buffers grow with the picture, and are taken as half of its size.
        return Needs(self.weights, cache, scratch + self.projector * 3 // 2, kept * checkpoint)


def _cell_bytes(keys: int, values: int, settings: Loading) -> int:
    return round(keys * _BYTES[settings.cache_type_k] + values * _BYTES[settings.cache_type_v])


def _padded(cells: int) -> int:
    return cells + -cells % 256  # As llama.cpp rounds it.


def experts_pattern(layer: str) -> str:
    """A regular expression for the names of a layer's experts, which llama.cpp can read too."""
    return rf"blk\.{layer}\.ffn_(up|down|gate|gate_up)_(ch)?exps"


def pool_cells(window: int, settings: Loading) -> int:
    """Never fewer than one window, so that a reply alone always fits."""
    return max(window, min(window * settings.parallel, settings.kv_budget))


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{max(1, size / 1e6):.0f} MB"
