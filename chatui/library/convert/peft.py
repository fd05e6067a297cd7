"""Reads a LoRA adapter that PEFT saved."""

import json
import math
import re
from pathlib import Path
from typing import Any

from gguf.utility import LocalTensor

from chatui.errors import ChatuiError
from chatui.library.convert import PEFT_PICKLE, lora
from chatui.library.convert.alpha_pattern import AlphaPattern
from chatui.library.convert.lora import BadConfig, Half, Pair, SourceLora
from chatui.library.convert.sources import Unsupported, list_tensors

_NAMING = re.compile(
    r"(?:base_model\.model\.)?(.+)\.lora_(?:embedding_)?([AB])(?:\.default)?(?:\.weight)?"
)
_UNSUPPORTED = {
    "use_dora": "DoRA",
    "modules_to_save": "whole saved modules",
    "lora_bias": "trained biases",
    "layer_replication": "replicated layers",
    "trainable_token_indices": "trained token embeddings",
}
_HARMLESS = ("use_rslora", "eva_config", "megatron_config")
_KEEP_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")
# In the order in which PEFT wraps a module for them.
_EXPERT_PARAMETERS = ("gate_up_proj", "down_proj")
_WRAPPED = ".base_layer"


def read_peft(config: dict[str, Any], weights: Path, experts: int) -> SourceLora:
    """`experts` is the model's number of them, which a PEFT adapter doesn't record."""
    _check_config(config)
    alphas = AlphaPattern(config.get("alpha_pattern") or {}, config["lora_alpha"])
    if not weights.exists() and weights.with_name(PEFT_PICKLE).exists():
        raise pickled(str(weights.parent))
    tensors = list_tensors(weights)
    pairs = []
    for module, a, b in lora.halves_by_module(tensors, _NAMING):
        if len(a.shape) != 2 or len(b.shape) != 2 or a.shape[0] != b.shape[1]:
            raise lora.mismatched(module)
        target = _target(config, module)
        if target.endswith(tuple(f".experts.{name}" for name in _EXPERT_PARAMETERS)):
            half_a, half_b = _by_expert(config, a, b, experts)
        else:
            half_a = Half(a, (1, *a.shape))
            half_b = Half(b, (1, *b.shape))
        rank = half_a.shape[1]
        scale = alphas.alpha(target) / (math.sqrt(rank) if config.get("use_rslora") else rank)
        pairs.append(Pair(target.removesuffix(".weight"), half_a, half_b, scale))
    return SourceLora(
        pairs,
        lora.model_name(config.get("base_model_name_or_path")),
        lora.remark_on(tensors),
        tuple(config.get("alora_invocation_tokens") or ()),
    )


def pickled(source: str) -> ChatuiError:
    return ChatuiError(
        f"{source} has its weights only as {PEFT_PICKLE}, a pickle that could run any code.",
        "Save it with save_pretrained(safe_serialization=True).",
    )


def _check_config(config: dict[str, Any]) -> None:
    if (kind := config.get("peft_type", "LORA")) != "LORA":
        raise Unsupported(f'its peft_type is {json.dumps(kind)}, not "LORA"')
    if not isinstance(config.get("use_rslora") or False, bool):
        raise BadConfig("use_rslora must be true or false")
    for key, value in config.items():
        # PEFT switches its variants on with `use_x` or `x_config`, and keeps adding more.
        variant = key.startswith("use_") or key.endswith("_config")
        if value and key not in _HARMLESS and (variant or key in _UNSUPPORTED):
            raise Unsupported(f"it uses {_UNSUPPORTED.get(key, 'a LoRA variant')} ({key})")
    if config.get("bias", "none") != "none":
        raise Unsupported("it uses trained biases (bias)")
    if (start := config.get("init_lora_weights", True)) not in _KEEP_THE_BASE:
        raise Unsupported(f"its {start} initialisation changed the base model's weights")
    tokens = config.get("alora_invocation_tokens") or []
    if not (isinstance(tokens, list) and all(type(t) is int and 0 <= t < 2**30 for t in tokens)):
        raise BadConfig("alora_invocation_tokens must be a list of token ids")
    if config.get("invocation_string") and not tokens:
        raise Unsupported("its invocation is given only as text (invocation_string)")
    if not lora.is_positive(config.get("lora_alpha")):
        raise BadConfig("lora_alpha must be a positive number")
    parameters = config.get("target_parameters") or []
    if not (isinstance(parameters, list) and all(isinstance(name, str) for name in parameters)):
        raise BadConfig("target_parameters must be a list of names")


def _target(config: dict[str, Any], module: str) -> str:
    """The module that a pair adapts, or the parameter if target_parameters names one.

    PEFT wraps a module once for each parameter, and a tensor's name tells only the wrapper's depth.
    """
    endings = tuple(f".{name}" for name in config.get("target_parameters") or ())
    owner = module.replace(_WRAPPED, "")
    names = _EXPERT_PARAMETERS if owner.endswith(".experts") else ("weight",)
    parameters = [f"{owner}.{name}" for name in names]
    outermost_first = [name for name in reversed(parameters) if f".{name}".endswith(endings)]
    depth = module.count(_WRAPPED)
    return outermost_first[depth] if depth < len(outermost_first) else module


def _by_expert(
    config: dict[str, Any], a: LocalTensor, b: LocalTensor, experts: int
) -> tuple[Half, Half]:
    """A has each expert's rows together, while in B the experts' columns take turns."""
    # Unsloth has grouped B's columns by expert too, at first without saying so.
    text = json.dumps(config)
    packings = set(re.findall(r'"lora_B_layout": "(\w+)"', text))
    if packings != {"rank_major"} and (packings or '"unsloth_fixed"' in text):
        raise Unsupported('Unsloth packed its experts, and its lora_B_layout is not "rank_major"')
    if not experts or a.shape[0] % experts:
        raise Unsupported(f"its experts don't match this model, which has {experts}")
    rank = a.shape[0] // experts
    shape_a = (experts, rank, a.shape[1])
    shape_b = (b.shape[0], rank, experts)
    version = tuple(map(int, re.findall(r"\d{1,9}", str(config.get("peft_version")))))
    if version < (0, 19, 1):  # These take an expert's outputs for its inputs.
        return Half(b, shape_b, (2, 1, 0)), Half(a, shape_a, (0, 2, 1))
    return Half(a, shape_a), Half(b, shape_b, (2, 0, 1))
