"""Where the modules that PEFT and MLX name lie in a GGUF, and in which order their rows are."""

import re
from dataclasses import dataclass

import numpy as np

from chatui.library.convert.sources import Floats, Unsupported, interleave_rotary
from chatui.library.gguf.header import Header

# Whether llama.cpp's layout of an architecture reorders the query and key rows.
INTERLEAVED = {
    **dict.fromkeys(("llama", "mistral3", "smollm3"), True),
    **dict.fromkeys(("granite", "granitemoe", "granitehybrid"), True),
    **dict.fromkeys(("qwen2", "qwen2moe", "qwen3", "qwen3moe", "qwen35", "qwen35moe"), False),
    **dict.fromkeys(("gemma", "gemma2", "gemma3", "gemma4"), False),
    **dict.fromkeys(("phi3", "lfm2", "lfm2moe"), False),
}
PARTS = {
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.o_proj": "attn_output",
    "self_attn.out_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "feed_forward.w1": "ffn_gate",
    "feed_forward.w3": "ffn_up",
    "feed_forward.w2": "ffn_down",
    "shared_mlp.input_linear": "ffn_gate_up",
    "shared_mlp.output_linear": "ffn_down",
    "mlp.shared_expert.gate_proj": "ffn_gate_shexp",
    "mlp.shared_expert.up_proj": "ffn_up_shexp",
    "mlp.shared_expert.down_proj": "ffn_down_shexp",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    "mlp.gate": "ffn_gate_inp",
    "feed_forward.gate": "ffn_gate_inp",
    "block_sparse_moe.gate": "ffn_gate_inp",
    "block_sparse_moe.router": "ffn_gate_inp",
    "block_sparse_moe.router.layer": "ffn_gate_inp",
    "router.proj": "ffn_gate_inp",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.out_proj": "ssm_out",
    "mamba.in_proj": "ssm_in",
    "mamba.out_proj": "ssm_out",
    "conv.in_proj": "shortconv.in_proj",
    "conv.out_proj": "shortconv.out_proj",
    "per_layer_input_gate": "inp_gate",
    "per_layer_projection": "proj",
}
_EXPERT_PARTS = {
    **dict.fromkeys(("gate_proj", "w1"), "ffn_gate_exps"),
    **dict.fromkeys(("up_proj", "w3"), "ffn_up_exps"),
    **dict.fromkeys(("down_proj", "w2"), "ffn_down_exps"),
    "gate_up_proj": "ffn_gate_up_exps",
}
EMBEDDING = "token_embd.weight"
_OUTSIDE_LAYERS = {"embed_tokens": EMBEDDING, "lm_head": "output.weight"}
_IN_LAYER = re.compile(r"(?:.*\.)?layers\.(\d+)\.(.+)")
_EXPERTS = re.compile(
    r"(?:\w+\.)?(?:experts\.(?P<number>\d{1,4})|experts|switch_mlp|switch_glu)\.(?P<name>\w+)"
)
# Some conversions stack two matrices into one. Each has its whole, and whether it comes second.
_STACKED = {
    "attn_qkv": ("attn_qkv_gate", False),
    "attn_gate": ("attn_qkv_gate", True),
    "ssm_beta": ("ssm_beta_alpha", False),
    "ssm_alpha": ("ssm_beta_alpha", True),
    "ffn_gate_exps": ("ffn_gate_up_exps", False),
    "ffn_up_exps": ("ffn_gate_up_exps", True),
}
_LINEAR_ATTENTION = ("qwen35", "qwen35moe")


@dataclass(frozen=True)
class Destination:
    """Where some of a module's rows go."""

    matrix: str
    """The name of a tensor that holds only them."""
    rows: range
    tensor: str
    """The tensor that holds them in this model."""
    first_row: int
    tensor_rows: int
    expert: int | None
    """None if the module isn't a single expert's."""


def places(model: Header, module: str, rows: int) -> list[Destination]:
    name, expert = _gguf_name(model, module)
    matrices = {name: range(rows)}
    if "ffn_gate_up" in name and name not in model.tensors:
        matrices = {
            name.replace("gate_up", "gate"): range(rows // 2),
            name.replace("gate_up", "up"): range(rows // 2, rows),
        }
    return [
        Destination(matrix, own, *_within_stack(model, matrix, len(own)), expert)
        for matrix, own in matrices.items()
    ]


def _gguf_name(model: Header, module: str) -> tuple[str, int | None]:
    if name := _OUTSIDE_LAYERS.get(module.rpartition(".")[2]):
        return name, None
    if match := _IN_LAYER.fullmatch(module):
        layer = f"blk.{match[1]}"
        inner = match[2]
        if inner.startswith("shared_mlp.") and inner in PARTS and model.number("expert_count"):
            return f"{layer}.{PARTS[inner]}_shexp.weight", None
        if inner in PARTS:
            return f"{layer}.{PARTS[inner]}.weight", None
        if (experts := _EXPERTS.fullmatch(inner)) and experts["name"] in _EXPERT_PARTS:
            number = int(experts["number"]) if experts["number"] else None
            return f"{layer}.{_EXPERT_PARTS[experts['name']]}.weight", number
    raise Unsupported(f"chatui has no place for {module}")


def _within_stack(model: Header, name: str, rows: int) -> tuple[str, int, int]:
    """The tensor that holds a matrix of that many rows, its first row there, and all its rows."""
    part = name.split(".")[-2]
    whole, is_second = _STACKED.get(part, (part, False))
    stacked = name.replace(f".{part}.", f".{whole}.")
    if stacked == name or stacked not in model.tensors:
        return name, 0, rows
    if part in ("attn_qkv", "attn_gate"):
        total = max((rows, *model.tensors[stacked].shape[1:2]))
    else:
        total = 2 * rows
    return stacked, total - rows if is_second else 0, total


def ordered_b(model: Header, name: str, b: Floats) -> Floats:
    part = name.split(".")[-2]
    heads = model.number("attention.head_count")
    if INTERLEAVED[model.architecture] and part in ("attn_q", "attn_k"):
        # Where it is given by layer, this is the largest: a hybrid's other layers have none.
        kv_heads = model.number("attention.head_count_kv") or heads
        return interleave_rotary(b, heads if part == "attn_q" else kv_heads)
    by_value_head = part in ("attn_qkv", "attn_gate", "ssm_beta", "ssm_alpha")
    if not (by_value_head and model.architecture in _LINEAR_ATTENTION):
        return b
    keys = 2 * model.number("ssm.group_count") * model.number("ssm.state_size")
    start = keys if part == "attn_qkv" else 0
    return np.concatenate([b[:start], _tiled(model, b[start:])])


def ordered_a(model: Header, name: str, a: Floats) -> Floats:
    if model.architecture in _LINEAR_ATTENTION and name.split(".")[-2] == "ssm_out":
        return _tiled(model, a.T).T
    return a


def _tiled(model: Header, rows: Floats) -> Floats:
    """Linear attention's value heads come grouped by key head; llama.cpp wants them in turns."""
    key_heads = model.number("ssm.group_count")
    value_heads = model.number("ssm.time_step_rank")
    grouped = rows.reshape(key_heads, value_heads // key_heads, -1, rows.shape[-1])
    return grouped.swapaxes(0, 1).reshape(rows.shape)
