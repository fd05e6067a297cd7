"""Converts safetensors checkpoints to GGUF, without PyTorch."""

import os
import re
from pathlib import Path

ADAPTER_CONFIG = "adapter_config.json"
PEFT_WEIGHTS = "adapter_model.safetensors"
PEFT_PICKLE = "adapter_model.bin"
PEFT_FILES = (ADAPTER_CONFIG, PEFT_WEIGHTS)
MLX_WEIGHTS = "adapters.safetensors"
MLX_CHECKPOINT = re.compile(r"\d+_adapters\.safetensors")
INVOCATION_KEY = "adapter.alora.invocation_tokens"


def adapter_sources(path: Path) -> tuple[Path, Path] | None:
    """The configuration and the weights of a PEFT or MLX adapter. None for a GGUF."""
    if MLX_CHECKPOINT.fullmatch(path.name):
        return path.with_name(ADAPTER_CONFIG), path
    if not os.path.isdir(path):
        return None
    is_mlx = os.path.exists(path / MLX_WEIGHTS) and not os.path.exists(path / PEFT_WEIGHTS)
    return path / ADAPTER_CONFIG, path / (MLX_WEIGHTS if is_mlx else PEFT_WEIGHTS)
