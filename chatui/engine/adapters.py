"""Loads adapter files, and combines them into the sets that replies are written under."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from chatui.engine.activation import Activation
from chatui.engine.native.context import AdapterSet
from chatui.engine.native.lora import Lora
from chatui.engine.native.model import LlamaModel
from chatui.engine.tokens import last_occurrence
from chatui.errors import ChatuiError
from chatui.files.fingerprints import file_version
from chatui.protocol.dialogue import Adapter

_KEPT_LOADED = 8


@dataclass(frozen=True)
class _Loaded:
    version: tuple[int, ...]
    digest: str
    weights: Lora | NDArray[np.float32]

    @property
    def invocation(self) -> tuple[int, ...]:
        return self.weights.invocation if isinstance(self.weights, Lora) else ()


class LoadedAdapters:
    """One request's adapters."""

    def __init__(self, loaded: Sequence[tuple[Adapter, _Loaded]]) -> None:
        self._loaded = [(adapter, file) for adapter, file in loaded if adapter.scale]
        self.always_on = _combine([each for each in self._loaded if not each[1].invocation])

    def activation(self, prompt: Sequence[int]) -> Activation:
        """As in PEFT, each applies from its invocation's last occurrence, and not without one."""
        found = [
            last_occurrence(prompt, file.invocation) if file.invocation else -1
            for _, file in self._loaded
        ]
        starts = sorted({start for start in found if start is not None and start >= 0})
        sets = [self.always_on]
        for index in starts:
            begun = (start is not None and start <= index for start in found)
            sets.append(_combine(list(compress(self._loaded, begun))))
        absent = compress(self._loaded, (start is None for start in found))
        return Activation(sets, starts, tuple(adapter.name for adapter, _ in absent))


def _combine(adapters: Sequence[tuple[Adapter, _Loaded]]) -> AdapterSet:
    """The set's key depends on content and scales alone: not on names or order."""
    loras: dict[Lora, float] = {}
    vectors = []
    parts = []
    for adapter, loaded in adapters:
        parts.append(f"{loaded.digest} {adapter.scale} {adapter.layers}")
        if isinstance(loaded.weights, Lora):
            loras[loaded.weights] = loras.get(loaded.weights, 0.0) + adapter.scale
        else:
            first, last = adapter.layers or (1, len(loaded.weights))
            layer = np.arange(1, len(loaded.weights) + 1)[:, None]
            vectors.append(loaded.weights * adapter.scale * ((first <= layer) & (layer <= last)))
    key = hashlib.sha256(repr(sorted(parts)).encode()).hexdigest()[:24] if parts else ""
    return AdapterSet(key, loras, np.sum(vectors, axis=0, dtype=np.float32) if vectors else None)


class AdapterCache:
    """Keeps recent adapters loaded. One that a job or the context still uses lives on anyway."""

    def __init__(self, model: LlamaModel) -> None:
        self._model = model
        self._loaded: dict[str, _Loaded] = {}

    def load(self, adapters: Sequence[Adapter]) -> LoadedAdapters:
        return LoadedAdapters([(adapter, self._load(adapter)) for adapter in adapters])

    def unload(self, path: str) -> None:
        self._loaded.pop(path, None)

    def _load(self, adapter: Adapter) -> _Loaded:
        path = Path(adapter.path)
        if adapter.path in self._loaded and not os.path.exists(path):  # A trainer has deleted it.
            return self._loaded[adapter.path]
        try:
            version = file_version(path)
            loaded = self._loaded.pop(adapter.path, None)
            if loaded is None or loaded.version != version:
                with path.open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
                read = Lora if adapter.kind == "lora" else _read_directions
                loaded = _Loaded(version, digest, read(self._model, path))
                if (
                    file_version(path) != version
                ):  # Else cells would be filed under the wrong digest.
                    raise ChatuiError(f"{path} is still being written.", "Try again in a moment.")
        except OSError as error:
            raise ChatuiError(f"Can't read {path}: {error.strerror}.") from None
        self._loaded[adapter.path] = loaded
        if len(self._loaded) > _KEPT_LOADED:
            del self._loaded[next(iter(self._loaded))]
        return loaded


def _read_directions(model: LlamaModel, path: Path) -> NDArray[np.float32]:
    """A control vector as one row for each layer from 1 on. llama.cpp can't steer layer 0."""
    import gguf

    directions = np.zeros((model.layers - 1, model.width), np.float32)
    try:
        for tensor in gguf.GGUFReader(path).tensors:
            layer = re.fullmatch(r"direction\.([1-9]\d*)", tensor.name)
            if not layer or int(layer[1]) >= model.layers:
                raise ValueError(f"this model has no layer for {tensor.name}")
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
            directions[int(layer[1]) - 1] = values.reshape(model.width)
        if not np.isfinite(directions).all():
            raise ValueError("it holds NaN or infinity")
    except (ValueError, LookupError, NotImplementedError) as error:
        raise ChatuiError(f"Can't load the control vector {path}: {error}.") from None
    return directions
