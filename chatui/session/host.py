"""The model that all open conversations are held with, and the settings that they share."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from chatui.backends import Backend
from chatui.backends.endpoint import Endpoint
from chatui.conversation.archive import adapters_added
from chatui.errors import ChatuiError, NoModel
from chatui.files.text import valid_unicode
from chatui.library.adapters.library import AdapterLibrary
from chatui.library.adapters.server import ServerAdapters
from chatui.library.models.catalogue import facts_for
from chatui.library.models.places import known_as
from chatui.protocol.messages import Load, ModelInfo, Progress
from chatui.settings import Loading, Overrides, resolve, schema
from chatui.settings.config import MODELS, Config
from chatui.settings.layers import Layers, Source, ranked


class _ModelChoice(NamedTuple):
    model: Path | Endpoint
    backend: Backend
    adapters: AdapterLibrary | ServerAdapters


class _Attempt(NamedTuple):
    load: Load
    layers: Layers
    seat: _ModelChoice


class Host:
    """`flags` are the settings from the command line, and `fixed` those that nothing may change.

    `backend` runs local models. `adapters` knows the model's path, and is None until there is one.
    """

    def __init__(
        self,
        backend: Backend,
        adapters: AdapterLibrary | None,
        flags: Overrides | None = None,
        *,
        config: Config | None = None,
        fixed: Overrides | None = None,
        template: str | None = None,
        adapter_folders: Sequence[Path] = (),
    ) -> None:
        self._local = backend
        self.flags = dict(flags or {})
        self.config = config or Config()
        self.info: ModelInfo | None = None
        """Known once the model has loaded."""
        self._fixed = fixed or {}
        self._template = template
        self._adapter_folders = adapter_folders
        self.added_adapters: list[Path] = []
        """Those that were named by hand, which stay listed under every model."""
        self._attempt: _Attempt | None = None
        self._worked: _Attempt | None = None
        self._take(_ModelChoice(adapters.model_path, backend, adapters) if adapters else None)
        self._wanted = self.loading()

    def _take(self, seat: _ModelChoice | None) -> None:
        self._seat = seat
        self.backend = seat.backend if seat else self._local
        self.source = valid_unicode(str(seat.model)) if seat else ""
        """The model as MODEL would name it: a path, or a server's address."""
        self.path = seat.model if seat and isinstance(seat.model, Path) else None
        self.name = known_as(self.path) if self.path else self.source
        """What the config file knows the model by."""

    @property
    def _seated(self) -> _ModelChoice:
        if self._seat is None:
            raise NoModel
        return self._seat

    @property
    def adapters(self) -> AdapterLibrary | ServerAdapters:
        return self._seated.adapters

    @property
    def remote(self) -> bool:
        return bool(self.source) and self.path is None

    def require_local(self, what: str) -> None:
        if self.remote:
            raise ChatuiError(f"{what} is unavailable with a server's model.")

    def layers(self) -> Layers:
        return {
            Source.FLAG: {**self.flags, **self._fixed},
            Source.MODEL: self.config.of_model(self.name),
            Source.EVERYTHING: self.config.everything,
            Source.MODEL_FILE: self.info.sampling if self.info else {},
        }

    def loading(self) -> Loading:
        return resolve(Loading, *ranked(self.layers()))

    @property
    def needs_reload(self) -> bool:
        return bool(self.source) and self.loading() != self._wanted

    def start(self, *, vocabulary_only: bool = False) -> None:
        """Begin to load the model as the settings now say, in place of what is loaded."""
        path, settings = os.fsencode(self.path or ""), self.loading()
        load = Load("load", path, settings, self._template, vocabulary_only, name=self.name)
        with suppress(ChatuiError):  # The engine says what is wrong with the file.
            if facts := self.path and facts_for(self.path, remember=False):
                load = replace(load, footprint=facts.footprint, quantisation=facts.quantisation)
        self._begin(_Attempt(load, self.layers(), self._seated))

    def switch(self, model: Path | Endpoint, *, vocabulary_only: bool = False) -> None:
        """A template that was given for the first model isn't used for another."""
        if isinstance(model, Endpoint):
            from chatui.backends.remote.backend import RemoteBackend
            from chatui.backends.remote.server import Server

            seat = _ModelChoice(model, RemoteBackend(Server(model)), ServerAdapters(Server(model)))
        else:
            seat = _ModelChoice(
                model.absolute(),
                self._local,
                AdapterLibrary(model, self._adapter_folders, self.added_adapters, adapters_added),
            )
        if self._seat and self._seat.model != seat.model:
            self._template = None
        self._take(seat)
        self.info = None
        self.start(vocabulary_only=vocabulary_only)

    def fall_back(self) -> bool:
        """After a load has failed, go back to the last one that worked, if there is another."""
        if (worked := self._worked) is None or worked is self._attempt:
            return False
        if worked.seat is self._seat:
            self._restore_settings(worked.layers)
        self._take(worked.seat)
        self._template = worked.load.template
        self._begin(worked)
        return True

    def _begin(self, attempt: _Attempt) -> None:
        self._attempt, self._wanted = attempt, self.loading()
        if self.remote:
            self._local.unload()
        self.backend.start(attempt.load)

    def _restore_settings(self, then: Layers) -> None:
        """Else the next start would fail too."""
        now = self.layers()
        self.flags |= {n: v for n, v in then[Source.FLAG].items() if n in schema(Loading)}
        for scope in (Source.MODEL, Source.EVERYTHING):
            if changed := [n for n in schema(Loading) if now[scope].get(n) != then[scope].get(n)]:
                with suppress(ChatuiError):
                    self.store(scope, {name: then[scope].get(name) for name in changed})

    def store(self, scope: Source, values: Overrides) -> None:
        if scope is Source.MODEL and not self.name:
            raise ChatuiError("No model is chosen, so this can only be set for everything.")
        self.config.change((MODELS, self.name) if scope is Source.MODEL else (), values)

    async def load(self, on_progress: Callable[[Progress], None] | None = None) -> ModelInfo:
        attempt = self._attempt
        info = await self.backend.load(on_progress)
        self.info, self._worked = info, attempt
        return info
