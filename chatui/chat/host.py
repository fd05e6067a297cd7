"""The model that all open conversations are held with, and the settings that they share."""

import os
from collections.abc import Callable
from pathlib import Path

from chatui.backends import Backend
from chatui.library.adapters import AdapterLibrary
from chatui.library.models import model_name
from chatui.protocol import Load, ModelInfo, Progress
from chatui.settings import Loading, Overrides, resolve
from chatui.settings.config import Config
from chatui.settings.layers import Layers, Source, ranked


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
        self._asked: Load | None = None
        self._worked: Load | None = None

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
        self._asked = Load("load", path, self._wanted, self._template, vocabulary_only)
        self.backend.start(self._asked)

    def fall_back(self) -> bool:
        """After a load has failed, begin the last one that worked, if there is another."""
        if self._worked in (None, self._asked):
            return False
        assert self._worked
        self._asked = self._worked
        self.backend.start(self._asked)
        return True

    async def load(self, on_progress: Callable[[Progress], None] | None = None) -> ModelInfo:
        asked = self._asked
        self.info = await self.backend.load(on_progress)
        self._worked = asked
        return self.info
