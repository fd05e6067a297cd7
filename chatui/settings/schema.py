"""Reads the sections as a list of settings, each of which can check and show its values."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from chatui.errors import UsageError, did_you_mean
from chatui.settings import fields
from chatui.settings.conversation import AnswerFormat, ChatOptions, Decoding, Reasoning, Sampling
from chatui.settings.sections import Appearance, Library, Loading

Section = TypeVar("Section", bound=msgspec.Struct)
AnySection = type[msgspec.Struct]
Overrides = Mapping[str, Any]
"""Values by setting name, from one source, such as the flags or a conversation."""

PER_REQUEST = (Sampling, Reasoning, Decoding)
"""The sections that a request to `serve` or a line of a batch may set."""
PER_CONVERSATION = (Sampling, Reasoning, AnswerFormat, Decoding, ChatOptions)

_GROUPS: dict[AnySection, str] = {
    Reasoning: fields.REASONING,
    ChatOptions: fields.CONTEXT,
    Loading: fields.CONTEXT,
    Appearance: "Appearance",
}
_SWITCH = {"on": True, "yes": True, "true": True, "off": False, "no": False, "false": False}


@dataclass(frozen=True)
class Setting:
    """One field of a section."""

    section: AnySection
    name: str
    annotation: Any
    default: Any

    @property
    def type(self) -> Any:
        return get_args(self.annotation)[0]

    @property
    def _meta(self) -> Any:
        return get_args(self.annotation)[1]

    @property
    def help(self) -> str:
        return str(self._meta.description)

    @property
    def group(self) -> str:
        """The screen that it is on."""
        return str(self._meta.extra["group"] or _GROUPS.get(self.section, fields.SAMPLING))

    @property
    def flags(self) -> tuple[str, ...]:
        return (*self._meta.extra["flags"], "--" + self.name.replace("_", "-"))

    @property
    def metavar(self) -> str:
        return str(self._meta.extra["metavar"])

    @property
    def repeatable(self) -> bool:
        return get_origin(self.type) is tuple

    @property
    def is_file(self) -> bool:
        """Whether it names something on this machine."""
        return self.name in ("json_schema", "grammar_file", "knowledge")

    @property
    def choices(self) -> tuple[Any, ...]:
        if get_origin(self.type) is Literal:
            return get_args(self.type)
        return (False, True) if self.type is bool else ()

    @property
    def allowed(self) -> str:
        """The values that it takes, in words."""
        if self.type is bool:
            return "true or false"
        if self.choices:
            return "one of " + ", ".join(self.choices)
        if self.type in (int, float):
            kind = "a whole number" if self.type is int else "a number"
            return f"{kind} from {self._meta.ge} to {self._meta.le}"
        if self.metavar == "DURATION":
            return "a duration"
        if self.metavar == "JSON":
            return "a JSON object"
        return 'text, or a list like ["a", "b"]' if self.repeatable else "text"

    def from_flags(self, *typed: str) -> Any:
        """The checked value of a flag, given once for each item if it is repeatable."""
        if self.repeatable and self.is_file:
            return self.parse(list(typed))
        if self.repeatable:
            return self.parse([text.replace("\\n", "\n").replace("\\t", "\t") for text in typed])
        return self.parse(typed[0])

    def read(self, typed: str) -> Any:
        """The checked value of a line that a user typed, which may be what `show` gave."""
        if self.repeatable and (typed == "[]" or typed.startswith('["')):
            try:
                return self.parse(json.loads(typed))
            except (ValueError, RecursionError):
                raise self._refusal(typed) from None
        typed = "" if typed == '""' else typed
        return self.from_flags(typed if self.repeatable else typed.strip())

    def show(self, value: Any) -> str:
        if self.repeatable or self.type is bool or value == "":
            return json.dumps(value, ensure_ascii=False)
        return f"{value:.10g}" if self.type is float else str(value)

    def parse(self, value: object) -> Any:
        """The checked value, converted if need be."""
        try:
            return msgspec.convert(self._lenient(value), self.annotation, strict=False)
        except (ValueError, OverflowError):
            raise self._refusal(value) from None

    def _lenient(self, value: object) -> object:
        if isinstance(value, bool) and "on" in self.choices:
            return "on" if value else "off"
        if isinstance(value, dict) and self.metavar == "JSON":
            return json.dumps(value, default=str)
        if type(value) in (int, float) and self.metavar == "DURATION":
            return str(value)
        if not isinstance(value, str):
            return value
        if self.type is float:
            return float(value)  # Also takes ".5", which JSON's grammar doesn't.
        if self.type is int and (thousands := re.fullmatch(r"(\d{1,6}(\.\d+)?)[kK]", value)):
            return round(float(thousands[1]) * 1024)
        if self.type is bool:
            return _SWITCH.get(value.lower(), value)
        return [value] if self.repeatable else value

    def _refusal(self, value: object) -> UsageError:
        shown = json.dumps(value, default=str) if isinstance(value, dict) else str(value)
        return UsageError(f"{self.name} must be {self.allowed}, not {shown[:60] or 'empty'}.")


@cache
def schema(*sections: AnySection) -> dict[str, Setting]:
    found = {}
    for section in sections:
        hints = get_type_hints(section, include_extras=True)
        for field in msgspec.structs.fields(section):
            found[field.name] = Setting(section, field.name, hints[field.name], field.default)
    return found


def settings() -> dict[str, Setting]:
    """Those of every section. No two have the same name."""
    return schema(*PER_CONVERSATION, Loading, Library, Appearance)


def find_setting(name: str) -> Setting:
    """By its name, or by its long flag."""
    if setting := settings().get(name.lstrip("-").replace("-", "_")):
        return setting
    raise UsageError(f"There is no setting called {name}.", did_you_mean(name, settings()))


def resolve(section: type[Section], *layers: Overrides) -> Section:
    """The section's values, each from the first layer that has it, or else its default."""
    values = {}
    for layer in reversed(layers):
        for name, setting in schema(section).items():
            if name in layer:
                values[name] = setting.parse(layer[name])
    return section(**values)


def checked(values: Overrides, *sections: AnySection) -> dict[str, Any]:
    """Those of the values that belong to these sections, parsed, and known to go together."""
    resolved: dict[str, Any] = {}
    for section in sections:
        resolved |= msgspec.structs.asdict(resolve(section, values))
    return {name: resolved[name] for name in values if name in resolved}


def changed(*sections: msgspec.Struct) -> dict[str, Any]:
    """The values that are not at their defaults."""
    return {
        name: getattr(section, name)
        for section in sections
        for name, setting in schema(type(section)).items()
        if getattr(section, name) != setting.default
    }
