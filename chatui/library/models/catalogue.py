"""The chat models on this machine. A header is read once, and again when its file changes."""

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from chatui import __version__
from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.files.fingerprints import digest, file_version
from chatui.files.shards import shards_of
from chatui.files.text import valid_unicode, write_text
from chatui.hardware.footprint import Footprint
from chatui.library.gguf.facts import ModelFacts, facts_of
from chatui.library.gguf.model_file import NotAChatModel, check_chat_model
from chatui.library.models import ollama
from chatui.library.models.places import FoundModel, everywhere, known_as
from chatui.settings import Loading, resolve
from chatui.settings.config import Config

_USED = "used before"


class ModelFile(NamedTuple):
    """It has either `facts` or a `problem`."""

    name: str
    path: Path
    source: str
    key: str
    """What the config file knows it by."""
    facts: ModelFacts | None
    problem: ChatuiError | None = None
    manifest: ollama.Manifest | None = None

    @property
    def target(self) -> Path:
        """The path that stands for it as MODEL."""
        return self.manifest.path if self.manifest else self.path

    @property
    def modelfile(self) -> ollama.Modelfile:
        return self.manifest.modelfile() if self.manifest else ollama.Modelfile()


class _Entry(msgspec.Struct, array_like=True):
    """With neither facts nor a problem, the file is sound but is no chat model."""

    facts: ModelFacts | None = None
    problem: tuple[str, str] | None = None


def catalogue(own_folders: Sequence[str], used: Sequence[str] = ()) -> list[ModelFile]:
    """`used` has the paths of models that may lie in no known folder."""
    index = _read_index()
    places = [*everywhere(own_folders)]
    for path in map(Path, filter(os.path.isfile, used)):
        manifest = ollama.manifest_at(path)
        places.append(FoundModel(ollama.weights_of(path), known_as(path), _USED, manifest=manifest))
    current: dict[str, _Entry] = {}
    files: dict[str, ModelFile] = {}
    for found in places:
        version = _version(found.path)
        entry = current[version] = index.get(version) or _inspect(found.path)
        problem = ChatuiError(*entry.problem) if entry.problem else None
        if entry.facts or problem:
            first = files.get(real := os.path.realpath(found.path))
            key = first.key if first and not found.manifest else found.name
            file = ModelFile(
                found.name, found.path, found.source, key, entry.facts, problem, found.manifest
            )
            # One file is listed once, except under each of the names that Ollama has for it.
            is_alias = first and found.manifest and found.name != first.name
            files.setdefault(f"{real} {found.name}" if is_alias else real, file)
    if current != index:
        _write_index(current)
    named = _told_apart(list(files.values()))
    return sorted(named, key=lambda file: (file.facts is None, file.name.lower()))


def facts_for(path: Path, *, remember: bool = True) -> ModelFacts:
    """Refuses, by what it is, a file that can't chat."""
    path = ollama.weights_of(path)
    index = _read_index()
    version = _version(path.absolute())
    if (entry := index.get(version)) and entry.facts:
        return entry.facts
    header = check_chat_model(path)
    facts = facts_of(header)
    if remember and header.tensors:
        _write_index(index | {version: _Entry(facts)})
    return facts


def loading_for(config: Config, key: str, manifest: ollama.Manifest | None) -> Loading:
    """What it would be loaded with, if no flag is given."""
    own = manifest.modelfile().settings if manifest else {}
    return resolve(Loading, config.of_model(key), config.everything, own)


def _read_index() -> dict[str, _Entry]:
    try:
        data = (folders.cache() / "models.json").read_bytes()
        return msgspec.json.decode(data, type=dict[str, _Entry])
    except (OSError, msgspec.DecodeError):
        return {}


def _write_index(index: dict[str, _Entry]) -> None:
    with contextlib.suppress(ChatuiError):
        write_text(folders.cache() / "models.json", msgspec.json.encode(index).decode())


def _version(path: Path) -> str:
    versions = []
    for name in shards_of(path.name):
        try:
            versions.append(file_version(path.with_name(name)))
        except OSError:
            break
    return digest(__version__, Footprint.__struct_fields__, path, versions)


def _inspect(path: Path) -> _Entry:
    try:
        header = check_chat_model(path)
    except NotAChatModel:
        return _Entry()
    except ChatuiError as error:
        return _Entry(problem=(valid_unicode(error.cause), valid_unicode(error.hint)))
    return _Entry(facts_of(header) if header.tensors else None)


def _told_apart(files: list[ModelFile]) -> list[ModelFile]:
    """Namesakes get their folder's name in front, and a number if that is not enough.

    Chatting with a file from elsewhere never changes the name that a script has for another.
    """
    counts = Counter(file.name for file in files)
    seen = Counter[str]()
    settled = Counter(file.name for file in files if file.source != _USED)
    named = []
    for file in files:
        name = file.name
        if (counts if file.source == _USED else settled)[name] > 1:
            repository = next((p for p in file.path.parts if p.startswith("models--")), "")
            folder = repository.split("--")[1] if repository else file.path.parent.name
            name = valid_unicode(f"{folder}/{name}")
        seen[name] += 1
        named.append(file._replace(name=name if seen[name] == 1 else f"{name}~{seen[name]}"))
    return named
