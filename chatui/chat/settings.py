"""The settings as one conversation has them, and changes to them at any scope."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from chatui.conversation.conversation import Conversation
from chatui.errors import ChatuiError, UsageError
from chatui.files.text import argument_text, read_text, valid_unicode
from chatui.library.presets import Preset
from chatui.models.pool import ModelPool
from chatui.protocol.messages import Constraint
from chatui.settings import Overrides, Sampling, Setting, resolve, schema
from chatui.settings.layers import Layers, Source, origins, ranked

SHARED_BY_SIDES = ("recall", "knowledge")


class ConversationSettings:
    def __init__(self, models: ModelPool, conversation: Conversation) -> None:
        self._models = models
        self._conversation = conversation
        self.overridden_flags: set[str] = set()
        """The flags that a later choice has replaced in this conversation."""

    def for_conversation(self, conversation: Conversation) -> "ConversationSettings":
        """With the same flags waived."""
        settings = ConversationSettings(self._models, conversation)
        settings.overridden_flags = set(self.overridden_flags)
        return settings

    def layers(self) -> Layers:
        model = self._models.chosen
        layers = dict(model.layers() if model else self._models.settings.layers(""))
        layers[Source.FLAG] = {
            n: v for n, v in layers[Source.FLAG].items() if n not in self.overridden_flags
        }
        layers[Source.CONVERSATION] = {
            **(model.remembered if model else {}),
            **self._conversation.settings,
        }
        layers[Source.PRESET] = self._conversation.preset.settings
        return layers

    def sampling(self) -> Sampling:
        return resolve(Sampling, *ranked(self.layers()))

    def origins(self, setting: Setting) -> list[tuple[Source, Any]]:
        return origins(setting, self.layers())

    def value(self, setting: Setting) -> Any:
        return self.origins(setting)[0][1]

    def given_window(self) -> int:
        """The size that a flag has asked for, or else 0."""
        return int(self.layers()[Source.FLAG].get("ctx_size", 0))

    def chosen(self) -> Overrides:
        """The sampling values that this conversation has and another might not."""
        layers = self.layers()
        own = (layers[source] for source in (Source.FLAG, Source.CONVERSATION, Source.PRESET))
        names = {name for layer in own for name in layer}
        return {name: self.value(s) for name, s in schema(Sampling).items() if name in names}

    def check(self, setting: Setting, value: object, scope: Source) -> None:
        """Refuse a change that would leave settings which don't go together. None removes one."""
        layers = {source: dict(layer) for source, layer in self.layers().items()}
        layers[Source.FLAG].pop(setting.name, None)
        layers[scope].pop(setting.name, None)
        if value is not None:
            layers[scope][setting.name] = value
            resolve(setting.section, {setting.name: value})  # type: ignore[type-var]
        resolved = resolve(setting.section, *ranked(layers))  # type: ignore[type-var]
        if setting.is_file and isinstance(resolved, Sampling):
            constraint_of(resolved)

    def change(self, setting: Setting, value: object, scope: Source) -> None:
        """It replaces a flag's value too. None removes the scope's own."""
        self.check(setting, value, scope)
        if self._conversation.comparison_entry() and setting.name in SHARED_BY_SIDES:
            cause = (
                f"All sides answer one message with its passages, so {setting.name} can't differ."
            )
            raise ChatuiError(cause, "Set it outside the comparison.")
        if setting.is_file and isinstance(value, str) and os.path.exists(value):
            value = os.path.abspath(value)  # It is kept for runs in other folders.
        elif setting.name == "knowledge" and isinstance(value, tuple):
            known = self.sampling().knowledge  # One of those may be away just now.
            value = tuple(path if path in known else knowledge_path(path) for path in value)
        shared, conversation, name = self._models.settings, self._conversation, setting.name
        if name == "ctx_size" and self._models.chosen:
            conversation.ctx_size, self._models.chosen.remembered = 0, {}
        if scope in (Source.MODEL, Source.EVERYTHING):
            shared.store(
                scope, self._models.chosen.name if self._models.chosen else "", {name: value}
            )
        elif scope is Source.CONVERSATION:
            conversation.settings = _with(conversation.settings, name, value)
        elif scope is Source.PRESET:
            settings = _with(conversation.preset.settings, name, value)
            conversation.preset = replace(conversation.preset, settings=settings)
        if scope in (Source.CONVERSATION, Source.PRESET):
            self.overridden_flags.add(name)
        else:
            shared.flags.pop(name, None)
        conversation.save()

    def reset(self, setting: Setting) -> None:
        """Remove the value that is in force, so that the next one down applies."""
        source = self.origins(setting)[0][0]
        if source in (Source.MODEL_FILE, Source.DEFAULT):
            raise ChatuiError(f"{setting.name} has not been changed.")
        self.change(setting, None, source)

    def fill_in(self, preset: Preset) -> None:
        """Apply a preset under what the conversation and the flags already say."""
        self._conversation.preset = preset.applied
        self._conversation.system = self._conversation.system or preset.system
        self._conversation.tools = self._conversation.tools or preset.tools or ()

    def adopt(self, preset: Preset) -> list[str]:
        """Returns the names of the conversation's own values that the preset's have replaced."""
        conversation = self._conversation
        replaced = [name for name in conversation.settings if name in preset.settings]
        conversation.system, conversation.preset = preset.system, preset.applied
        conversation.settings = {
            name: value
            for name, value in conversation.settings.items()
            if name not in preset.settings
        }
        conversation.tools = conversation.tools if preset.tools is None else preset.tools
        self.overridden_flags |= set(preset.settings)
        return replaced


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


def constraint_of(sampling: Sampling) -> Constraint | None:
    """The schema or grammar. Its file is read for each reply, so that an edit applies at once."""
    if sampling.json_schema.lstrip().startswith("{"):
        return Constraint("schema", sampling.json_schema, "The JSON schema")
    if sampling.json_schema:
        return Constraint("schema", read_text(Path(sampling.json_schema)), sampling.json_schema)
    if sampling.grammar_file:
        source = read_text(Path(sampling.grammar_file))
        return Constraint("grammar", source.rstrip() + "\n", sampling.grammar_file)
    return None
