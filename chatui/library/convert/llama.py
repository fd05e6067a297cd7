"""Converts a Llama-architecture checkpoint to a Q8_0 GGUF."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf.utility import LocalTensor

from chatui.errors import ChatuiError
from chatui.library.convert.output import PlannedTensor, write_gguf
from chatui.library.convert.sources import (
    Floats,
    Unsupported,
    interleave_rotary,
    list_tensors,
    read_floats,
    read_object,
)
from chatui.library.convert.vocabulary import write_vocabulary
from chatui.library.progress import Report

_Q8_BLOCK = 32
_LAYER_WEIGHTS = (
    "attn_norm", "attn_q", "attn_k", "attn_v", "attn_output",
    "ffn_norm", "ffn_gate", "ffn_up", "ffn_down",
)  # fmt: skip


class LlamaCheckpoint:
    """Everything but the weights is checked on construction."""

    def __init__(self, folder: Path, name: str) -> None:
        self._name = name
        self._config = read_object(folder / "config.json")
        self._writer = gguf.GGUFWriter(None, "llama")
        with self._refusing():
            self._check_architecture()
            self._heads = self._config["num_attention_heads"]
            self._kv_heads = self._config.get("num_key_value_heads") or self._heads
            self._head_size = (
                self._config.get("head_dim") or self._config["hidden_size"] // self._heads
            )
            self._write_shape()
            self._rope_factors = self._write_rope()
            write_vocabulary(self._writer, folder, self._config)

    def convert(self, weights: Sequence[Path], target: Path, report: Report) -> None:
        tensors = {name: t for file in weights for name, t in list_tensors(file).items()}
        with self._refusing():
            write_gguf(self._writer, self._plan(tensors), target, report)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except Unsupported as error:
            reason = str(error)
        except KeyError as error:
            reason = f"its configuration lacks {error}"
        except (
            LookupError, TypeError, ValueError, AttributeError, ArithmeticError, struct.error,
        ) as error:  # fmt: skip
            reason = f"its files don't agree with each other ({error})"
        else:
            return
        raise ChatuiError(
            f"Can't convert {self._name}: {reason}.",
            f'Use a GGUF of it (search huggingface.co for "{self._name.rpartition("/")[2]} GGUF"), '
            "or convert it with llama.cpp's convert_hf_to_gguf.py.",
        )

    def _check_architecture(self) -> None:
        config = self._config
        architecture = (config.get("architectures") or [config.get("model_type")])[0]
        if architecture != "LlamaForCausalLM":
            raise Unsupported(f"it is a {architecture}, and chatui converts only LlamaForCausalLM")
        if config.get("quantization_config") or config.get("quantization"):
            raise Unsupported("its weights are quantised already")
        if config.get("hidden_act", "silu") != "silu":
            raise Unsupported(f"its activation is {config['hidden_act']}, not silu")
        if config.get("rope_interleaved") or config.get("partial_rotary_factor", 1) != 1:
            raise Unsupported("its rotary embedding is not Llama's")

    def _write_shape(self) -> None:
        config = self._config
        writer = self._writer
        writer.add_type("model")
        writer.add_name(self._name.rpartition("/")[2])
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        writer.add_vocab_size(config["vocab_size"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(self._heads)
        writer.add_head_count_kv(self._kv_heads)
        writer.add_key_length(self._head_size)
        writer.add_value_length(self._head_size)
        writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))

    def _write_rope(self) -> Floats | None:
        """Returns the per-frequency factors, for the scaling that needs them."""
        config = self._config
        writer = self._writer
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        base = float(rope.get("rope_theta") or config.get("rope_theta") or 10_000)
        writer.add_rope_dimension_count(self._head_size)
        writer.add_rope_freq_base(base)
        match rope.get("rope_type") or rope.get("type") or "default":
            case "default":
                return None
            case "linear":
                writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
                writer.add_rope_scaling_factor(rope["factor"])
                return None
            case "llama3":
                return llama3_rope_factors(base, self._head_size, rope)
            case other:
                raise Unsupported(f"it uses {other} RoPE scaling")

    def _plan(self, tensors: dict[str, LocalTensor]) -> list[PlannedTensor]:
        layers = self._config["num_hidden_layers"]
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
        tied = self._config.get("tie_word_embeddings", False)
        planned = []
        if (factors := self._rope_factors) is not None:
            planned.append(
                PlannedTensor("rope_freqs.weight", factors.shape, Type.F32, factors.copy)
            )
        for source, tensor in tensors.items():
            if source.endswith("rotary_emb.inv_freq") or (tied and source == "lm_head.weight"):
                continue
            name = names.get_name(source, try_suffixes=(".weight", ".bias"))
            if name is None:
                raise Unsupported(f"it has a tensor that Llama doesn't, {source}")
            read = partial(self._read, name, tensor)
            planned.append(PlannedTensor(name, tensor.shape, _type_for(tensor.shape), read))

        needed = ["token_embd", "output_norm", *([] if tied else ["output"])]
        needed += [f"blk.{n}.{part}" for n in range(layers) for part in _LAYER_WEIGHTS]
        if missing := {f"{name}.weight" for name in needed} - {t.name for t in planned}:
            raise Unsupported(f"its weights lack {min(missing)}")
        return planned

    def _read(self, name: str, tensor: LocalTensor) -> Floats:
        values = read_floats(tensor)
        heads = {"attn_q": self._heads, "attn_k": self._kv_heads}.get(name.split(".")[-2])
        return interleave_rotary(values, heads) if heads else values


def _type_for(shape: tuple[int, ...]) -> Type:
    if len(shape) == 1:
        return Type.F32
    return Type.F16 if shape[-1] % _Q8_BLOCK else Type.Q8_0


def llama3_rope_factors(base: float, head_size: int, rope: dict[str, Any]) -> Floats:
    """What each frequency is divided by: slow ones by `factor`, fast ones not at all."""
    frequencies = base ** (-np.arange(0, head_size, 2) / head_size)
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
    low = rope["low_freq_factor"]
    high = rope["high_freq_factor"]
    unscaled = np.clip((turns - low) / (high - low), 0, 1)
    return np.asarray(1 / ((1 - unscaled) / rope["factor"] + unscaled), np.float32)
