"""Tools as a model is told about them, in the shape of the OpenAI API."""

import json
import secrets
import string
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from chatui import limits
from chatui.errors import UsageError
from chatui.files.text import valid_unicode

Definition = dict[str, Any]
"""A tool's `name`, `description` and `parameters`."""

_SHAPE = 'Each is like {"type": "function", "function": {"name": …, "parameters": {…}}}.'


class ToolCall(Struct, frozen=True):
    """A reply's request to run a tool. `arguments` is JSON."""

    id: str
    name: str
    arguments: str

    def values(self) -> dict[str, Any] | None:
        """None unless the arguments are an object."""
        try:
            values = json.loads(dump(json.loads(self.arguments.strip() or "{}")))
        except (ValueError, RecursionError):
            return None
        return values if isinstance(values, dict) else None

    @property
    def meaning(self) -> str:
        """The same however a client has spaced, ordered or rounded the arguments' JSON."""
        values = json.loads(dump(self.values() or {}), parse_float=_plain_number)
        return json.dumps([self.name, values], sort_keys=True)

    def as_api(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function}


class ToolChoice(Struct, frozen=True):
    required: bool = False
    name: str = ""
    """The only tool that may be called."""
    parallel: bool = True


def _plain_number(digits: str) -> float:
    """JavaScript writes 1.0 back as 1."""
    number = float(digits)
    return int(number) if number.is_integer() else number


def new_call_id() -> str:
    """Mistral's templates take nothing but nine letters and digits."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


def dump(value: object) -> str:
    """JSON in which no escape can hide a control token."""
    return valid_unicode(json.dumps(value, ensure_ascii=False))


def encode_tools(definitions: Sequence[Definition]) -> str:
    """As a request carries them: empty for none."""
    return dump([{"type": "function", "function": d} for d in definitions]) if definitions else ""


def decode_tools(tools: str) -> list[Definition]:
    return [tool["function"] for tool in json.loads(tools or "[]")]


def read_tools(document: object, source: str) -> list[Definition]:
    if not isinstance(document, list):
        raise UsageError(f"{source} must be a list of tools.", _SHAPE)
    if len(document) > limits.TOOLS:
        raise UsageError(f"{source} has {len(document):,} tools; the limit is {limits.TOOLS}.")
    found: dict[str, Definition] = {}
    for number, tool in enumerate(document, 1):
        match tool.get("function", tool) if isinstance(tool, dict) else None:
            case {"name": str(name), **rest} if name and name.isprintable() and name not in found:
                description = rest.get("description") or ""
                schema = rest.get("parameters") or {}
                if isinstance(description, str) and isinstance(schema, dict):
                    found[name] = definition(name, description, schema)
                    continue
        raise UsageError(f"Tool {number} of {source} is not a function with its own name.", _SHAPE)
    return list(found.values())


def definition(name: str, description: str, schema: dict[str, Any]) -> Definition:
    """With all that chat templates take for granted."""
    schema = schema | {"type": schema.get("type", "object")}
    if not isinstance(schema.get("properties"), dict):
        schema["properties"] = {}
    return {"name": name, "description": description, "parameters": schema}


def read_choice(choice: object, parallel: object, tools: Sequence[Definition]) -> ToolChoice:
    if not isinstance(parallel, bool):
        raise UsageError("parallel_tool_calls must be true or false.")
    match choice:
        case "auto" | "none":
            return ToolChoice(parallel=parallel)
        case "required" if tools:
            return ToolChoice(True, parallel=parallel)
        case {"function": {"name": name}} if any(tool["name"] == name for tool in tools):
            return ToolChoice(True, name, parallel=False)
    raise UsageError("tool_choice must be auto or none; or with tools, required or one of them.")
