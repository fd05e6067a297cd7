"""A LoRA adapter in one form, whichever program saved it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeGuard

from gguf.utility import LocalTensor

from chatui.library.convert.sources import Floats, Unsupported, read_floats

# Leaving these out changes no reply: layers that never see text, and a copy of the base's weights.
_UNUSED = re.compile(
    r"(^|\.)(vision_tower|audio_tower|vision_model|visual|multi_modal_projector|embed_vision"
    r"|embed_audio)\.|\.(lm_head|embed_tokens)\.base_layer\.weight$"
)
_UNREACHABLE = "per_layer_model_projection"


class BadConfig(Exception):
    """Says which rule an adapter's configuration breaks."""


@dataclass(frozen=True)
class Half:
    """A or B, as a stack with one matrix for each expert. A plain module has a stack of one."""

    tensor: LocalTensor
    stored_shape: tuple[int, ...]
    axes: tuple[int, int, int] = (0, 1, 2)
    """Which of the stored axes are the experts, the rows and the columns."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.stored_shape[axis] for axis in self.axes)

    def read(self) -> Floats:
        return read_floats(self.tensor).reshape(self.stored_shape).transpose(self.axes)


@dataclass(frozen=True)
class Pair:
    """It adds scale × B × A to a module's weights."""

    module: str
    a: Half
    b: Half
    scale: float

    @property
    def rank(self) -> int:
        return self.a.shape[1]


@dataclass(frozen=True)
class SourceLora:
    pairs: list[Pair]
    base: str
    remark: str
    invocation: tuple[int, ...] = ()


def halves_by_module(
    tensors: Mapping[str, LocalTensor], naming: re.Pattern[str]
) -> Iterator[tuple[str, LocalTensor, LocalTensor]]:
    """Each module with its A and B. `naming` captures a tensor's module and its letter."""
    modules: dict[str, dict[str, LocalTensor]] = {}
    for name, tensor in tensors.items():
        if _UNUSED.search(name) or _UNREACHABLE in name:
            continue
        match = naming.fullmatch(name)
        if not match or len(tensor.shape) not in (2, 3) or min(tensor.shape) < 1:
            raise Unsupported(f"chatui has no place for {name}")
        modules.setdefault(match[1], {})[match[2].upper()] = tensor
    if not modules:
        raise Unsupported("it has no LoRA weights for the language model")
    for module, halves in modules.items():
        if len(halves) < 2:
            raise mismatched(module)
        yield module, halves["A"], halves["B"]


def mismatched(module: str) -> Unsupported:
    return Unsupported(f"the two halves for {module} don't match")


def remark_on(tensors: Mapping[str, LocalTensor]) -> str:
    if any(_UNREACHABLE in name for name in tensors):
        return f"Its weights for {_UNREACHABLE} are left out: llama.cpp can't adapt that."
    return ""


def model_name(name_or_path: object) -> str:
    return str(name_or_path or "").rstrip("/").rpartition("/")[2]


def is_positive(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and 0 < value < 1e9
