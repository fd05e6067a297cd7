"""From a command's options to a session whose model is loading."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from chatui.backends.endpoint import parse_endpoint
from chatui.backends.local.backend import LocalBackend
from chatui.chat.session import Session
from chatui.cli.console import complain, file_progress, status
from chatui.conversation.conversation import Conversation
from chatui.conversation.store import models_used
from chatui.errors import UsageError
from chatui.library.adapters.spec import AdapterSpec
from chatui.library.models.catalogue import facts_for
from chatui.library.models.locate import locate_model
from chatui.library.presets import Preset
from chatui.models.pool import ModelPool
from chatui.settings import Loading, Overrides, resolve
from chatui.settings.config import Config
from chatui.settings.shared import SharedSettings
from chatui.tools.toolbox import Toolbox, ToolFlags


@dataclass(frozen=True)
class ModelOptions:
    settings: dict[str, Any]
    """Only those that were given, so that they can outrank other sources."""
    system: str | None
    preset: Preset | None
    template: str | None
    adapters: list[AdapterSpec] | None
    """None leaves a conversation's own."""
    adapter_folders: list[Path]

    @property
    def set_up_a_conversation(self) -> bool:
        return any(each is not None for each in (self.system, self.preset, self.adapters))

    @property
    def message(self) -> str:
        return self.preset.message if self.preset else ""

    @contextmanager
    def open_session(
        self,
        model: str | None,
        conversation: Conversation,
        config: Config,
        *,
        fixed: Overrides | None = None,
        vocabulary_only: bool = False,
        logged: bool = True,
        tools: ToolFlags | None = None,
    ) -> Iterator[Session]:
        """Fetch the model if need be, begin to load it, and apply the options to a conversation."""
        models = ModelPool(
            SharedSettings(config, self.settings, fixed),
            partial(LocalBackend, logged=logged),
            template=self.template,
            adapter_folders=self.adapter_folders,
        )
        with closing(models):
            if model is not None and (endpoint := parse_endpoint(model)):
                models.use(endpoint)
            elif model is not None:
                path = find_model(model, config)
                facts_for(path, remember=logged and not vocabulary_only)
                if draft := resolve(Loading, self.settings).draft:
                    models.settings.flags["model_draft"] = str(find_model(draft, config).absolute())
                size, chosen = conversation.ctx_size, models.get(path)
                if (
                    size
                    and chosen.source == conversation.model
                    and not chosen.remember_window(size)
                ):
                    complain(f"Its window of {size:,} tokens no longer fits in memory.")
                models.use(path, vocabulary_only=vocabulary_only)
            session = Session(models, conversation, Toolbox(config, tools, logged=logged))
            self._set_up(session)
            yield session
            status("Saving the cache…")
            models.close()
            status("")

    def _set_up(self, session: Session) -> None:
        """A flag replaces what a conversation has, and a preset fills in what it lacks."""
        conversation, model, specs = session.conversation, session.models.chosen, self.adapters
        if self.preset and not self.preset.is_only_a_message:
            session.settings.fill_in(self.preset)
            if specs is None and self.preset.adapters and not conversation.adapters:
                specs = list(self.preset.adapters)
        if self.system is not None:
            conversation.system = self.system
        if specs and model is None:
            raise UsageError("Adapters are made for one model.", "Give it as MODEL.")
        if specs is not None:
            with file_progress() as report:
                chosen = [session.model.adapters.choose(spec, report) for spec in specs]
            for adapter in chosen:
                if remark := session.model.adapters.remark(adapter):
                    complain(f"{adapter.name}: {remark}")
            conversation.switch_adapters(model.source if model else conversation.adapters_owner)
            conversation.adapters = tuple({adapter.path: adapter for adapter in chosen}.values())


def find_model(name: str, config: Config, *, download: bool = True) -> Path:
    folders = config.library.model_dirs
    with file_progress() as report:
        return locate_model(name, report, folders=folders, used=models_used, download=download)


def read_config() -> Config:
    config = Config()
    for mistake in config.mistakes:
        complain(f"chatui: {mistake}")
    return config
