"""Set-ups to start from: a system prompt in Markdown, under optional YAML front matter."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from chatui.errors import ChatuiError, UsageError, did_you_mean
from chatui.files.text import read_text, valid_unicode, write_text
from chatui.library.adapters.spec import AdapterSpec, parse_spec
from chatui.library.characters import Character, parse_character
from chatui.library.registry import Registry, user_folder
from chatui.protocol.dialogue import Adapter
from chatui.settings import PER_CONVERSATION, Overrides, checked, find_setting, schema

_FOLDER = "prompts"
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$\n?", re.MULTILINE)
_TEXT_KEYS = ("description", "character", "card")
_ADAPTER_KEYS = ("adapters", "lora", "control_vector")
_LONGEST_FRONT_MATTER = 50_000
_NAME = re.compile(r"\w[\w .+-]{0,59}")


@dataclass(frozen=True)
class AppliedPreset:
    """What a conversation keeps of a preset, so that later edits to the file leave it alone."""

    name: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    character: Character | None = None

    @property
    def greeting(self) -> str:
        return self.character.greeting if self.character else ""


@dataclass(frozen=True)
class Preset:
    name: str
    system: str
    description: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    adapters: tuple[AdapterSpec, ...] | None = None
    """None leaves a conversation's own."""
    tools: tuple[str, ...] | None = None
    """Patterns of the tools to switch on, or None likewise."""
    message: str = ""
    """A user's message, to send as it is or to add to."""
    character: Character | None = None
    card: str = ""
    """A digest of the character card that it was imported from."""

    @property
    def is_only_a_message(self) -> bool:
        """Such a one leaves the conversation's set-up alone."""
        sets_up = self.system or self.settings or (self.adapters, self.tools) != (None, None)
        return bool(self.message) and not (sets_up or self.character)

    @property
    def applied(self) -> AppliedPreset:
        return AppliedPreset(self.name, self.settings, self.character)

    def for_user(self, user: str) -> "Preset":
        """A character's, with `{{user}}` and `{{char}}` filled in. Any other stays as it is."""
        if self.character is None:
            return self
        system = self.character.with_names(self.system, user)
        return replace(self, system=system, character=self.character.for_user(user))


def load_presets() -> Registry[Preset]:
    return Registry[Preset]("preset").fill(_FOLDER, ".md", _read)


def _read(name: str, path: Path) -> Preset:
    return parse_preset(name, read_text(path), path)


def preset_path(name: str) -> Path:
    """Where the user's preset of that name is, or would be."""
    if not _NAME.fullmatch(name):
        raise UsageError("A name has letters, digits, spaces and . + - _, up to 60 of them.")
    return user_folder(_FOLDER) / f"{name}.md"


def save_preset(path: Path, text: str) -> None:
    parse_preset(path.stem, text, path)
    write_text(path, text.rstrip("\n") + "\n")


def preset_text(
    system: str, settings: Overrides, adapters: Sequence[Adapter], tools: Sequence[str] = ()
) -> str:
    import yaml

    front = {name: list(v) if isinstance(v, tuple) else v for name, v in settings.items()}
    if adapters:
        front["adapters"] = [
            f"{a.path}:{a.scale:g}" + (f":{a.layers[0]}-{a.layers[1]}" if a.layers else "")
            for a in adapters
        ]
    if tools:
        front["tools"] = list(tools)
    matter = yaml.safe_dump(front, allow_unicode=True, sort_keys=False) if front else ""
    return f"---\n{matter}---\n{system}\n" if front or system.startswith("---") else f"{system}\n"


def parse_preset(name: str, text: str, path: Path) -> Preset:
    if not (opening := _OPENING.match(text)):
        return Preset(name, text.strip())
    closing = _CLOSING.search(text, opening.end(), _LONGEST_FRONT_MATTER)
    first_line = opening[0].count("\n") + 1
    if not closing:
        cause = f"{path}, line {first_line - 1}: The front matter that starts here never ends."
        raise ChatuiError(cause, "Close it with a line of ---.")
    texts = dict.fromkeys(_TEXT_KEYS, "")
    message = ""
    settings = {}
    tools = None
    adapters: tuple[AdapterSpec, ...] | None = None
    for key, value, line in _entries(text[opening.end() : closing.start()], first_line, path):
        values = value if isinstance(value, list) else [value]
        try:
            if key in texts:
                texts[key] = " ".join(values)
            elif key == "message":
                message = "\n".join(values).strip()
            elif key == "tools":
                tools = tuple(text for text in values if text not in ("", "none"))
            elif key in _ADAPTER_KEYS:
                specs = (_beside(parse_spec(text), path) for text in values if text != "none")
                adapters = (*(adapters or ()), *specs)
            else:
                if key == "knowledge":
                    value = [_neighbour(text, path) for text in values if text not in ("", "none")]
                elif key in schema(*PER_CONVERSATION) and schema(*PER_CONVERSATION)[key].is_file:
                    value = _neighbour(values[0] if values else "", path)
                settings[key] = _setting_value(key, value)
        except ChatuiError as error:
            raise ChatuiError(f"{path}, line {line}: {error.cause}", error.hint) from None
    system = text[closing.end() :]
    character = None
    if texts["character"]:
        try:
            system, character = parse_character(texts["character"], system)
        except ChatuiError as error:
            raise ChatuiError(f"{path}: {error.cause}", error.hint) from None
    return Preset(
        name,
        system.strip(),
        texts["description"],
        settings,
        adapters,
        tools,
        message,
        character,
        texts["card"],
    )


def _entries(matter: str, first_line: int, path: Path) -> list[tuple[str, str | list[str], int]]:
    """Each key, value and line. Values stay text, so that `off` and `no` mean what they say."""
    import yaml

    def mistake(line: int, cause: str) -> ChatuiError:
        hint = "Front matter has a name: value on each line. Quote a value that has : or # in it."
        return ChatuiError(f"{path}, line {first_line + line}: {cause}.", hint)

    try:
        root = yaml.compose(matter, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None)
        raise mistake(mark.line if mark else 0, f"Not YAML: {problem or 'unreadable'}") from None
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise mistake(root.start_mark.line, "This is not a name and a value")
    entries: list[tuple[str, str | list[str], int]] = []
    for key, node in root.value if root else ():
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not all(isinstance(each, yaml.ScalarNode) for each in (key, *items)):
            raise mistake(key.start_mark.line, "A value is a word, a number or a list of them")
        texts = [valid_unicode(item.value) for item in items]
        value = texts if isinstance(node, yaml.SequenceNode) else texts[0]
        entries.append((key.value.replace("-", "_"), value, first_line + key.start_mark.line))
    return entries


def _setting_value(name: str, value: object) -> object:
    if name not in schema(*PER_CONVERSATION):
        with contextlib.suppress(UsageError):
            hint = f"Put {find_setting(name).name} in the config file."
            raise ChatuiError("A preset can't set what all conversations share.", hint)
        known = (*_TEXT_KEYS, "message", "tools", *_ADAPTER_KEYS, *schema(*PER_CONVERSATION))
        raise UsageError(f"There is no setting called {name}.", did_you_mean(name, known))
    return checked({name: value}, *PER_CONVERSATION)[name]


def _beside(spec: AdapterSpec, preset: Path) -> AdapterSpec:
    return spec._replace(source=_neighbour(spec.source, preset))


def _neighbour(name: str, preset: Path) -> str:
    """A relative path is the preset's neighbour, if there is such a file."""
    return str(preset.parent / name) if name and os.path.exists(preset.parent / name) else name
