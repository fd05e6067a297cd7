"""Checks what a script passes, before anything is done with it."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from chatui import limits
from chatui.attachments.mentions import exists, is_glob
from chatui.chat.settings import knowledge_path
from chatui.conversation.parts import Parts, from_text
from chatui.conversation.store import check_name
from chatui.errors import UsageError, did_you_mean
from chatui.files.text import valid_unicode
from chatui.library.adapters.spec import AdapterSpec, parse_spec
from chatui.protocol.messages import MAX_LOGPROBS, Constraint
from chatui.settings import PER_CONVERSATION, AnswerFormat, Loading, checked, resolve, schema
from chatui.tools.functions import FunctionTools

PathName = str | os.PathLike[str]
PathNames = PathName | Iterable[PathName]

_SECTIONS = (Loading, *PER_CONVERSATION)
_OWN = ("model", "name", "system", "adapters", "tools")


@dataclass
class Changes:
    """What the constructor or `set` asks for. None leaves a field as it is."""

    settings: dict[str, Any]
    """Here None removes one."""
    model: str | None = None
    name: str | None = None
    system: str | None = None
    adapters: list[AdapterSpec] | None = None
    tools: FunctionTools | None = None


def read_changes(given: Mapping[str, Any]) -> Changes:
    changes = Changes({n: _setting(n, value) for n, value in given.items() if n not in _OWN})
    check_together({name: value for name, value in changes.settings.items() if value is not None})
    if "model" in given:
        changes.model = _path("model", given["model"])
    if "name" in given:
        changes.name = check_name(text("name", given["name"]))
    if "system" in given:
        changes.system = text("system", "" if given["system"] is None else given["system"])
    if "adapters" in given:
        names = _paths("adapters", given["adapters"])
        changes.adapters = [parse_spec(name) for name in names if name != "none"]
    if "tools" in given:
        functions = () if given["tools"] is None else given["tools"]
        if isinstance(functions, str) or not isinstance(functions, Iterable):
            raise UsageError(f"tools must be a list of functions, not {_shown(functions)}.")
        changes.tools = FunctionTools(functions)
    return changes


def check_together(settings: Mapping[str, Any]) -> None:
    checked(settings, *_SECTIONS)
    Constraint.of(resolve(AnswerFormat, settings))


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{name} must be a string, not {_shown(value)}.")
    if len(value) > limits.TEXT:
        raise limits.exceeded(name, limits.TEXT)
    return valid_unicode(value)


def message(value: object, files: list[str]) -> Parts:
    words = text("text", value)
    if not (words.strip() or files):
        raise UsageError("There is nothing to send: text is empty.")
    return from_text(words)


def attachments(value: object) -> list[str]:
    names = _paths("attach", value)
    for name in names:
        if not (exists(name) or is_glob(name)):
            raise UsageError(f"There is no file {name} to attach.")
    return names


def logprobs(value: object) -> int | None:
    if value is None or (type(value) is int and 0 <= value <= MAX_LOGPROBS):
        return value
    raise UsageError(f"logprobs must be from 0 to {MAX_LOGPROBS}, not {_shown(value)}.")


def _setting(name: str, value: Any) -> object:
    known = schema(*_SECTIONS)
    if name not in known:
        hint = did_you_mean(name, (*_OWN, *known))
        raise UsageError(f"A chat has no setting called {name}.", hint)
    if value is None:
        return None
    if name == "knowledge":
        return tuple(map(knowledge_path, _paths(name, value)))
    if name == "json_schema" and isinstance(value, dict):
        try:
            value = json.dumps(value)
        except (TypeError, ValueError) as error:
            raise UsageError(f"json_schema is not JSON: {error}.") from None
    return known[name].parse(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _path(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise UsageError(f"{name} must be a name or a path, not {_shown(value)}.")
    return os.fsdecode(value)


def _paths(name: str, value: object) -> list[str]:
    if value is None:
        return []
    is_one = isinstance(value, str | bytes) or not isinstance(value, Iterable)
    return [_path(name, each) for each in ([value] if is_one else value)]  # type: ignore[attr-defined]


def _shown(value: object) -> str:
    return repr(value)[:60]
