"""How much memory a model takes, from a few numbers in its header."""

from typing import NamedTuple

from msgspec import Struct

from chatui.settings import Loading

BATCH_SIZE = 512
MAX_DRAFT_TOKENS = 15
_BYTES = {
    "f32": 4, "f16": 2, "bf16": 2, "q8_0": 34 / 32, "q5_1": 24 / 32, "q5_0": 22 / 32,
    "q4_1": 20 / 32, "q4_0": 18 / 32, "iq4_nl": 18 / 32,
}  # fmt: skip


class Needs(NamedTuple):
    """In bytes."""

    weights: int
    cache: int
    scratch: int

    @property
    def total(self) -> int:
        return sum(self)


class Footprint(Struct, frozen=True, kw_only=True):
    weights: int = 0
    """Bytes, in all shards."""
    embeddings: int = 0
    """The part of those that is only looked up, which llama.cpp keeps in RAM."""
    layers: int = 0
    trained_context: int = 0
    keys: int = 0
    values: int = 0
    """Numbers for each token, over all layers."""
    state: int = 0
    """Bytes of recurrent state for each sequence."""
    width: int = 0
    hidden: int = 0
    heads: int = 0
    vocabulary: int = 0

    def bytes_per_token(self, settings: Loading) -> int:
        keys, values = _BYTES[settings.cache_type_k], _BYTES[settings.cache_type_v]
        return round(self.keys * keys + self.values * values)

    def needs(self, settings: Loading, cells: int) -> Needs:
        cells += -cells % 256  # As llama.cpp rounds it.
        cache = cells * self.bytes_per_token(settings) + self.state * settings.parallel
        # For each token of a batch: a layer's activations, and a row of the attention mask. Without
        # flash attention there is also a row of scores for every head.
        row = 2 if settings.flash_attn != "off" else 4 * (self.heads + 1)
        per_token = 4 * (3 * self.hidden + 4 * self.width) + cells * row * bool(self.keys)
        logits = 4 * self.vocabulary * (settings.parallel + MAX_DRAFT_TOKENS)
        return Needs(
            self.weights,
            cache,
            min(max(BATCH_SIZE, settings.batch_size), cells) * per_token + logits,
        )


def pool_cells(window: int, settings: Loading) -> int:
    """Never fewer than one window, so that a reply alone always fits."""
    return max(window, min(window * settings.parallel, settings.kv_budget))


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{max(1, size / 1e6):.0f} MB"
