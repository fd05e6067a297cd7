"""Reads a LoRA adapter that mlx-lm saved."""

import json
import re
from pathlib import Path
from typing import Any

from gguf.utility import LocalTensor

from chatui.library.convert import lora
from chatui.library.convert.lora import BadConfig, Half, Pair, SourceLora
from chatui.library.convert.sources import Unsupported, list_tensors

_NAMING = re.compile(r"(.+)\.lora_([ab])")


def read_mlx(config: dict[str, Any], weights: Path) -> SourceLora:
    # Older versions have use_dora in place of fine_tune_type.
    kind = "dora" if config.get("use_dora") else config.get("fine_tune_type", "lora")
    if kind != "lora":
        raise Unsupported(f'its fine_tune_type is {json.dumps(kind)}, not "lora"')
    parameters = config.get("lora_parameters")
    scale = parameters.get("scale") if isinstance(parameters, dict) else None
    if not lora.is_positive(scale):
        raise BadConfig("lora_parameters must have a positive scale")
    tensors = list_tensors(weights)
    pairs = []
    for module, a, b in lora.halves_by_module(tensors, _NAMING):
        if module.endswith("embed_tokens"):
            # MLX applies it to a tied output layer too, and a GGUF may hide that it was tied.
            raise Unsupported(f"it adapts the embedding, {module}")
        pairs.append(Pair(module, _half(a), _half(b), scale))
    return SourceLora(pairs, lora.model_name(config.get("model")), lora.remark_on(tensors))


def _half(tensor: LocalTensor) -> Half:
    """MLX stores a plain module's halves transposed, but not those of experts."""
    if len(tensor.shape) == 3:
        return Half(tensor, tensor.shape)
    return Half(tensor, (1, *tensor.shape), (0, 2, 1))
