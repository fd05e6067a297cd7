"""Writes adapters with random weights for the tiny models."""

import json

import numpy as np

from chatui.library.convert import INVOCATION_KEY
from chatui.library.gguf.header import read_header
from tests.support.weights.checkpoints import write_safetensors
from tests.support.weights.tiny_models import HIDDEN, WIDTH, write_file


def write_lora(path, seed=0, *, architecture="llama", width=WIDTH, rank=4, target="ffn_up"):
    random = np.random.default_rng(seed)
    tensors = {
        f"blk.0.{target}.weight.lora_a": random.normal(0, 0.2, (rank, width)).astype(np.float32),
        f"blk.0.{target}.weight.lora_b": random.normal(0, 0.2, (HIDDEN, rank)).astype(np.float32),
    }
    metadata = {
        "general.type": "adapter",
        "adapter.type": "lora",
        "adapter.lora.alpha": 8.0,
        "general.base_model.0.name": f"Tiny {width}",
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_file(path, architecture, metadata, tensors)


def write_faint_activated(path, model, invocation):
    """Of rank 8 on every matrix, as `chatui train` makes them. It hardly changes a reply."""
    header = read_header(model)
    random = np.random.default_rng(0)
    tensors = {}
    for name, tensor in header.tensors.items():
        if name.startswith("blk.") and len(tensor.shape) == 2 and "conv" not in name:
            inputs, outputs = tensor.shape
            for half, shape in (("a", (8, inputs)), ("b", (outputs, 8))):
                tensors[f"{name}.lora_{half}"] = random.normal(0, 0.01, shape).astype(np.float16)
    metadata = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 16.0}
    metadata[INVOCATION_KEY] = list(invocation)
    return write_file(path, header.architecture, metadata, tensors)


def write_vector(path, layers=(1, 2), *, width=WIDTH):
    """A layer's direction is the same in every file."""
    tensors = {
        f"direction.{n}": np.random.default_rng(n).normal(0, 0.5, width).astype(np.float32)
        for n in layers
    }
    return write_file(path, "controlvector", {"controlvector.model_hint": "llama"}, tensors)


def write_mlx(folder, pairs, name="adapters.safetensors", *, scale=2.0, **config):
    """`pairs` has each module's (A, B) in PEFT's orientation, stacked if they are experts'."""
    tensors = {
        f"{module}.lora_{half}": values.T if values.ndim == 2 else values
        for module, pair in pairs.items()
        for half, values in zip("ab", pair, strict=True)
    }
    folder.mkdir(parents=True, exist_ok=True)
    write_safetensors(folder / name, tensors)
    defaults = {
        "fine_tune_type": "lora",
        "lora_parameters": {"rank": 4, "dropout": 0.0, "scale": scale},
        "model": "mlx-community/Tiny-4bit",
    }
    (folder / "adapter_config.json").write_text(json.dumps(defaults | config))
    return folder


def write_peft(folder, shapes, ranks=(4,), *, extra=(), **config):
    """`shapes` has each module's (outputs, inputs). Returns each module's (A, B)."""
    random = np.random.default_rng(1)
    pairs = {}
    for index, (module, (outputs, inputs)) in enumerate(shapes.items()):
        rank = ranks[index % len(ranks)]
        pairs[module] = (
            random.normal(0, 0.1, (rank, inputs)),
            random.normal(0, 0.1, (outputs, rank)),
        )
    save_peft(folder, pairs, extra=extra, **{"r": ranks[0]} | config)
    return pairs


def save_peft(folder, pairs, *, extra=(), **config):
    tensors = {
        f"base_model.model.{module}.lora_{half}.weight": values
        for module, pair in pairs.items()
        for half, values in zip("AB", pair, strict=True)
    }
    folder.mkdir(parents=True, exist_ok=True)
    write_safetensors(folder / "adapter_model.safetensors", tensors | dict(extra))
    defaults = {
        "peft_type": "LORA",
        "lora_alpha": 8,
        "base_model_name_or_path": "me/Tiny",
    }
    (folder / "adapter_config.json").write_text(json.dumps(defaults | config))
    return folder
