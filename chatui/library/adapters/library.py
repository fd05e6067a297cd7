"""The adapters that are at hand for one model."""

import dataclasses
import hashlib
import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from chatui.errors import ChatuiError, UsageError, did_you_mean
from chatui.files import folders
from chatui.files.fingerprints import digest, file_version
from chatui.files.text import valid_unicode
from chatui.library.adapters.file import (
    AdapterFile,
    NotAnAdapter,
    adapter_name,
    inspect_adapter,
    layer_count,
)
from chatui.library.adapters.runs import candidates, in_same_run, natural_order, successors
from chatui.library.adapters.spec import AdapterSpec
from chatui.library.convert import MLX_WEIGHTS, PEFT_FILES, PEFT_PICKLE, adapter_sources
from chatui.library.gguf.header import Header
from chatui.library.gguf.model_file import read_whole_header
from chatui.library.hub.references import REPOSITORY
from chatui.library.models.checkpoints import converted_path, remove_older_conversions
from chatui.library.progress import Report, unreported
from chatui.phrases import short_path
from chatui.protocol.dialogue import Adapter

# Deep enough for runs/name/checkpoint-500. A model may lie in the home folder, so less there.
_DEPTH = 3
_DEPTH_BESIDE_MODEL = 1
_DECIDES_LAYOUT = re.compile(r"\.(attention\.head_count|ssm\.group_count|ssm\.time_step_rank)")


def user_folder() -> Path:
    return folders.data() / "adapters"


class AdapterLibrary:
    """A file is read again only when it has changed, so scanning often is cheap."""

    def __init__(
        self,
        model: Path,
        extra_folders: Sequence[Path] = (),
        added: list[Path] | None = None,
        remembered: Callable[[], Sequence[Path]] = tuple,
        own: Sequence[Path] = (),
    ) -> None:
        """`added` has those that were named by hand. It is kept up to date, for the next model.

        `remembered` gives those of earlier runs, for a name that nothing listed has.
        `own` are those that come with the model.
        """
        self.model_path = model.absolute()
        self.folders = [*(folder.absolute() for folder in extra_folders), user_folder()]
        self._added = [] if added is None else added
        self._remembered = remembered
        self._own = own
        self._names: dict[Path, str] = {}
        self._conversions: dict[Path, Path] = {}
        self._converting = threading.Lock()
        self._seen: dict[Path, tuple[object, AdapterFile | ChatuiError]] = {}
        self._digests: dict[Path, tuple[object, str]] = {}

    @cached_property
    def _model(self) -> Header:
        return read_whole_header(self.model_path)

    @cached_property
    def _layout(self) -> str:
        """A name for all that a conversion depends on. A model's quantisations share it."""
        heads = [v for k, v in self._model.metadata.items() if _DECIDES_LAYOUT.search(k)]
        shapes = sorted((name, tensor.shape) for name, tensor in self._model.tensors.items())
        return digest(self._model.architecture, heads, shapes)[:12]

    @property
    def last_layer(self) -> int:
        return layer_count(self._model) - 1

    @property
    def when_empty(self) -> str:
        return (
            "An adapter gives the model another voice or skill, and this model has none yet. "
            "Press t to train one on your own chats, s to search Hugging Face, or a to add a file. "
            f"Those in {short_path(self.folders[0])} are listed too."
        )

    def scan(self, in_use: Sequence[Adapter] = ()) -> list[AdapterFile]:
        """Those that fit come first. A broken file is listed where only an adapter would be."""
        return self._scan([Path(adapter.path) for adapter in in_use])

    def in_folders(self) -> list[AdapterFile]:
        """Only those that fit, of the ones in folders that are meant for adapters."""
        found = (self._inspect(path) for path in dict.fromkeys(self._in_folders()))
        return _told_apart([f for f in found if isinstance(f, AdapterFile) and not f.problem])

    def _in_folders(self) -> list[Path]:
        found = (path for folder in self.folders for path in candidates(folder, _DEPTH))
        return [*self._own, *found]

    def _scan(self, also: Sequence[Path]) -> list[AdapterFile]:
        expected = [*self._in_folders(), *filter(os.path.exists, self._added), *also]
        expected += [other for path in also for other in in_same_run(path)]
        beside = candidates(self.model_path.parent, _DEPTH_BESIDE_MODEL)
        files = []
        for path in dict.fromkeys([*expected, *beside]):
            found = self._inspect(path)
            if isinstance(found, AdapterFile):
                files.append(found)
            elif not isinstance(found, NotAnAdapter) and (path in expected or path.is_dir()):
                files.append(AdapterFile(path, adapter_name(path), problem=found))
        fitting = [file for file in files if not file.problem]
        fitting += self._examples({file.name for file in fitting})
        files = _told_apart(fitting) + _told_apart([file for file in files if file.problem])
        self._names = {file.path: file.name for file in files}
        return files

    def _examples(self, taken: set[str]) -> list[AdapterFile]:
        """Those that ship with chatui and fit. A user's own keeps its name."""
        found = map(self._inspect, candidates(folders.bundled("examples"), _DEPTH))
        fitting = (f for f in found if isinstance(f, AdapterFile) and not f.problem)
        return [file for file in fitting if file.name not in taken]

    def choose(self, spec: AdapterSpec, report: Report = unreported) -> Adapter:
        """The adapter at a path, with a listed name, or on Hugging Face, if it fits."""
        file = self._usable(self._locate(spec.source, report))
        if spec.layers and file.kind == "lora":
            raise UsageError(f"{file.name} is a LoRA adapter; only control vectors take layers.")
        if spec.layers and spec.layers[1] > self.last_layer:
            raise UsageError(f"This model can be steered in layers 1-{self.last_layer}.")
        if file.path not in self._added:
            self._added.append(file.path)
        name = self._names.get(file.path, file.name)
        adapter = Adapter(str(file.path), name, file.kind, spec.scale, spec.layers)
        return replace(adapter, digest=self._digest(file.path), follows=spec.follows)

    def current(self, adapter: Adapter, *, may_follow: bool = True) -> Adapter:
        """With its digest as it is on disk now, or the checkpoint that has succeeded it."""
        path = Path(adapter.path)
        for latest in successors(path) if adapter.follows and may_follow else ():
            with suppress(ChatuiError):  # It may still be being written.
                return self.choose(AdapterSpec(str(latest), adapter.scale, adapter.layers, True))
        if self._is_deleted(path):
            return adapter
        return replace(adapter, digest=self._digest(self._usable(path).path))

    def _digest(self, path: Path) -> str:
        files = _files_of(path)
        version = list(map(_version, files))
        content = hashlib.sha256()
        if path not in self._digests or self._digests[path][0] != version:
            try:
                for each in files:
                    with each.open("rb") as file:
                        hashlib.file_digest(file, lambda: content)
            except OSError as error:
                raise ChatuiError(f"Can't read {path}: {error.strerror}.") from None
            self._digests[path] = (version, content.hexdigest()[:12])
        return self._digests[path][1]

    def _is_deleted(self, path: Path) -> bool:
        """Since it was used. The engine still has it."""
        files = _files_of(path) if path in self._conversions else [path]
        return path in self._digests and not all(map(os.path.exists, files))

    def remark(self, adapter: Adapter) -> str:
        return self._usable(Path(adapter.path)).remark

    def misfits(self, adapters: Sequence[Adapter]) -> list[Adapter]:
        """Those that can't be used with this model."""
        inspected = ((adapter, self._inspect(Path(adapter.path))) for adapter in adapters)
        return [a for a, file in inspected if isinstance(file, ChatuiError) or file.problem]

    def forget(self, path: Path) -> str:
        """Stop listing one that was added by hand. Returns the path that an engine knows it by."""
        if path in self._added:
            self._added.remove(path)
        return str(self._conversions.get(path, path))

    def loadable(self, adapter: Adapter, report: Report = unreported) -> Adapter:
        """The adapter as it is on disk now, or its conversion if it isn't a GGUF."""
        if self._is_deleted(path := Path(adapter.path)):
            return replace(adapter, path=str(self._conversions.get(path, path)))
        file = self._usable(path)
        if not (sources := adapter_sources(file.path)):
            return replace(adapter, kind=file.kind)
        config, weights = sources
        # An MLX run's checkpoints share a folder, and one's conversion must not evict another's.
        kind = f"adapters/{weights.stem}" if weights == file.path else "adapters"
        target = converted_path(kind, sources, f"{self._layout}.gguf")
        with self._converting:
            if not target.is_file():
                from chatui.library.convert.adapter import AdapterConversion

                AdapterConversion(config, weights, self._model).write(target, report)
                remove_older_conversions(target)
        self._conversions[file.path] = target
        return replace(adapter, path=str(target))

    def _usable(self, path: Path) -> AdapterFile:
        found = self._inspect(path)
        problem = found.problem if isinstance(found, AdapterFile) else found
        if problem:
            raise ChatuiError(problem.cause, problem.hint)
        assert isinstance(found, AdapterFile)
        return found

    def _inspect(self, path: Path) -> AdapterFile | ChatuiError:
        if valid_unicode(str(path)) != str(path):
            return ChatuiError(f"{path} has a name that is not valid Unicode.", "Rename it.")
        version = [_version(file) for file in (path, *_files_of(path))]
        if path not in self._seen or self._seen[path][0] != version:
            try:
                self._seen[path] = (version, inspect_adapter(path, self._model))
            except ChatuiError as error:
                self._seen[path] = (version, error)
            except OSError as error:
                return ChatuiError(f"Can't read {path}: {error.strerror}.")
        return self._seen[path][1]

    def _locate(self, source: str, report: Report) -> Path:
        path = Path(os.path.abspath(os.path.expanduser(source)))
        if os.path.lexists(path):
            is_inside = path.name in (*PEFT_FILES, PEFT_PICKLE, MLX_WEIGHTS)
            return path.parent if is_inside else path
        listed = self.scan()
        if not any(source in (f.name, adapter_name(f.path)) for f in listed if not f.problem):
            paths = {file.path for file in listed}
            if more := [p for p in self._remembered() if p not in paths and os.path.exists(p)]:
                listed = self._scan(more)
        if file := next((f for f in listed if f.name == source and not f.problem), None):
            return file.path
        alike = [f.name for f in listed if not f.problem and adapter_name(f.path) == source]
        if alike:
            raise UsageError(
                f"Several adapters are called {source}.", f"Name one of: {', '.join(alike)}."
            )
        if file := next((f for f in listed if source in (f.name, adapter_name(f.path))), None):
            return file.path
        beside = (each.name for each in path.parent.glob("*") if "/" in source)
        slip = did_you_mean(path.name, beside)  # `runs/vioce` has the form of a repository's name.
        if REPOSITORY.fullmatch(source) and not (source.endswith(".gguf") or slip):
            from chatui.library.adapters.hub import fetch_adapter

            return fetch_adapter(source, report)
        names = ", ".join(dict.fromkeys(file.name for file in listed if not file.problem))
        raise ChatuiError(
            f"There is no adapter at {source}.",
            slip
            or did_you_mean(source, [file.name for file in listed if not file.problem])
            or "Give a GGUF file, a PEFT or MLX folder or a Hugging Face name"
            + (f", or one of: {names}." if names else "."),
        )


def _told_apart(files: list[AdapterFile]) -> list[AdapterFile]:
    """In natural order, with as much of its path in each name as makes it unique."""
    named = []
    for file in files:
        twins = [other.path for other in files if other.name == file.name and other is not file]
        parts = file.path.parts
        unique = (n for n in count(1) if all(twin.parts[-n:] != parts[-n:] for twin in twins))
        named.append(
            dataclasses.replace(file, name="/".join(parts[-next(unique) :])) if twins else file
        )
    return sorted(named, key=lambda file: natural_order(file.name))


def _files_of(adapter: Path) -> tuple[Path, ...]:
    return adapter_sources(adapter) or (adapter,)


def _version(path: Path) -> tuple[int, ...] | None:
    try:
        return file_version(path)
    except OSError:
        return None
