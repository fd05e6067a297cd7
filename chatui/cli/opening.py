"""From a command's options to a chat whose model is loading."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chatui.chat import opening
from chatui.chat.app import App
from chatui.chat.chat import Chat
from chatui.cli.console import complain, file_progress, print_warnings, status
from chatui.conversation.conversation import Conversation
from chatui.conversation.store import ConversationStore
from chatui.errors import UsageError
from chatui.library.adapters.spec import AdapterSpec
from chatui.library.models.catalogue import facts_for
from chatui.library.presets import Preset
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
    def open_chat(
        self,
        model: str | None,
        conversation: Conversation,
        config: Config,
        *,
        store: ConversationStore | None = None,
        interactive: bool = False,
        fixed: Overrides | None = None,
        vocabulary_only: bool = False,
        logged: bool = True,
        background: bool = False,
        uncapped: bool = False,
        tools: ToolFlags | None = None,
    ) -> Iterator[Chat]:
        """Fetch the model if need be, begin to load it, and apply the options to a conversation."""
        settings = SharedSettings(config, self.settings, fixed, uncapped=uncapped)
        pool = opening.local_pool(
            settings,
            logged=logged,
            background=background,
            template=self.template,
            adapter_folders=self.adapter_folders,
        )
        with closing(pool):
            app = App(pool, store, Toolbox(config, tools, logged=logged), interactive=interactive)
            chat = Chat(app, conversation)
            if model is not None:
                with file_progress() as report:
                    source = opening.find_source(model, config, report)
                if isinstance(source, Path):
                    facts_for(source, remember=logged and not vocabulary_only)
                    if draft := resolve(Loading, self.settings).draft:
                        settings.flags["model_draft"] = str(find_model(draft, config).absolute())
                with chat.events.listening(print_warnings):
                    opening.start_model(chat, source, vocabulary_only=vocabulary_only)
            self._set_up(chat)
            yield chat
            status("Saving the cache…")
            pool.close()
            status("")

    def _set_up(self, chat: Chat) -> None:
        """A flag replaces what a conversation has, and a preset fills in what it lacks."""
        conversation = chat.conversation
        specs = self.adapters
        changes: dict[str, Any] = {}
        if (preset := self.preset) and not preset.is_only_a_message:
            preset = chat.settings.personalised(preset)
            changes["preset"] = preset.applied
            changes["system"] = conversation.system or preset.system
            changes["tools"] = conversation.tools or preset.tools or ()
            if specs is None and preset.adapters and not conversation.adapters:
                specs = list(preset.adapters)
        if self.system is not None:
            changes["system"] = self.system
        if specs and chat.models.chosen is None:
            raise UsageError("Adapters are made for one model.", "Give it as MODEL.")
        if specs is not None:
            with file_progress() as report:
                chosen = [chat.model.adapters.choose(spec, report) for spec in specs]
            for adapter in chosen:
                if remark := chat.model.adapters.remark(adapter):
                    complain(f"{adapter.name}: {remark}")
            if chat.models.chosen:
                conversation.switch_adapters(chat.model.source)
            changes["adapters"] = tuple({adapter.path: adapter for adapter in chosen}.values())
        if changes:
            conversation.set_setup(**changes)


def find_model(name: str, config: Config, *, download: bool = True) -> Path:
    with file_progress() as report:
        return opening.find_model(name, config, report, download=download)


def read_config() -> Config:
    config = Config()
    for mistake in config.mistakes:
        complain(f"chatui: {mistake}")
    return config
