"""Converts a PEFT LoRA adapter to a GGUF for one base model."""

import json
import math
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gguf
from gguf.utility import LocalTensor

from chatui.errors import ChatuiError
from chatui.library.convert import PEFT_FILES
from chatui.library.convert.output import PlannedTensor, write_gguf
from chatui.library.convert.sources import (
    Floats,
    interleave_rotary,
    list_tensors,
    read_floats,
    read_object,
)
from chatui.library.gguf.header import Header
from chatui.library.progress import Report

_CONFIG, _WEIGHTS = PEFT_FILES

# Whether llama.cpp's layout of an architecture reorders the query and key rows.
_INTERLEAVED = {
    **dict.fromkeys(("llama", "mistral3", "smollm3"), True),
    **dict.fromkeys(("qwen2", "qwen2moe", "qwen3", "qwen3moe", "qwen35", "qwen35moe"), False),
    **dict.fromkeys(("gemma", "gemma2", "gemma3", "gemma4"), False),
}
_PROJECTIONS = {
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_HALF = re.compile(
    r"(?:.*\.)?(?:layers\.(\d+)\.(\w+\.\w+)|lm_head)\.lora_([AB])(?:\.default)?\.weight"
)
# These layers never see text, so leaving them out changes no reply.
_VISION = re.compile(r"\.(vision_tower|audio_tower|vision_model|visual|multi_modal_projector)\.")
_UNSUPPORTED = {
    "use_dora": "DoRA",
    "modules_to_save": "whole saved modules",
    "alpha_pattern": "a different alpha for some layers",
    "lora_bias": "trained biases",
    "layer_replication": "replicated layers",
    "trainable_token_indices": "trained token embeddings",
    "target_parameters": "LoRA on bare parameters",
    "alora_invocation_tokens": "activated LoRA",
}
_HARMLESS = ("use_rslora", "eva_config", "megatron_config")
_KEEP_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")


@dataclass(frozen=True)
class _Pair:
    a: LocalTensor
    b: LocalTensor

    @property
    def rank(self) -> int:
        return self.a.shape[0]


class PeftAdapter:
    """Whatever can't be converted faithfully is refused on construction. No weights are read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._config = read_object(folder / _CONFIG)
        self._check_config()
        if not (folder / _WEIGHTS).exists() and (folder / "adapter_model.bin").exists():
            raise pickled(str(folder))
        self._pairs = self._pair_up(list_tensors(folder / _WEIGHTS))

    @property
    def base(self) -> str:
        return str(self._config.get("base_model_name_or_path") or "").rstrip("/").rpartition("/")[2]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Its tensors' names and shapes, as a GGUF would list them."""
        return {
            f"{name}.lora_{half}": tensor.shape[::-1]
            for name, pair in self._pairs.items()
            for half, tensor in (("a", pair.a), ("b", pair.b))
        }

    def check_layout(self, model: Header) -> None:
        if model.architecture not in _INTERLEAVED:
            raise self._refusal(f"chatui doesn't know the layout of {model.architecture} models")

    def convert(self, model: Header, target: Path, report: Report) -> None:
        architecture = model.architecture
        heads = model.metadata.get(f"{architecture}.attention.head_count")
        kv_heads = model.metadata.get(f"{architecture}.attention.head_count_kv", heads)
        reordered = {"attn_q": heads, "attn_k": kv_heads} if _INTERLEAVED[architecture] else {}

        # llama.cpp scales each pair by alpha / rank, and rsLoRA by alpha / √rank.
        stabilised = bool(self._config.get("use_rslora"))
        top_rank = max(pair.rank for pair in self._pairs.values())
        writer = gguf.GGUFWriter(None, architecture)
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
        alpha = self._config["lora_alpha"] * (math.sqrt(top_rank) if stabilised else 1)
        writer.add_float32("adapter.lora.alpha", alpha)

        half = gguf.GGMLQuantizationType.F16
        tensors = []
        for name, pair in self._pairs.items():
            factor = math.sqrt(pair.rank / top_rank) if stabilised else 1.0
            read_b = partial(_read_b, pair.b, reordered.get(name.split(".")[-2]), factor)
            tensors += [
                PlannedTensor(f"{name}.lora_a", pair.a.shape, half, partial(read_floats, pair.a)),
                PlannedTensor(f"{name}.lora_b", pair.b.shape, half, read_b),
            ]
        write_gguf(writer, tensors, target, report)

    def _refusal(self, reason: str) -> ChatuiError:
        return ChatuiError(
            f"{self._folder} can't be converted: {reason}.",
            "Merge it into its base model with PEFT, and run the result as a model.",
        )

    def _mistake(self, rule: str) -> ChatuiError:
        return ChatuiError(f"In {self._folder / _CONFIG}, {rule}.")

    def _check_config(self) -> None:
        config: dict[str, Any] = self._config
        if (kind := config.get("peft_type", "LORA")) != "LORA":
            raise self._refusal(f'its peft_type is {json.dumps(kind)}, not "LORA"')
        if not isinstance(config.get("use_rslora") or False, bool):
            raise self._mistake("use_rslora must be true or false")
        for key, value in config.items():
            # PEFT switches its variants on with `use_x` or `x_config`, and keeps adding more.
            variant = key.startswith("use_") or key.endswith("_config")
            if value and key not in _HARMLESS and (variant or key in _UNSUPPORTED):
                raise self._refusal(f"it uses {_UNSUPPORTED.get(key, 'a LoRA variant')} ({key})")
        if config.get("bias", "none") != "none":
            raise self._refusal("it uses trained biases (bias)")
        if (start := config.get("init_lora_weights", True)) not in _KEEP_THE_BASE:
            raise self._refusal(f"its {start} initialisation changed the base model's weights")
        alpha = config.get("lora_alpha")
        if not isinstance(alpha, int | float) or not 0 < alpha < 1e9:
            raise self._mistake("lora_alpha must be a positive number")

    def _pair_up(self, tensors: dict[str, LocalTensor]) -> dict[str, _Pair]:
        halves: dict[str, dict[str, LocalTensor]] = {}
        for source, tensor in tensors.items():
            if _VISION.search(source):
                continue
            match = _HALF.fullmatch(source)
            if not match or (match[2] and match[2] not in _PROJECTIONS) or len(tensor.shape) != 2:
                raise self._refusal(f"chatui has no place for {source}")
            name = f"blk.{match[1]}.{_PROJECTIONS[match[2]]}" if match[2] else "output"
            halves.setdefault(f"{name}.weight", {})[match[3]] = tensor
        for name, pair in halves.items():
            if len(pair) < 2 or not 0 < pair["A"].shape[0] == pair["B"].shape[1]:
                raise self._refusal(f"the two halves for {name} don't match")
        if not halves:
            raise self._refusal("it has no LoRA weights for the language model")
        return {name: _Pair(pair["A"], pair["B"]) for name, pair in halves.items()}


def pickled(source: str) -> ChatuiError:
    return ChatuiError(
        f"{source} has its weights only as adapter_model.bin, a pickle that could run any code.",
        "Save it with save_pretrained(safe_serialization=True).",
    )


def _read_b(tensor: LocalTensor, heads: int | None, factor: float) -> Floats:
    values = read_floats(tensor)
    values *= factor
    return interleave_rotary(values, heads) if heads else values
