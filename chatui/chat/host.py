"""The model that all open conversations are held with, and the settings that they share."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from chatui.backends import Backend
from chatui.errors import ChatuiError
from chatui.footprint import Footprint
from chatui.library.adapters import AdapterLibrary
from chatui.library.catalogue import facts_for
from chatui.library.places import known_as
from chatui.protocol import Load, ModelInfo, Progress
from chatui.settings import Loading, Overrides, resolve, schema
from chatui.settings.config import MODELS, Config
from chatui.settings.layers import Layers, Source, ranked


class _Attempt(NamedTuple):
    load: Load
    layers: Layers
    adapters: AdapterLibrary


class Host:
    """`flags` are the settings from the command line, and `fixed` those that nothing may change.

    `adapters` knows the model's path, and is None until a model is chosen.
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
        self.backend = backend
        self.flags = dict(flags or {})
        self.config = config or Config()
        self.info: ModelInfo | None = None
        """Known once the model has loaded."""
        self._fixed = fixed or {}
        self._template = template
        self._adapter_folders = adapter_folders
        self._attempt: _Attempt | None = None
        self._worked: _Attempt | None = None
        self._take(adapters)
        self._wanted = self.loading()

    def _take(self, adapters: AdapterLibrary | None) -> None:
        self._adapters = adapters
        self.path = adapters.model_path if adapters else None
        self.name = known_as(self.path) if self.path else ""
        """What the config file knows the model by."""

    @property
    def adapters(self) -> AdapterLibrary:
        if self._adapters is None:
            raise ChatuiError("No model is chosen.", "/model lists them.")
        return self._adapters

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
        return self.path is not None and self.loading() != self._wanted

    def start(self, *, vocabulary_only: bool = False) -> None:
        """Begin to load the model as the settings now say, in place of what is loaded."""
        path, footprint = self.adapters.model_path, Footprint()
        with suppress(ChatuiError):  # The engine says what is wrong with the file.
            footprint = facts_for(path, remember=False).footprint
        self._wanted = self.loading()
        load = Load(
            "load", os.fsencode(path), self._wanted, self._template, vocabulary_only, footprint
        )
        self._attempt = _Attempt(load, self.layers(), self.adapters)
        self.backend.start(load)

    def switch(self, path: Path, *, vocabulary_only: bool = False) -> None:
        """A template that was given for the first model isn't used for another."""
        if self.path and self.path != path.absolute():
            self._template = None
        self._take(AdapterLibrary(path, self._adapter_folders))
        self.info = None
        self.start(vocabulary_only=vocabulary_only)

    def fall_back(self) -> bool:
        """After a load has failed, go back to the last one that worked, if there is another."""
        if (worked := self._worked) is None or worked is self._attempt:
            return False
        if worked.adapters is self._adapters:
            self._restore_settings(worked.layers)
        self._take(worked.adapters)
        self._template, self._wanted, self._attempt = worked.load.template, self.loading(), worked
        self.backend.start(worked.load)
        return True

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
        if self.path and self.path.name.startswith("sha256-"):
            info = replace(info, name=self.name)
        self.info, self._worked = info, attempt
        return info
