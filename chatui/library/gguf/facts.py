"""What a model's header says about it."""

import math
import platform
import re
from typing import Literal

from msgspec import Struct

from chatui.hardware.footprint import Footprint, experts_pattern
from chatui.library.gguf.header import MOST_LAYERS, Header

MemoryKind = Literal["attention", "sliding window", "recurrent", "hybrid"]

_FILE_TYPES = {
    0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1", 10: "Q2_K",
    11: "Q3_K_S", 12: "Q3_K_M", 13: "Q3_K_L", 14: "Q4_K_S", 15: "Q4_K_M", 16: "Q5_K_S",
    17: "Q5_K_M", 18: "Q6_K", 19: "IQ2_XXS", 20: "IQ2_XS", 21: "Q2_K_S", 22: "IQ3_XS",
    23: "IQ3_XXS", 24: "IQ1_S", 25: "IQ4_NL", 26: "IQ3_S", 27: "IQ3_M", 28: "IQ2_S", 29: "IQ2_M",
    30: "IQ4_XS", 31: "IQ1_M", 32: "BF16", 36: "TQ1_0", 37: "TQ2_0", 38: "MXFP4", 39: "NVFP4",
    40: "Q1_0", 41: "Q2_0", 42: "F8_E4M3",
}  # fmt: skip
_LAYER_PART = re.compile(r"blk\.(\d{1,5})\.([^.]+)")

# Every so many layers one has full attention, and the others slide. Most headers don't say it.
_SLIDING_PERIODS = {
    "gemma2": 2, "gpt-oss": 2, "gemma3": 6, "gemma3n": 5, "plamo3": 8,
    **dict.fromkeys(("cohere2", "exaone4", "exaone-moe", "olmo2", "afmoe", "mellum"), 4),
}  # fmt: skip

_ROLLING_BACK = ("qwen35", "qwen4", "lfm", "nemotron_h", "kimi-k3", "bailingmoe3", "clover", "glm5")
"""How the architectures begin whose recurrent layers llama.cpp can take tokens back from."""

_PREDICTING = (
    "bailingmoe3", "cohere2moe", "deepseek2", "deepseek32", "deepseek4", "deepseek41", "glm-dsa",
    "glm4moe", "glm5-next", "hy_v3", "mellum", "mimo2", "nemotron_h_moe", "qwen35", "qwen35moe",
    "qwen3next", "qwen4exp", "step35", "xing4_0",
)  # fmt: skip
"""The architectures whose prediction heads llama.cpp can run. Others have them too."""

_REPACKED = {"Q4_0": 2, "Q4_K": 12, "IQ4_NL": 20, "MXFP4": 39}
if platform.machine().lower() in ("arm64", "aarch64"):
    _REPACKED |= {"Q8_0": 8, "Q5_K": 13, "Q6_K": 14}
_CACHE_BLOCK = 32

_Layer = dict[str, tuple[int, ...]]


class ModelFacts(Struct, frozen=True):
    architecture: str
    parameters: int
    quantisation: str
    memory_kind: MemoryKind
    footprint: Footprint


def facts_of(header: Header) -> ModelFacts:
    """`header` has the tensors of every shard."""
    layers: dict[int, _Layer] = {}
    expert_bytes = [0] * min(header.number("block_count"), MOST_LAYERS)
    for name, tensor in header.tensors.items():
        if (expert := re.match(experts_pattern(r"(\d{1,5})"), name)) and int(expert[1]) < len(
            expert_bytes
        ):
            expert_bytes[int(expert[1])] += tensor.size
        if (part := _LAYER_PART.match(name)) and not name.endswith(".bias"):
            layers.setdefault(int(part[1]), {})[part[2]] = (*tensor.shape, 1, 1)
    # Some models' last layers use the cache of earlier ones, or only draft tokens.
    spare = header.number("attention.shared_kv_layers") + header.number("nextn_predict_layers")
    caching = [layers[number] for number in sorted(layers)[: len(layers) - spare]]
    cells = [_cell(header, layer) for layer in caching]
    sliding = [cell for number, cell in enumerate(cells) if _slides(header, number)]
    recurrent = sum(map(_is_recurrent, caching))
    experts = header.number("expert_used_count") * header.number("expert_feed_forward_length")
    looked_up = ["per_layer_token_embd.weight"]
    if "output.weight" in header.tensors:  # Else the embeddings are the output too.
        looked_up.append("token_embd.weight")
    footprint = Footprint(
        weights=sum(tensor.size for tensor in header.tensors.values()),
        embeddings=sum(header.tensors[name].size for name in looked_up if name in header.tensors),
        repacked=sum(
            tensor.size
            for name, tensor in header.tensors.items()
            if tensor.type in _REPACKED.values() and name.startswith("blk.")
        ),
        experts=tuple(expert_bytes) if any(expert_bytes) else (),
        layers=len(expert_bytes),
        trained_context=header.number("context_length"),
        keys=sum(keys for keys, _ in cells),
        values=sum(values for _, values in cells),
        sliding_keys=sum(keys for keys, _ in sliding),
        sliding_values=sum(values for _, values in sliding),
        sliding_window=header.number("attention.sliding_window") if sliding else 0,
        shifts=not recurrent and header.text(f"{header.architecture}.rope.scaling.type") != "yarn",
        long_rope="rope_factors_long.weight" in header.tensors,
        quantises=not any(size % _CACHE_BLOCK for size in _head_sizes(header)),
        state=4 * recurrent * _state(header),
        rolls_back=bool(recurrent) and header.architecture.startswith(_ROLLING_BACK),
        width=header.number("embedding_length"),
        hidden=max(experts, header.number("feed_forward_length")),
        heads=header.number("attention.head_count"),
        vocabulary=header.number("tokenizer.ggml.tokens"),
        predicts=header.architecture in _PREDICTING
        and any(name.endswith(".nextn.eh_proj.weight") for name in header.tensors),
    )
    kind: MemoryKind = (
        "sliding window" if header.number("attention.sliding_window") else "attention"
    )
    if recurrent:
        kind = "hybrid" if footprint.keys else "recurrent"
    parameters = sum(math.prod(tensor.shape) for tensor in header.tensors.values())
    known = "general.file_type" in header.metadata
    quantisation = _FILE_TYPES.get(header.number("general.file_type"), "") if known else ""
    return ModelFacts(header.architecture, parameters, quantisation, kind, footprint)


def _slides(header: Header, layer: int) -> bool:
    key = "attention.sliding_window_pattern"
    if isinstance(pattern := header.metadata.get(f"{header.architecture}.{key}"), tuple):
        return any(pattern[layer : layer + 1])
    period = header.number(key) or _SLIDING_PERIODS.get(header.architecture, 1)
    return bool(header.number("attention.sliding_window")) and layer % period < period - 1


def _is_recurrent(layer: _Layer) -> bool:
    return any(part.startswith(("ssm_", "shortconv", "time_mix")) for part in layer)


def _cell(header: Header, layer: _Layer) -> tuple[int, int]:
    """How many keys and values it keeps for a token. Shapes say this even where layers differ."""
    if "attn_k" in layer:
        return layer["attn_k"][1], layer.get("attn_v", layer["attn_k"])[1]
    if "attn_kv_a_mqa" in layer and "attn_k_b" in layer:  # Latent attention keeps one vector.
        return layer["attn_kv_a_mqa"][1], 0
    if _is_recurrent(layer) or not layer.keys() & {"attn_qkv", "attn_kv_a_mqa"}:
        return 0, 0
    heads = header.number("attention.head_count_kv") or header.number("attention.head_count")
    keys, values = _head_sizes(header)
    return heads * keys, heads * values


def _head_sizes(header: Header) -> list[int]:
    """Of keys and of values."""
    size = header.number("embedding_length") // max(1, header.number("attention.head_count"))
    return [header.number(f"attention.{part}_length") or size for part in ("key", "value")]


def _state(header: Header) -> int:
    """How many numbers a recurrent layer keeps."""
    number = header.number
    width = header.number("embedding_length")
    inner = number("ssm.inner_size")
    state = number("ssm.state_size")
    history = max(0, number("ssm.conv_kernel") - 1) * (
        inner + 2 * number("ssm.group_count") * state
    )
    others = width * (number("wkv.head_size") + max(0, number("shortconv.l_cache") - 1))
    return inner * state + history + others


def parameters_label(count: int) -> str:
    return f"{count / 1e9:.1f}B".replace(".0B", "B") if count >= 1e9 else f"{count / 1e6:.3g}M"
