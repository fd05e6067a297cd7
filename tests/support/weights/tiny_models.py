"""Writes GGUFs with random weights: one for each kind of memory, small enough to load at once."""

import string

import gguf
import numpy as np
from gguf import TokenType

from chatui.engine.prompt.template import CHATML

KINDS = ("attention", "sliding", "recurrent", "hybrid")
YARN = {
    "llama.rope.scaling.type": "yarn",
    "llama.rope.scaling.factor": 4.0,
    "llama.rope.scaling.original_context_length": 1024,
}
WIDTH, HIDDEN, SLIDING_WINDOW = 64, 96, 48

_SPECIALS = [
    ("<unk>", TokenType.UNKNOWN),
    *((name, TokenType.CONTROL) for name in ("<s>", "</s>", "<|im_start|>", "<|im_end|>")),
    *((name, TokenType.USER_DEFINED) for name in ("<think>", "</think>")),
]
_PAIRS = [first + second for first in "▁aeiostnr" for second in "aeiostnr"]
TOKENS = [
    *_SPECIALS,
    *((f"<0x{byte:02X}>", TokenType.BYTE) for byte in range(256)),
    *((text, TokenType.NORMAL) for text in (*_PAIRS, "▁", *string.ascii_letters, *".,?!")),
]
START_OF_TURN, END_OF_TURN = 3, 4
NEVER_ENDING = ("2-inf", "4-inf")
REPLY_OPENING = 11
"""The tokens that open a reply. A checkpoint lies before them, for an activated adapter's sake."""


def _feed_forward(norm="ffn_norm"):
    wide, narrow = (HIDDEN, WIDTH), (WIDTH, HIDDEN)
    return {norm: (WIDTH,), "ffn_gate": wide, "ffn_up": wide, "ffn_down": narrow}


def _attention():
    square, half = (WIDTH, WIDTH), (WIDTH // 2, WIDTH)
    return {"attn_q": square, "attn_k": half, "attn_v": half, "attn_output": square}


def _layers(kind):
    """The architecture, its own metadata, and each layer's tensors."""
    heads = {"attention.head_count": 2, "attention.head_count_kv": 1}
    head_norms = {"attn_q_norm": (WIDTH // 2,), "attn_k_norm": (WIDTH // 2,)}
    if kind == "attention":
        return "llama", heads, [_attention() | _feed_forward()] * 3
    if kind == "sliding":
        norms = {"post_attention_norm": (WIDTH,), "post_ffw_norm": (WIDTH,)}
        layer = _attention() | _feed_forward() | head_norms | norms
        return "gemma3", heads | {"attention.sliding_window": SLIDING_WINDOW}, [layer] * 6
    if kind == "hybrid":
        convolution = {
            "shortconv.conv": (WIDTH, 3),
            "shortconv.in_proj": (3 * WIDTH, WIDTH),
            "shortconv.out_proj": (WIDTH, WIDTH),
        }
        metadata = heads | {"attention.head_count_kv": [0, 1, 0], "shortconv.l_cache": 3}
        mixers = (convolution, _attention() | head_norms, convolution)
        return "lfm2", metadata, [mixer | _feed_forward() for mixer in mixers]
    if kind == "experts":
        wide, narrow = (4, HIDDEN, WIDTH), (4, WIDTH, HIDDEN)
        experts = {"ffn_gate_exps": wide, "ffn_up_exps": wide, "ffn_down_exps": narrow}
        layer = _attention() | experts | {"ffn_norm": (WIDTH,), "ffn_gate_inp": (4, WIDTH)}
        return "llama", heads | {"expert_count": 4, "expert_used_count": 2}, [layer] * 3
    if kind == "predicting":
        return "qwen35", *_predicting(heads, _attention() | head_norms)
    inner = 2 * WIDTH
    sizes = {"conv_kernel": 4, "inner_size": inner, "state_size": 16, "time_step_rank": 2}
    layer = {
        "ssm_in": (2 * inner, WIDTH),
        "ssm_conv1d": (inner, 4),
        "ssm_conv1d.bias": (inner,),
        "ssm_x": (34, inner),
        "ssm_dt": (inner, 2),
        "ssm_dt.bias": (inner,),
        "ssm_a": (inner, 16),
        "ssm_d": (inner,),
        "ssm_out": (WIDTH, inner),
    }
    metadata = {"attention.head_count": 0} | {f"ssm.{key}": size for key, size in sizes.items()}
    return "mamba", metadata, [layer] * 2


def _predicting(heads, attention):
    """A recurrent layer, an attention layer, and a prediction head."""
    feed_forward, half = _feed_forward("post_attention_norm"), WIDTH // 2
    attention = attention | feed_forward | {"attn_q": (2 * WIDTH, WIDTH)}
    delta_net = feed_forward | {
        "attn_qkv": (3 * WIDTH, WIDTH),
        "attn_gate": (WIDTH, WIDTH),
        "ssm_conv1d": (3 * WIDTH, 4),
        "ssm_dt.bias": (2,),
        "ssm_a": (2,),
        "ssm_beta": (2, WIDTH),
        "ssm_alpha": (2, WIDTH),
        "ssm_norm": (half,),
        "ssm_out": (WIDTH, WIDTH),
    }
    head = {"nextn.eh_proj": (WIDTH, 2 * WIDTH), "nextn.enorm": (WIDTH,), "nextn.hnorm": (WIDTH,)}
    sizes = {"conv_kernel": 4, "inner_size": WIDTH, "state_size": half, "time_step_rank": 2}
    metadata = heads | {f"ssm.{key}": size for key, size in sizes.items()}
    metadata |= {"ssm.group_count": 2, "full_attention_interval": 2, "nextn_predict_layers": 1}
    metadata["rope.dimension_sections"] = [6, 5, 5, 0]
    return metadata, [delta_net, attention, attention | head]


def write_file(path, architecture, metadata, tensors, shard_tensors=0):
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=shard_tensors)
    for key, value in metadata.items():
        if type(value) is int:
            writer.add_uint32(key, value)
        elif value and key.endswith("invocation_tokens"):
            writer.add_key_value(key, value, gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT32)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write(
    path,
    kind="attention",
    *,
    metadata=(),
    architecture=None,
    seed=0,
    layers=None,
    shard_tensors=0,
):
    """`metadata` adds to or replaces the model's own; None leaves a key out."""
    name, own, every_layer = _layers(kind)
    layers = every_layer[:layers]
    name = architecture or name
    own |= {
        "context_length": 4096,
        "block_count": len(layers),
        "embedding_length": WIDTH,
        "feed_forward_length": HIDDEN,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    keys = {f"{name}.{key}": value for key, value in own.items()} | {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": [text for text, _ in TOKENS],
        "tokenizer.ggml.token_type": [int(kind) for _, kind in TOKENS],
        "tokenizer.ggml.scores": [-float(rank) for rank in range(len(TOKENS))],
        "tokenizer.ggml.add_space_prefix": False,
        "tokenizer.chat_template": CHATML,
    }
    last_norm = "token_embd_norm" if kind == "hybrid" else "output_norm"
    shapes = {"token_embd": (len(TOKENS), WIDTH), last_norm: (WIDTH,)}
    for number, layer in enumerate(layers):
        shapes |= {
            f"blk.{number}.{part}": s for part, s in (layer | {"attn_norm": (WIDTH,)}).items()
        }

    random = np.random.default_rng(seed)
    tensors = {}
    for part, shape in shapes.items():
        values = random.normal(0, shape[-1] ** -0.5, shape)
        if part.endswith("norm"):
            values += 1
        elif part.endswith("ssm_a"):
            values = -abs(values) / 8  # A slow decay, so that old text still shows in the logits.
        bare = part.endswith(("bias", "ssm_a", "ssm_d"))
        tensors[part if bare else f"{part}.weight"] = values.astype(np.float32)
    return write_file(path, name, keys | dict(metadata), tensors, shard_tensors)
