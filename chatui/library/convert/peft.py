"""Converts a PEFT LoRA adapter to a GGUF for one base model."""

import json
import math
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor

from chatui.errors import ChatuiError
from chatui.library.convert import INVOCATION_KEY, MLX_WEIGHTS, PEFT_FILES, lora_layout
from chatui.library.convert.output import PlannedTensor, write_gguf
from chatui.library.convert.sources import (
    Floats,
    list_tensors,
    read_floats,
    read_object,
)
from chatui.library.gguf.header import Header
from chatui.library.progress import Report

_CONFIG, _WEIGHTS = PEFT_FILES

_HALF = re.compile(
    r"(?:.*\.)?(?:layers\.(\d+)\.([\w.]+)|lm_head)\.lora_([AB])(?:\.default)?\.weight"
)
# Leaving these out changes no reply: layers that never see text, and a copy of the base's weights.
_UNUSED = re.compile(
    r"\.(vision_tower|audio_tower|vision_model|visual|multi_modal_projector|embed_vision"
    r"|embed_audio)\.|\.lm_head\.base_layer\.weight$"
)
_UNREACHABLE = "per_layer_model_projection"
_UNSUPPORTED = {
    "use_dora": "DoRA",
    "modules_to_save": "whole saved modules",
    "alpha_pattern": "a different alpha for some layers",
    "lora_bias": "trained biases",
    "layer_replication": "replicated layers",
    "trainable_token_indices": "trained token embeddings",
    "target_parameters": "LoRA on bare parameters",
}
_HARMLESS = ("use_rslora", "eva_config", "megatron_config")
_KEEP_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")


@dataclass(frozen=True)
class _Pair:
    a: LocalTensor
    b: LocalTensor
    rows: range
    """Those of `b` that it uses."""

    @property
    def rank(self) -> int:
        return self.a.shape[0]


class PeftAdapter:
    """Whatever can't be converted faithfully is refused on construction. No weights are read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        if (folder / MLX_WEIGHTS).exists() and not (folder / _WEIGHTS).exists():
            raise made_by_mlx(str(folder))
        self._config = read_object(folder / _CONFIG)
        self._check_config()
        if not (folder / _WEIGHTS).exists() and (folder / "adapter_model.bin").exists():
            raise pickled(str(folder))
        self._pairs = self._pair_up(tensors := list_tensors(folder / _WEIGHTS))
        self.remark = ""
        if any(_UNREACHABLE in name for name in tensors):
            self.remark = (
                f"Its weights for {_UNREACHABLE} are left out: llama.cpp can't adapt that."
            )

    @property
    def base(self) -> str:
        return str(self._config.get("base_model_name_or_path") or "").rstrip("/").rpartition("/")[2]

    @property
    def invocation(self) -> tuple[int, ...]:
        return tuple(self._config.get("alora_invocation_tokens") or ())

    def shapes(self, model: Header) -> dict[str, tuple[int, ...]]:
        """Its tensors' names and shapes, as a GGUF would list them."""
        return {each.name: each.shape[::-1] for each in self._planned(model)}

    def check_layout(self, model: Header) -> None:
        if model.architecture not in lora_layout.INTERLEAVED:
            raise self._refusal(f"chatui doesn't know the layout of {model.architecture} models")

    def convert(self, model: Header, target: Path, report: Report) -> None:
        writer = gguf.GGUFWriter(None, model.architecture)
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
        top_rank = max(pair.rank for pair in self._pairs.values())
        writer.add_float32("adapter.lora.alpha", self._scale(top_rank) * top_rank)
        if self.invocation:
            kinds = (gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT32)
            writer.add_key_value(INVOCATION_KEY, list(self.invocation), *kinds)
        write_gguf(writer, self._planned(model), target, report)

    def _scale(self, rank: int) -> float:
        stabilised = self._config.get("use_rslora")
        return float(self._config["lora_alpha"] / (math.sqrt(rank) if stabilised else rank))

    def _planned(self, model: Header) -> list[PlannedTensor]:
        """Pairs that adapt one stacked tensor become one pair, with the sum of their ranks."""
        targets: dict[tuple[str, int], dict[str, int]] = {}
        for name, pair in self._pairs.items():
            target, first_row, rows = lora_layout.place(model, name, len(pair.rows))
            targets.setdefault((target, rows), {})[name] = first_row
        half = gguf.GGMLQuantizationType.F16
        planned = []
        for (target, rows), sources in targets.items():
            rank = sum(self._pairs[name].rank for name in sources)
            inputs = self._pairs[next(iter(sources))].a.shape[1]
            read_b = partial(self._read_b, model, sources, rows, rank)
            planned += [
                PlannedTensor(
                    f"{target}.lora_a", (rank, inputs), half, partial(self._read_a, model, sources)
                ),
                PlannedTensor(f"{target}.lora_b", (rows, rank), half, read_b),
            ]
        return planned

    def _read_a(self, model: Header, sources: dict[str, int]) -> Floats:
        halves = (lora_layout.ordered_a(model, n, read_floats(self._pairs[n].a)) for n in sources)
        return np.ascontiguousarray(np.concatenate(list(halves)))

    def _read_b(self, model: Header, sources: dict[str, int], rows: int, rank: int) -> Floats:
        """llama.cpp scales each pair by one alpha over its rank, so other scales go in here."""
        top_rank = max(pair.rank for pair in self._pairs.values())
        columns = []
        for name, first in sources.items():
            pair = self._pairs[name]
            b = lora_layout.ordered_b(model, name, read_floats(pair.b)[pair.rows])
            b *= self._scale(pair.rank) * rank / (self._scale(top_rank) * top_rank)
            columns.append(np.pad(b, ((first, rows - first - len(b)), (0, 0))))
        return np.hstack(columns)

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
        tokens = config.get("alora_invocation_tokens") or []
        if not (
            isinstance(tokens, list) and all(type(t) is int and 0 <= t < 2**30 for t in tokens)
        ):
            raise self._mistake("alora_invocation_tokens must be a list of token ids")
        if config.get("invocation_string") and not tokens:
            raise self._refusal("its invocation is given only as text (invocation_string)")
        alpha = config.get("lora_alpha")
        if not isinstance(alpha, int | float) or not 0 < alpha < 1e9:
            raise self._mistake("lora_alpha must be a positive number")

    def _pair_up(self, tensors: dict[str, LocalTensor]) -> dict[str, _Pair]:
        halves: dict[str, dict[str, LocalTensor]] = {}
        for source, tensor in tensors.items():
            if _UNUSED.search(source) or _UNREACHABLE in source:
                continue
            match = _HALF.fullmatch(source)
            if (
                not match
                or (match[2] and match[2] not in lora_layout.PARTS)
                or len(tensor.shape) != 2
            ):
                raise self._refusal(f"chatui has no place for {source}")
            name = f"blk.{match[1]}.{lora_layout.PARTS[match[2]]}" if match[2] else "output"
            halves.setdefault(f"{name}.weight", {})[match[3]] = tensor
        for name, pair in halves.items():
            if len(pair) < 2 or not 0 < pair["A"].shape[0] == pair["B"].shape[1]:
                raise self._refusal(f"the two halves for {name} don't match")
        if not halves:
            raise self._refusal("it has no LoRA weights for the language model")
        pairs = {}
        for name, pair in halves.items():
            # Granite has the gate's rows and then the up projection's in one matrix.
            parts = ("ffn_gate", "ffn_up") if "ffn_gate_up" in name else ("",)
            size = pair["B"].shape[0] // len(parts)
            for at, part in enumerate(parts):
                rows = range(at * size, (at + 1) * size)
                pairs[name.replace("ffn_gate_up", part)] = _Pair(pair["A"], pair["B"], rows)
        return pairs


def made_by_mlx(source: str) -> ChatuiError:
    return ChatuiError(
        f"{source} is an adapter in MLX's format, which chatui can't read.",
        "Merge it into its model with mlx_lm.fuse --dequantize, and give that folder as MODEL.",
    )


def pickled(source: str) -> ChatuiError:
    return ChatuiError(
        f"{source} has its weights only as adapter_model.bin, a pickle that could run any code.",
        "Save it with save_pretrained(safe_serialization=True).",
    )
