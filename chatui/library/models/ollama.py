"""Ollama's store, where a manifest for each name lists the blobs that make up a model.

Names share their weights, so the path that stands for one of these models is its manifest's.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from chatui.errors import ChatuiError
from chatui.files.text import read_unicode
from chatui.settings.foreign import OLLAMA_NAMES, from_parameters

_LAYER = "application/vnd.ollama.image."
_FOLDERS = ("manifests", "manifests-v2")  # The newer wins where both have a name.
_DAMAGED = (ChatuiError, ValueError, LookupError, TypeError, AttributeError)


class Modelfile(NamedTuple):
    """What a model runs with, unless the user says otherwise."""

    system: str = ""
    settings: dict[str, Any] = {}  # noqa: RUF012
    adapters: tuple[Path, ...] = ()
    left_out: tuple[str, ...] = ()
    """What Ollama would apply to the model, and chatui doesn't."""


class Manifest(NamedTuple):
    path: Path
    name: str
    weights: Path
    layers: tuple[tuple[str, Path], ...]
    """Each one's kind and blob."""
    origin: str
    """For a download from Hugging Face, its `owner_repository_file`."""

    def blobs(self, kind: str) -> tuple[Path, ...]:
        return tuple(blob for each, blob in self.layers if each == kind)

    def modelfile(self) -> Modelfile:
        left_out = [kind for kind in ("template", "messages") if self.blobs(kind)]
        system = ""
        parameters: dict[str, Any] = {}
        try:
            for blob in self.blobs("system"):
                system = read_unicode(blob).strip()
        except ChatuiError:
            left_out.append("system prompt")
        try:
            for blob in self.blobs("params"):
                parameters |= json.loads(read_unicode(blob))
        except _DAMAGED:
            left_out.append("parameters")
        settings = from_parameters(parameters)
        left_out += sorted(parameters.keys() - {OLLAMA_NAMES[name] for name in settings})
        return Modelfile(system, settings, self.blobs("adapter"), tuple(left_out))


def stores() -> list[Path]:
    usual = [Path.home() / ".ollama/models", Path("/usr/share/ollama/.ollama/models")]
    named = os.environ.get("OLLAMA_MODELS")
    return [Path(named).absolute(), *usual] if named else usual


def manifests(store: Path) -> Iterator[Manifest]:
    """The oldest names come first, so that adding one doesn't change what a blob is known as."""
    try:
        by_name = {p.parts[-3:]: p for folder in _FOLDERS for p in store.glob(f"{folder}/*/*/*/*")}
        paths = sorted(by_name.values(), key=lambda path: (path.lstat().st_mtime, path))
    except OSError:
        return
    yield from filter(None, map(manifest_at, paths))


def manifest_at(path: Path) -> Manifest | None:
    """None for any other file, and for a manifest that is damaged."""
    if len(path.parts) < 5 or path.parts[-5] not in _FOLDERS or path.suffix == ".gguf":
        return None
    store = path.parents[4]
    host, owner, model, tag = path.parts[-4:]
    prefix = "" if owner == "library" else f"{owner}/"
    origin = f"{owner}_{model}_-{tag}.gguf" if host in ("hf.co", "huggingface.co") else ""
    with suppress(*_DAMAGED):
        layers = tuple(
            (layer["mediaType"].removeprefix(_LAYER), _blob(store, layer))
            for layer in _layers(store, path)
        )
        first_of_kind = dict(reversed(layers))
        return Manifest(path, f"{prefix}{model}:{tag}", first_of_kind["model"], layers, origin)
    return None


def manifests_of(path: Path) -> list[Manifest]:
    """The one at that path, or all that have it as their weights."""
    if manifest := manifest_at(path):
        return [manifest]
    every = manifests(path.parent.parent) if path.name.startswith("sha256-") else ()
    return [manifest for manifest in every if manifest.weights == path]


def weights_of(path: Path) -> Path:
    """The GGUF that a model's path stands for."""
    manifest = manifest_at(path)
    return manifest.weights if manifest else path


def _layers(store: Path, path: Path) -> Any:
    manifest = json.loads(read_unicode(path))
    if builds := {child.get("runner"): child for child in manifest.get("manifests") or ()}:
        manifest = json.loads(read_unicode(_blob(store, builds.get("llamacpp") or builds["ggml"])))
    return manifest["layers"]


def _blob(store: Path, entry: dict[str, str]) -> Path:
    return store / "blobs" / Path(entry["digest"].replace(":", "-")).name
