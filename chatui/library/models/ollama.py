"""Ollama's store, where a manifest for each name lists the blobs that make up a model."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from chatui.errors import ChatuiError
from chatui.files.text import read_unicode

_LAYER = "application/vnd.ollama.image."
_OTHER_LAYERS = {
    "adapter": "adapter", "system": "system prompt", "params": "parameters", "template": "template",
}  # fmt: skip


class Manifest(NamedTuple):
    name: str
    layers: dict[str, Path]
    """A blob for each kind of layer. There is always a `model`."""
    origin: str
    """For a download from Hugging Face, its `owner_repository_file`."""

    @property
    def left_out(self) -> tuple[str, ...]:
        """What Ollama would apply to the model, and chatui doesn't."""
        return tuple(words for kind, words in _OTHER_LAYERS.items() if kind in self.layers)


def stores() -> list[Path]:
    usual = [Path.home() / ".ollama/models", Path("/usr/share/ollama/.ollama/models")]
    named = os.environ.get("OLLAMA_MODELS")
    return [Path(named).absolute(), *usual] if named else usual


def manifests(store: Path) -> Iterator[Manifest]:
    """The oldest names come first, so that adding one doesn't change what a blob is known as."""
    try:
        folders = ("manifests", "manifests-v2")  # The newer wins where both have a name.
        by_name = {p.parts[-3:]: p for folder in folders for p in store.glob(f"{folder}/*/*/*/*")}
        paths = sorted(by_name.values(), key=lambda path: (path.lstat().st_mtime, path))
    except OSError:
        return
    for path in paths:
        host, owner, model, tag = path.parts[-4:]
        with contextlib.suppress(ChatuiError, ValueError, LookupError, TypeError, AttributeError):
            layers = {
                layer["mediaType"].removeprefix(_LAYER): _blob(store, layer)
                for layer in reversed(_layers(store, path))
            }
            prefix = "" if owner == "library" else f"{owner}/"
            origin = f"{owner}_{model}_-{tag}.gguf" if host in ("hf.co", "huggingface.co") else ""
            if "model" in layers:
                yield Manifest(f"{prefix}{model}:{tag}", layers, origin)


def manifests_of(blob: Path) -> list[Manifest]:
    every = manifests(blob.parent.parent) if blob.name.startswith("sha256-") else ()
    return [manifest for manifest in every if manifest.layers["model"] == blob]


def notices(blob: Path) -> Iterator[str]:
    """About the layers that would make this a different model. Nearly all have the other two."""
    for name, layers, _ in manifests_of(blob):
        for kind, flag in (("adapter", "--lora"), ("system", "--system-prompt-file")):
            if kind in layers:
                what = f"Ollama's {name} runs without its {_OTHER_LAYERS[kind]}"
                yield f"{what}. To apply that: {flag} {layers[kind]}"


def _layers(store: Path, path: Path) -> Any:
    manifest = json.loads(read_unicode(path))
    if builds := {child.get("runner"): child for child in manifest.get("manifests") or ()}:
        manifest = json.loads(read_unicode(_blob(store, builds.get("llamacpp") or builds["ggml"])))
    return manifest["layers"]


def _blob(store: Path, entry: dict[str, str]) -> Path:
    return store / "blobs" / Path(entry["digest"].replace(":", "-")).name
