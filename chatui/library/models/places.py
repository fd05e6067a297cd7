"""Where this machine's programs keep their models."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import platformdirs

from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.files.shards import model_name, shards_of
from chatui.files.text import read_unicode
from chatui.library.hub.cache import everything_in, hub_folder
from chatui.library.models import ollama

_DEPTH = 4


class FoundModel(NamedTuple):
    path: Path
    name: str
    source: str
    origin: str = ""
    """For a download from Hugging Face, its `owner_repository_file`."""
    manifest: ollama.Manifest | None = None


def everywhere(own_folders: Sequence[str]) -> Iterator[FoundModel]:
    for folder in (folders.data() / "models", *(Path(os.path.expanduser(f)) for f in own_folders)):
        yield from (FoundModel(path, model_name(path), "folder") for path in ggufs(folder))
    for path in ggufs(folders.cache() / "models"):
        yield FoundModel(path, model_name(path), "converted")
    yield from _in_hub_layout(hub_folder(), "Hugging Face")
    yield from other_programs()


def other_programs() -> Iterator[FoundModel]:
    yield from _llama_cpp()
    yield from _lm_studio()
    yield from _ollama()


def ggufs(folder: Path, depth: int = _DEPTH) -> Iterator[Path]:
    """Of a split model, the first shard: also where that is the one that is missing."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted(entry.name for entry in listing if not entry.name.startswith("."))
    except (OSError, ValueError):
        return
    for name in dict.fromkeys(shards_of(name)[0] for name in entries):
        if name.lower().endswith(".gguf") and not os.path.isdir(folder / name):
            yield (folder / name).absolute()
        elif depth and not _leads_back(folder / name):
            yield from ggufs(folder / name, depth - 1)


def _leads_back(path: Path) -> bool:
    real = os.path.realpath
    return os.path.islink(path) and Path(real(path.parent)).is_relative_to(real(path))


def _in_hub_layout(cache: Path, source: str) -> Iterator[FoundModel]:
    firsts = {
        path.with_name(shards_of(path.name)[0]): f"{repository}/{shards_of(file)[0]}"
        for repository, file, path in everything_in(cache)
        if file.lower().endswith(".gguf")
    }
    for path, origin in firsts.items():
        yield FoundModel(path, model_name(path), source, origin.replace("/", "_"))


def _llama_cpp() -> Iterator[FoundModel]:
    default = platformdirs.user_cache_path("llama.cpp", appauthor=False, opinion=False)
    cache = Path(os.environ.get("LLAMA_CACHE") or default)
    yield from (
        FoundModel(path, model_name(path), "llama.cpp", path.name) for path in ggufs(cache, 1)
    )
    yield from _in_hub_layout(cache, "llama.cpp")


def _lm_studio() -> Iterator[FoundModel]:
    homes = [Path.home() / ".lmstudio", Path.home() / ".cache/lm-studio"]
    with contextlib.suppress(ChatuiError):
        if pointer := read_unicode(Path.home() / ".lmstudio-home-pointer").strip():
            homes.insert(0, Path(pointer))
    for home in homes:
        for path in ggufs(home / "models"):
            origin = "_".join(path.relative_to((home / "models").absolute()).parts)
            yield FoundModel(path, model_name(path), "LM Studio", origin)


def _ollama() -> Iterator[FoundModel]:
    for store in ollama.stores():
        for each in ollama.manifests(store):
            yield FoundModel(each.weights, each.name, "Ollama", each.origin, each)


def known_as(path: Path) -> str:
    """What users know a model by: Ollama's name for a manifest or a blob, or else its file's."""
    return next((manifest.name for manifest in ollama.manifests_of(path)), model_name(path))
