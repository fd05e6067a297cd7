"""The model that all open conversations are held with, and the settings that they share."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from chatui.backends import Backend
from chatui.errors import ChatuiError
from chatui.library.adapters import AdapterLibrary
from chatui.library.models import model_name
from chatui.protocol import Load, ModelInfo, Progress
from chatui.settings import Loading, Overrides, resolve, schema
from chatui.settings.config import MODELS, Config
from chatui.settings.layers import Layers, Source, ranked


class _Attempt(NamedTuple):
    load: Load
    layers: Layers


class Host:
    """`flags` are the settings from the command line, and `fixed` those that nothing may change."""

    def __init__(
        self,
        backend: Backend,
        adapters: AdapterLibrary,
        flags: Overrides | None = None,
        *,
        config: Config | None = None,
        fixed: Overrides | None = None,
        template: str | None = None,
    ) -> None:
        self.backend = backend
        self.adapters = adapters
        self.flags = dict(flags or {})
        self.config = config or Config()
        self.info: ModelInfo | None = None
        """Known once the model has loaded."""
        self._fixed = fixed or {}
        self._template = template
        self._wanted = self.loading()
        self._attempt: _Attempt | None = None
        self._worked: _Attempt | None = None

    @property
    def path(self) -> Path:
        return self.adapters.model_path

    @property
    def name(self) -> str:
        """What the config file knows the model by."""
        return model_name(self.path)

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
        return self.loading() != self._wanted

    def start(self, *, vocabulary_only: bool = False) -> None:
        """Begin to load the model as the settings now say, in place of what is loaded."""
        self._wanted = self.loading()
        path = os.fsencode(self.path)
        load = Load("load", path, self._wanted, self._template, vocabulary_only)
        self._attempt = _Attempt(load, self.layers())
        self.backend.start(load)

    def fall_back(self) -> bool:
        """After a load has failed, go back to the last one that worked, if there is another."""
        if self._worked is None or self._worked is self._attempt:
            return False
        now, then = self.layers(), self._worked.layers
        self.flags |= {n: v for n, v in then[Source.FLAG].items() if n in schema(Loading)}
        for scope in (Source.MODEL, Source.EVERYTHING):
            changed = [n for n in schema(Loading) if now[scope].get(n) != then[scope].get(n)]
            if changed:  # Else the next start would fail too.
                with suppress(ChatuiError):
                    self.store(scope, {name: then[scope].get(name) for name in changed})
        self._wanted, self._attempt = self.loading(), self._worked
        self.backend.start(self._worked.load)
        return True

    def store(self, scope: Source, values: Overrides) -> None:
        self.config.change((MODELS, self.name) if scope is Source.MODEL else (), values)

    async def load(self, on_progress: Callable[[Progress], None] | None = None) -> ModelInfo:
        attempt = self._attempt
        self.info = await self.backend.load(on_progress)
        self._worked = attempt
        return self.info
