"""The settings as one conversation has them, and changes to them at any scope."""

import os
from dataclasses import replace
from typing import Any

from chatui.conversation.changes import SetupChange
from chatui.conversation.conversation import Conversation
from chatui.errors import ChatuiError, UsageError
from chatui.files.text import argument_text, valid_unicode
from chatui.library.presets import Preset, load_presets
from chatui.models.pool import ModelChoice
from chatui.protocol.messages import Constraint
from chatui.settings import (
    PER_CONVERSATION,
    AnswerFormat,
    ChatOptions,
    Overrides,
    Setting,
    resolve,
    schema,
)
from chatui.settings.layers import Layers, Source, origins, ranked
from chatui.settings.schema import Section


class ChatSettings:
    def __init__(self, models: ModelChoice, conversation: Conversation) -> None:
        self._models = models
        self._conversation = conversation
        self.shared = models.pool.settings
        self.overridden_flags: frozenset[str] = frozenset()
        """The flags that a later choice has replaced in this conversation."""

    def layers(self) -> Layers:
        model = self._models.chosen
        layers = dict(model.layers() if model else self.shared.layers(""))
        layers[Source.FLAG] = {
            n: v for n, v in layers[Source.FLAG].items() if n not in self.overridden_flags
        }
        layers[Source.CONVERSATION] = {
            **(model.remembered if model else {}),
            **self._conversation.settings,
        }
        layers[Source.PRESET] = self._conversation.preset.settings
        return layers

    def values(self) -> dict[str, Any]:
        """Every setting that has been given a value, with the one that is in force."""
        return {n: v for layer in reversed(ranked(self.layers())) for n, v in layer.items()}

    def get(self, section: type[Section]) -> Section:
        return resolve(section, self.values())

    @property
    def options(self) -> ChatOptions:
        return self.get(ChatOptions)

    def origins(self, setting: Setting) -> list[tuple[Source, Any]]:
        return origins(setting, self.layers())

    def value(self, setting: Setting) -> Any:
        return self.origins(setting)[0][1]

    def given_window(self) -> int:
        """The size that a flag has asked for, or else 0."""
        return int(self.layers()[Source.FLAG].get("ctx_size", 0))

    def chosen(self) -> Overrides:
        """The values that this conversation has and another might not."""
        layers = self.layers()
        own = (layers[source] for source in (Source.FLAG, Source.CONVERSATION, Source.PRESET))
        names = {name for layer in own for name in layer}
        known = schema(*PER_CONVERSATION)
        return {name: self.value(s) for name, s in known.items() if name in names}

    def check(self, setting: Setting, value: object, scope: Source) -> None:
        """Refuse a change that would leave settings which don't go together. None removes one."""
        layers = {source: dict(layer) for source, layer in self.layers().items()}
        layers[Source.FLAG].pop(setting.name, None)
        layers[scope].pop(setting.name, None)
        if value is not None:
            layers[scope][setting.name] = value
            resolve(setting.section, {setting.name: value})
        resolved = resolve(setting.section, *ranked(layers))
        if isinstance(resolved, AnswerFormat):
            Constraint.of(resolved)

    def change(self, setting: Setting, value: object, scope: Source) -> None:
        """It replaces a flag's value too. None removes the scope's own."""
        self.check(setting, value, scope)
        conversation = self._conversation
        model = self._models.chosen
        name = setting.name
        character = self._unedited_character() if name == "user_name" else None
        if conversation.comparison_entry() and setting.section is ChatOptions:
            cause = f"All sides of a comparison share the {name} setting."
            raise ChatuiError(cause, "Set it outside the comparison.")
        if setting.is_file and isinstance(value, str) and os.path.exists(value):
            value = os.path.abspath(value)  # It is kept for runs in other folders.
        elif name == "knowledge" and isinstance(value, tuple):
            known = self.options.knowledge  # One of those may be away just now.
            value = tuple(path if path in known else knowledge_path(path) for path in value)
        if scope in (Source.MODEL, Source.EVERYTHING):
            self.shared.store(scope, model.name if model else "", {name: value})
        elif scope is Source.CONVERSATION:
            conversation.set_setup(settings=_with(conversation.settings, name, value))
        elif scope is Source.PRESET:
            settings = _with(conversation.preset.settings, name, value)
            conversation.set_setup(preset=replace(conversation.preset, settings=settings))
        if scope in (Source.CONVERSATION, Source.PRESET):
            self.overridden_flags |= {name}
        else:
            self.shared.flags.pop(name, None)
        if name == "ctx_size":
            self.forget_window()
        if character:
            renamed = self.personalised(character)
            applied = replace(conversation.preset, character=renamed.character)
            conversation.set_setup(system=renamed.system, preset=applied)

    def _unedited_character(self) -> Preset | None:
        """The preset of the conversation's character, if the system prompt is still that one's."""
        preset = load_presets().good.get(self._conversation.preset.name)
        if preset and preset.character:
            return preset if self.personalised(preset).system == self._conversation.system else None
        return None

    def forget_window(self) -> None:
        """Have the size that the conversation was last given no longer apply."""
        if self._models.chosen:
            self._models.chosen.remembered = {}
            self._conversation.note_model(self._conversation.model, ctx_size=0)
            self._conversation.save()

    def reset(self, setting: Setting) -> None:
        """Remove the value that is in force, so that the next one down applies."""
        source = self.origins(setting)[0][0]
        if source in (Source.MODEL_FILE, Source.DEFAULT):
            raise ChatuiError(f"{setting.name} has not been changed.")
        self.change(setting, None, source)

    def personalised(self, preset: Preset) -> Preset:
        """With the name that the user has here, or else the one that the preset gives them."""
        layers = {**self.layers(), Source.PRESET: preset.settings}
        return preset.for_user(resolve(ChatOptions, *ranked(layers)).user_name)

    def adopt(self, preset: Preset) -> SetupChange:
        """The preset's values replace the conversation's own, and the flags'."""
        conversation = self._conversation
        preset = self.personalised(preset)
        self.overridden_flags |= set(preset.settings)
        return conversation.set_setup(
            system=preset.system,
            preset=preset.applied,
            settings={n: v for n, v in conversation.settings.items() if n not in preset.settings},
            tools=conversation.tools if preset.tools is None else preset.tools,
        )


def _with(values: Overrides, name: str, value: object) -> dict[str, Any]:
    return {n: v for n, v in {**values, name: value}.items() if v is not None}


def knowledge_path(name: str) -> str:
    """As it is kept, for runs in other folders."""
    path = os.path.abspath(os.path.expanduser(name))
    if not (name and (os.path.isdir(path) or os.path.isfile(path))):
        raise UsageError(
            f"There is no folder or file {name or 'with an empty name'} to recall from."
        )
    if valid_unicode(path) != path:
        raise UsageError(f"The name {argument_text(name)} is not Unicode.", "Rename it.")
    return path
