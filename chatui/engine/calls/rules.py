"""Rules of an llguidance grammar for values whose keys may come in any order.

llguidance's own JSON takes keys only in the schema's order. A model that writes a later one first
could then never write the earlier ones, and its call would silently lose them.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from chatui.protocol.json_schema import LAYOUT

Schema = dict[str, Any]

_BITS = 64
_REMARKS = ("title", "description", "default", "examples")
_DEFINITIONS = ("$defs", "definitions")


class Rules:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[str, str] = {}

    def named(self, rule: str) -> str:
        if rule not in self._names:
            self.lines.append(f"{self._new_name(rule)}: {rule}")
        return self._names[rule]

    def in_any_order(
        self, members: Mapping[str, str], schema: Schema, separator: str = "", other: str = ""
    ) -> str:
        """Each member at most once, with all that are required, and any number of `other`.

        A rule's parameter has a bit for each member that has been written.
        """
        listed = schema["required"] if isinstance(schema.get("required"), list) else []
        keys = sorted(members, key=lambda key: key not in listed)
        required = min(_BITS, sum(key in listed for key in keys))
        counted = [self.named(members[key]) for key in keys[:_BITS]]
        uncounted = [*(self.named(members[key]) for key in keys[_BITS:]), *filter(None, [other])]
        if not counted:
            return f"({other} ({separator} {other})*)?" if other else '""'
        rest = self._new_name(f"rest {len(self._names)}")
        first = [f"{member} {rest}::{1 << bit:#x}" for bit, member in enumerate(counted)]
        first += (f"{member} {rest}::0x0" for member in uncounted)
        later = [
            f"{separator} {member} {rest}::set_bit({bit}) %if bit_clear({bit})"
            for bit, member in enumerate(counted)
        ]
        later += (f"{separator} {member} {rest}::_" for member in uncounted)
        end = f'"" %if is_ones([0:{required}])' if required else '""'
        self.lines.append(f"{rest}::_ : " + "\n  | ".join([end, *later]))
        return self.named(" | ".join(first)) + ("" if required else "?")

    def json(self, schema: object, root: Schema) -> str:
        """`root` is what its references start from."""
        if not isinstance(schema, dict):
            schema = {}
        match schema:
            case {"$ref": str(reference)} if (target := _target(reference, root)) is not None:
                key = f"{id(root)} {reference}"
                if key not in self._names:  # It is named first, since it may refer to itself.
                    name = self._new_name(key)
                    self.lines.append(f"{name}: {self.json(target, root)}")
                return self._names[key]
            case {"properties": dict(properties)} if properties and _may_be(schema, "object"):
                return self._or_null(self._object(schema, root), schema)
            case {"items": dict(item)} if _has_keys(item) and _may_be(schema, "array"):
                return self._or_null(self._array(schema, root), schema)
            case (
                {"anyOf": list(choices)} | {"oneOf": list(choices)} | {"allOf": [_] as choices}
            ) if _has_keys(choices):
                return self.named(" | ".join(self.json(choice, root) for choice in choices))
        shared = {key: root[key] for key in _DEFINITIONS if key in root and _has_keys(schema)}
        # Without them most values have the same rule, which is compiled once.
        bare = {key: value for key, value in schema.items() if key not in _REMARKS}
        return self.named(_enforced(json.dumps(bare | shared)))

    def _object(self, schema: Schema, root: Schema) -> str:
        members = {
            key: f"{json.dumps(_quoted(key) + ': ')} {self.json(value, root)}"
            for key, value in schema["properties"].items()
        }
        other = ""
        if (extra := schema.get("additionalProperties", True)) is not False:
            known = " | ".join(json.dumps(_quoted(key) + ": ") for key in members)
            key = self._new_name(f"key {len(self._names)}").upper()
            self.lines.append(rf'{key}: /"[^"\\\x00-\x1f]*": / & ~({known})')
            other = self.named(f"{key} {self.json(extra, root)}")
        inside = self.in_any_order(members, schema, '", "', other)
        return f'"{{" {inside} "}}"'

    def _array(self, schema: Schema, root: Schema) -> str:
        item = self.json(schema["items"], root)
        least = _count(schema.get("minItems"))
        most = _count(schema.get("maxItems"))
        more = f"{max(0, least - 1)},{max(least, most) - 1 if most else ''}"
        items = item if more == "0,0" else f'{item} (", " {item}){{{more}}}'
        return f'"[" ({items}){"" if least else "?"} "]"'

    def _or_null(self, rule: str, schema: Schema) -> str:
        kinds = schema.get("type")
        return self.named(
            f'{rule} | "null"' if isinstance(kinds, list) and "null" in kinds else rule
        )

    def _new_name(self, key: str) -> str:
        name = self._names[key] = f"r{len(self._names)}"
        return name


def _count(limit: object) -> int:
    """0 for none, or for one so large that it would make the grammar slow."""
    return limit if isinstance(limit, int) and 0 < limit <= 100 else 0


def _quoted(key: str) -> str:
    return json.dumps(key, ensure_ascii=False)


def _may_be(schema: Schema, kind: str) -> bool:
    """Whether it is of that type or null, and says no more than our rules can."""
    is_plain = not schema.keys() & {"allOf", "enum", "const", "prefixItems", "patternProperties"}
    return is_plain and schema.get("type", kind) in (kind, [kind], [kind, "null"], ["null", kind])


def _has_keys(schema: object) -> bool:
    return any(word in json.dumps(schema) for word in ('"properties"', '"$ref"'))


def _target(reference: str, root: Schema) -> object:
    found: Any = root
    start, *steps = reference.split("/")
    for step in steps:
        found = found.get(step) if isinstance(found, dict) else None
    return found if start == "#" else None


@lru_cache(maxsize=4096)
def _enforced(source: str) -> str:
    """A schema that can't be enforced must not make its tool unusable."""
    from llguidance import LLMatcher

    options = {"x-guidance": LAYOUT | {"lenient": True}}
    schema = json.loads(source)
    rule = f"%json {json.dumps(schema | options)}"
    if not LLMatcher.validate_grammar_with_warnings(f"start: {rule}")[0]:
        return rule
    loose = {"type": "object"} if schema.get("type") == "object" else {}
    return f"%json {json.dumps(loose | options)}"
