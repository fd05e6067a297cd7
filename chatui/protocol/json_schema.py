"""Turns a JSON schema into a grammar with llguidance, or says where it can't be."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from chatui.errors import UsageError
from chatui.protocol.messages import Constraint

# With free spacing, a model can write blanks for ever.
LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# Else a model that spells ³ as an escape is forced into the escape of a control character.
LAYOUT["json_allow_general_unicode_escapes"] = True
_DEFINITIONS = ("$defs", "definitions")
_BY_NAME = ("properties", "patternProperties", *_DEFINITIONS)
_IN_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_ALONE = ("items", "additionalProperties")
_SHAPING = {"type", "$ref", "enum", "const", "pattern", "not", "if", *_BY_NAME, *_IN_LISTS, *_ALONE}
_MOST_PARTS_TRIED = 500


def read_schema(constraint: Constraint) -> dict[str, Any]:
    """Also takes the `{"name", "schema"}` in which the OpenAI API wraps one."""
    try:
        schema = json.loads(constraint.source)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise UsageError(f"{constraint.name}, {place}: Not JSON: {error.msg}.") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{constraint.name} is nested too deeply, or has a huge number.") from None
    for wrapper in ("json_schema", "schema"):
        if isinstance(schema, dict) and isinstance(schema.get(wrapper), dict):
            schema = schema[wrapper]
    if not isinstance(schema, dict) or (schema and not schema.keys() & _SHAPING):
        hint = 'A schema is an object with a "type", like {"type": "string"}.'
        raise UsageError(f"{constraint.name} is not a JSON schema.", hint)
    return schema


@lru_cache(maxsize=16)
def compile_schema(constraint: Constraint) -> str:
    grammar, reason = _compiled(schema := read_schema(constraint))
    if reason:
        pointer, reason = _deepest_mistake(schema, reason)
        if "oneOf" in reason:
            reason = "oneOf can't be enforced where its choices overlap."
            hint = "Use anyOf."
        else:
            hint = (
                "That can't be enforced: take it out."
                if reason.startswith(("Unimpl", "Unknown f"))
                else ""
            )
        raise UsageError(f"{constraint.name}, at {pointer}: {reason}", hint)
    return grammar


def _compiled(schema: dict[str, Any]) -> tuple[str, str]:
    """The grammar, and what is wrong with it."""
    from llguidance import LLMatcher

    try:
        grammar = LLMatcher.grammar_from_json_schema(json.dumps(schema), defaults=LAYOUT)
        return grammar, _summary(LLMatcher.validate_grammar(grammar))
    except (ValueError, RecursionError) as error:
        return "", str(error)


def _summary(report: str) -> str:
    """Its first line, or for a regular expression, the line that has the reason."""
    if report.startswith("regex parse error") and (found := re.search("(?m)^error: (.*)", report)):
        return f"The pattern doesn't compile: {found[1]}."
    return report.partition("\n")[0]


def _deepest_mistake(root: dict[str, Any], reason: str) -> tuple[str, str]:
    """llguidance names no place, so this follows the parts that fail for the same reason."""
    definitions = {key: root[key] for key in _DEFINITIONS if key in root}
    pointer = "#"
    schema = root
    tried = 0
    while True:
        for step, part in _parts(schema):
            tried += 1
            if tried < _MOST_PARTS_TRIED and _compiled(part | definitions)[1] == reason:
                pointer = f"{pointer}/{step}"
                schema = part
                break
        else:
            return pointer, reason


def _parts(schema: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Definitions come first, since whatever refers to a faulty one fails too."""
    for key in (*reversed(_BY_NAME), *_IN_LISTS, *_ALONE):
        value = schema.get(key)
        parts: dict[str, object] = {key: value}
        if key in _BY_NAME and isinstance(value, dict):
            parts = {f"{key}/{name}": part for name, part in value.items()}
        elif isinstance(value, list):
            parts = {f"{key}/{index}": part for index, part in enumerate(value)}
        yield from ((step, part) for step, part in parts.items() if isinstance(part, dict))
