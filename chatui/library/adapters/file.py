"""What an adapter on disk is, and whether it fits a model."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from chatui.errors import ChatuiError
from chatui.library.convert import INVOCATION_KEY, adapter_sources
from chatui.library.gguf.header import MOST_LAYERS, Header, read_header
from chatui.protocol.dialogue import AdapterKind

_VAGUE = re.compile(r"(checkpoint|step|epoch)[-_]?\d+|adapter(_model)?|(\d+_)?adapters|final|lora")


class NotAnAdapter(ChatuiError):
    """The file is sound, but is something else."""


@dataclass(frozen=True)
class AdapterFile:
    path: Path
    name: str
    kind: AdapterKind = "lora"
    size: int = 0
    rank: int | None = None
    base: str = ""
    problem: ChatuiError | None = None
    """Why it can't be used with this model."""
    remark: str = ""
    invocation: tuple[int, ...] = ()
    """The tokens from which an activated LoRA applies."""

    def swaps_instantly(self, opening: tuple[int, ...]) -> bool:
        """Whether it begins within a reply's `opening`, so that the history is the base model's."""
        size = len(self.invocation)
        return any(opening[at : at + size] == self.invocation != () for at in range(len(opening)))


def adapter_name(path: Path) -> str:
    """Its file's name, with its folder's where that alone says too little."""
    if (
        path.parent.name == "snapshots"
    ):  # Hugging Face's cache: models--owner--name/snapshots/commit
        return path.parent.parent.name.rpartition("--")[2]
    if path.parent.name == "blobs" and path.name.startswith("sha256-"):
        return f"ollama-{path.name.removeprefix('sha256-')[:6]}"
    name = path.name.removesuffix(".gguf").removesuffix(".safetensors")
    return f"{path.parent.name}/{name}" if _VAGUE.fullmatch(name) else name


def inspect_adapter(path: Path, model: Header) -> AdapterFile:
    """Raises if it can't be read at all. Not fitting the model is a `problem` of the result."""
    if sources := adapter_sources(path):
        return _inspect_safetensors(path, *sources, model)
    return _inspect_gguf(path, model)


def _inspect_gguf(path: Path, model: Header) -> AdapterFile:
    header = read_header(path)
    name = adapter_name(path)
    size = path.stat().st_size
    shapes = {tensor: place.shape for tensor, place in header.tensors.items()}
    if shapes and all(tensor.startswith("direction.") for tensor in shapes):
        made_for = header.text("controlvector.model_hint")
        reason = _other_architecture(made_for, model) or _directions_misfit(shapes, model)
        return AdapterFile(
            path,
            name,
            "control",
            size,
            None,
            made_for and f"any {made_for}",
            _misfit(name, "", reason),
        )
    if header.text("general.type") != "adapter":
        raise NotAnAdapter(
            f"{path} is a model, not an adapter.", "To chat with it, give it as MODEL."
        )

    base = header.text("general.base_model.0.name")
    reason = _other_architecture(header.architecture, model) or _lora_misfit(shapes, model)
    problem = _misfit(name, base, reason)
    invocation = header.metadata.get(INVOCATION_KEY, ())
    if not (isinstance(invocation, tuple) and all(type(token) is int for token in invocation)):
        raise ChatuiError(f"{path} is damaged: its invocation is not a short list of tokens.")
    return AdapterFile(path, name, "lora", size, _rank(shapes), base, problem, "", invocation)


def _inspect_safetensors(path: Path, config: Path, weights: Path, model: Header) -> AdapterFile:
    if not config.exists():
        raise NotAnAdapter(
            f"{config.parent} is not a PEFT adapter: it has no {config.name}.",
            "Give an adapter's own folder or GGUF file.",
        )
    from chatui.library.convert.adapter import AdapterConversion

    conversion = AdapterConversion(config, weights, model)
    lora = conversion.lora
    name = adapter_name(path)
    shapes = conversion.shapes
    problem = _misfit(name, lora.base, _lora_misfit(shapes, model))
    about = (lora.base, problem, lora.remark, lora.invocation)
    return AdapterFile(path, name, "lora", weights.stat().st_size, _rank(shapes), *about)


def _misfit(name: str, base: str, reason: str) -> ChatuiError | None:
    if not reason:
        return None
    hint = f"It was made for {base}." if base else "Use it with the model that it was made for."
    return ChatuiError(f"{name} doesn't fit this model: {reason}.", hint)


def _rank(shapes: Mapping[str, tuple[int, ...]]) -> int | None:
    return max((s[0] for name, s in shapes.items() if s and name.endswith(".lora_b")), default=None)


def _other_architecture(made_for: str, model: Header) -> str:
    if made_for in ("", model.architecture):
        return ""
    return f"it is for {made_for} models, and this is a {model.architecture} model"


def _lora_misfit(shapes: Mapping[str, tuple[int, ...]], model: Header) -> str:
    targets = [name.removesuffix(".lora_a") for name in shapes if name.endswith(".lora_a")]
    for target in targets:
        a = shapes[f"{target}.lora_a"]
        b = shapes.get(f"{target}.lora_b", ())
        part = target.removesuffix(".weight")
        if len(a) < 2 or len(b) < 2:
            return f"its weights for {part} are incomplete"
        if target not in model.tensors:
            return f"it changes {part}, which the model doesn't have"
        if part == "token_embd" and "output.weight" not in model.tensors:
            # llama.cpp would apply the pair to the output layer as well, and abort on its shape.
            return "it changes token_embd, which llama.cpp can't adapt where embeddings are tied"
        # An embedding's two halves are stored the other way round.
        changed = (b[1], a[1]) if part == "token_embd" else (a[0], b[1], *b[2:])
        own = model.tensors[target].shape
        if _padded(changed) != _padded(own):
            sizes = ["×".join(map(str, shape)) for shape in (changed, own)]
            return f"its {part} is {sizes[0]}, and the model's is {sizes[1]}"
    return "" if targets else "it has no LoRA weights"


def _padded(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A GGUF may leave out trailing dimensions of one."""
    return (*shape, 1, 1, 1)[:4]


def _directions_misfit(shapes: Mapping[str, tuple[int, ...]], model: Header) -> str:
    width = model.metadata.get(f"{model.architecture}.embedding_length")
    steerable = {f"direction.{layer}" for layer in range(1, layer_count(model))}
    for name, shape in shapes.items():
        if shape != (width,):
            return f"its directions have {math.prod(shape)} values, and the model needs {width}"
        if name not in steerable:
            return f"the model has no layer for {name}"
    return ""


def layer_count(model: Header) -> int:
    return min(model.number("block_count"), MOST_LAYERS)
