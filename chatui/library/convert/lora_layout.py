"""Where the modules that PEFT names lie in a GGUF, and in which order their rows are."""

import numpy as np

from chatui.library.convert.sources import Floats, interleave_rotary
from chatui.library.gguf.header import Header

# Whether llama.cpp's layout of an architecture reorders the query and key rows.
INTERLEAVED = {
    **dict.fromkeys(("llama", "mistral3", "smollm3", "granite"), True),
    **dict.fromkeys(("qwen2", "qwen2moe", "qwen3", "qwen3moe", "qwen35", "qwen35moe"), False),
    **dict.fromkeys(("gemma", "gemma2", "gemma3", "gemma4"), False),
}
PARTS = {
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "shared_mlp.input_linear": "ffn_gate_up",
    "shared_mlp.output_linear": "ffn_down",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.out_proj": "ssm_out",
    "per_layer_input_gate": "inp_gate",
    "per_layer_projection": "proj",
    "router.proj": "ffn_gate_inp",
}
# Newer conversions stack two matrices into one. Each has its whole, and whether it comes second.
_STACKED = {
    "attn_qkv": ("attn_qkv_gate", False),
    "attn_gate": ("attn_qkv_gate", True),
    "ssm_beta": ("ssm_beta_alpha", False),
    "ssm_alpha": ("ssm_beta_alpha", True),
}


def place(model: Header, name: str, rows: int) -> tuple[str, int, int]:
    """The tensor that holds a matrix of that many rows, its first row there, and all its rows."""
    part = name.split(".")[-2]
    whole, is_second = _STACKED.get(part, (part, False))
    stacked = name.replace(f".{part}.", f".{whole}.")
    if stacked == name or stacked not in model.tensors:
        return name, 0, rows
    total = max(rows, model.tensors[stacked].shape[-1])
    return stacked, total - rows if is_second else 0, total


def ordered_b(model: Header, name: str, b: Floats) -> Floats:
    part = name.split(".")[-2]
    heads = model.number("attention.head_count")
    if INTERLEAVED[model.architecture] and part in ("attn_q", "attn_k"):
        kv_heads = model.number("attention.head_count_kv") or heads
        return interleave_rotary(b, heads if part == "attn_q" else kv_heads)
    if part not in _STACKED:
        return b
    keys = 2 * model.number("ssm.group_count") * model.number("ssm.state_size")
    start = keys if part == "attn_qkv" else 0
    return np.concatenate([b[:start], _tiled(model, b[start:])])


def ordered_a(model: Header, name: str, a: Floats) -> Floats:
    return _tiled(model, a.T).T if name.split(".")[-2] == "ssm_out" else a


def _tiled(model: Header, rows: Floats) -> Floats:
    """Linear attention's value heads come grouped by key head; llama.cpp wants them in turns."""
    key_heads = model.number("ssm.group_count")
    value_heads = model.number("ssm.time_step_rank")
    grouped = rows.reshape(key_heads, value_heads // key_heads, -1, rows.shape[-1])
    return grouped.swapaxes(0, 1).reshape(rows.shape)
