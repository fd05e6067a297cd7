"""The models of one run, each with its backend, and each chat's choice among them."""

import os
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from msgspec.structs import replace

from chatui.backends import Backend, LoadWatcher
from chatui.backends.endpoint import Endpoint
from chatui.backends.local.probe import usable_memory
from chatui.conversation.store import adapters_added
from chatui.errors import ChatuiError, NoModel
from chatui.files.fingerprints import Weights, digest
from chatui.files.text import valid_unicode
from chatui.hardware.fitting import verdict
from chatui.library.adapters.file import adapter_name
from chatui.library.adapters.library import AdapterLibrary
from chatui.library.adapters.server import ServerAdapters
from chatui.library.models import ollama
from chatui.library.models.catalogue import facts_for
from chatui.library.models.locate import locate_model
from chatui.library.models.places import known_as
from chatui.library.models.projector import find_projector
from chatui.models.loaded import LoadedModels
from chatui.models.own_system import WithSystemPrompt
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import Adapter
from chatui.protocol.messages import Load, ModelInfo
from chatui.settings import Loading, resolve
from chatui.settings.layers import Layers, Source, ranked
from chatui.settings.schema import Overrides
from chatui.settings.sections import UNCAPPED
from chatui.settings.shared import SharedSettings

UNAVAILABLE = "unavailable with a server's model"
_FIRST_MODELS_FLAGS = ("mmproj", "model_draft")


class Model:
    def __init__(
        self,
        source: Path | Endpoint,
        modelfile: ollama.Modelfile,
        backend: Backend,
        adapters: AdapterLibrary | ServerAdapters,
        settings: SharedSettings,
        loaded: LoadedModels,
        template: str | None,
        *,
        is_first: bool,
    ) -> None:
        self._modelfile = modelfile
        self.backend = WithSystemPrompt(backend, modelfile.system) if modelfile.system else backend
        self.own_adapters = tuple(Adapter(str(p), adapter_name(p)) for p in modelfile.adapters)
        """Those that it has unless others, or none, are asked for."""
        self.adapters = adapters
        self._settings = settings
        self._loaded = loaded
        self._is_first = is_first
        self.template = template if is_first else None
        self.remembered: Overrides = {}
        """The loading settings of the conversation that it was opened for."""
        self._file = source if isinstance(source, Path) else None
        self._path = self._file and ollama.weights_of(self._file)
        self.source = valid_unicode(str(source))
        """As MODEL would name it: a path, or a server's address."""
        self.name = known_as(self._file) if self._file else self.source
        """What the config file knows it by."""
        self.info: ModelInfo | None = None
        """Known once it has loaded."""
        self.loaded_at = 0.0
        self._latest: tuple[Load, Layers] | None = None
        self._last_good: tuple[Load, Layers] | None = None
        self._started_with: Loading | None = None

    @property
    def weights(self) -> Path:
        """The GGUF of a local model."""
        return self._path or Path(self.source)

    def can(self, capability: Capability) -> bool:
        if capability is Capability.THINKING and self.info:
            return self.info.switches_thinking
        return capability in self.backend.capabilities

    def require(self, capability: Capability, what: str) -> None:
        if not self.can(capability):
            raise ChatuiError(f"{what} is {UNAVAILABLE}.")

    def identity(self) -> str:
        """The same for the same weights and own system prompt, or else the server's address."""
        identity = Weights(self._path).digest() if self._path else self.source
        return digest(identity, self._modelfile.system) if self._modelfile.system else identity

    def layers(self) -> Layers:
        recommended = (self.info.sampling if self.info else {}) | self._modelfile.settings
        layers = dict(self._settings.layers(self.name))
        if not self._is_first:
            flags = layers[Source.FLAG].items()
            layers[Source.FLAG] = {n: v for n, v in flags if n not in _FIRST_MODELS_FLAGS}
        return layers | {Source.CONVERSATION: self.remembered, Source.MODEL_FILE: recommended}

    def loading(self) -> Loading:
        loading = resolve(Loading, *ranked(self.layers()))
        is_uncapped = self._settings.uncapped and loading.ctx_size < 0
        return replace(loading, ctx_size=UNCAPPED) if is_uncapped else loading

    @property
    def needs_reload(self) -> bool:
        return self.loading() != self._started_with

    def start(self, *, vocabulary_only: bool = False) -> None:
        """Begin to load it as the settings now say."""
        path = os.fsencode(self._path or "")
        load = Load("load", path, self.loading(), self.template, vocabulary_only, name=self.name)
        flags = self._settings.flags
        layers = self.layers()
        chosen = (flags, layers[Source.MODEL], layers[Source.EVERYTHING])
        load = replace(load, flags=tuple(flags), sets_parallel=any("parallel" in c for c in chosen))
        with suppress(ChatuiError):  # The engine says what is wrong with the file.
            if facts := self._path and facts_for(self._path, remember=False):
                load = replace(load, footprint=facts.footprint, quantisation=facts.quantisation)
        if projector := self._file and find_projector(self._file, load.settings.mmproj):
            footprint = replace(load.footprint, projector=projector.size)
            load = replace(
                load,
                projector=os.fsencode(projector.path),
                takes=projector.takes,
                footprint=footprint,
            )
        if self._path and (name := load.settings.draft):
            folders = self._settings.config.library.model_dirs
            draft = locate_model(name, folders=folders, download=False)
            footprint = replace(load.footprint, draft=facts_for(draft, remember=False).footprint)
            load = replace(load, draft=os.fsencode(draft.absolute()), footprint=footprint)
        self._latest = (load, layers)
        self._started_with = load.settings
        self._begin(load)

    def remember_window(self, size: int) -> bool:
        """Have it load with this window unless a flag gives another. False if that won't fit."""
        self.remembered = {"ctx_size": size}
        if self._path and "ctx_size" not in self._settings.flags:
            footprint = facts_for(self._path, remember=False).footprint
            if verdict(footprint, self.loading(), usable_memory()) != "yes":
                self.remembered = {}
        return bool(self.remembered)

    def _begin(self, load: Load) -> None:
        """Beside another model it waits for `load`, which makes room."""
        if self._path and self._loaded.loads.keys() - {self}:
            if self.is_in_memory:
                self.unload()
        else:
            self._loaded.loads |= {self: load} if self._path else {}
            self.backend.start(load)

    @property
    def is_in_memory(self) -> bool:
        """Whether it can be asked without another model having to leave."""
        return not (self._path and self._latest) or self in self._loaded.loads

    def in_use(self) -> AbstractContextManager[None]:
        return self._loaded.using(self)

    def unload(self) -> None:
        self._loaded.loads.pop(self, None)
        self.backend.unload()
        self.info = None

    def revert(self, *, settings_too: bool) -> bool:
        """Begin to load it as it last loaded. False if that is how it has just failed."""
        if self._last_good is None or (settings_too and self._last_good is self._latest):
            return False
        load, layers = self._latest = self._last_good
        if settings_too:  # Else the next run would fail too.
            self._settings.restore_loading(self.name, layers)
        self._started_with = self.loading()
        self._begin(load)
        return True

    async def load(self, on_progress: LoadWatcher | None = None) -> ModelInfo:
        """Wait until it is ready."""
        attempt = self._latest
        notices = []
        if "messages" in self._modelfile.left_out:
            notices.append(f"{self.name} runs without its MESSAGE lines. Ollama's server has them.")
        with self.in_use():
            if attempt and not self.is_in_memory:
                notices += await self._loaded.load_or_evict(
                    self, attempt[0], on_progress or _ignore
                )
            info = await self.backend.load(on_progress)
        self.info = info = replace(info, notices=(*info.notices, *notices))
        self._last_good = attempt
        self.loaded_at = time.monotonic()
        return info


def _ignore(_: object) -> None:
    pass


class ModelPool:
    """Hands out models by name.

    `local` makes a backend for a file. `template` is for the first model only.
    """

    def __init__(
        self,
        settings: SharedSettings,
        local: Callable[[], Backend],
        *,
        template: str | None = None,
        adapter_folders: Sequence[Path] = (),
    ) -> None:
        self.settings = settings
        self.added_adapters: list[Path] = []
        """Those that were named by hand, which stay listed under every model."""
        self._local = local
        self._template = template
        self._adapter_folders = adapter_folders
        self._models: dict[ollama.Manifest | Path | Endpoint, Model] = {}
        self._loaded = LoadedModels()

    @property
    def loaded(self) -> list[Model]:
        return [model for model in self._models.values() if model.info]

    def get(self, source: Path | Endpoint) -> Model:
        """The same object for the same source. This loads nothing and reaches no server."""
        source = source.absolute() if isinstance(source, Path) else source
        manifest = ollama.manifest_at(source) if isinstance(source, Path) else None
        key = manifest or source  # `ollama create` can make a name another model.
        if key not in self._models:
            modelfile = manifest.modelfile() if manifest else ollama.Modelfile()
            self._models[key] = Model(
                source,
                modelfile,
                *self._connect(manifest.weights if manifest else source, modelfile.adapters),
                self.settings,
                self._loaded,
                self._template,
                is_first=not self._models,
            )
        return self._models[key]

    @property
    def last_loaded(self) -> Model | None:
        loaded = (model for model in self._models.values() if model.loaded_at)
        return max(loaded, key=lambda model: model.loaded_at, default=None)

    def keep_only(self, wanted: Collection[Model]) -> None:
        for model in self._models.values():
            if model not in wanted and (model.info or model.is_in_memory):
                model.unload()

    def close(self) -> None:
        for model in self._models.values():
            model.backend.close()

    def _connect(
        self, source: Path | Endpoint, own_adapters: Sequence[Path]
    ) -> tuple[Backend, AdapterLibrary | ServerAdapters]:
        if isinstance(source, Path):
            folders = self._adapter_folders
            added = self.added_adapters
            return self._local(), AdapterLibrary(
                source, folders, added, adapters_added, own_adapters
            )
        from chatui.backends.remote.backend import RemoteBackend
        from chatui.backends.remote.server import Server

        server = Server(source)
        return RemoteBackend(server), ServerAdapters(server)


class ModelChoice:
    """Which of the pool's models one chat uses. `keep` is always those that other chats use."""

    def __init__(self, pool: ModelPool, chosen: Model | None = None) -> None:
        self.pool = pool
        self.chosen = chosen

    @property
    def current(self) -> Model:
        if self.chosen is None:
            raise NoModel
        return self.chosen

    @property
    def info(self) -> ModelInfo | None:
        return self.chosen.info if self.chosen else None

    def lacks(self, capability: Capability | None) -> bool:
        """With no model chosen, nothing is known to be lacking."""
        return bool(capability and self.chosen and not self.chosen.can(capability))

    def use(
        self,
        source: Path | Endpoint,
        keep: Collection[Model] = (),
        *,
        vocabulary_only: bool = False,
    ) -> Model:
        """Begin to load it, and unload those that no chat uses."""
        model = self.chosen = self.pool.get(source)
        self.pool.keep_only({model, *keep})
        if model not in keep:
            model.start(vocabulary_only=vocabulary_only)
        return model

    def fall_back(self, keep: Collection[Model] = ()) -> bool:
        """After a load has failed, go back to the last one that worked, if there is another."""
        if (model := self.pool.last_loaded) is None:
            return False
        is_current = model is self.chosen
        self.chosen = model
        self.pool.keep_only({model, *keep})
        return (model in keep and not is_current) or model.revert(settings_too=is_current)
