"""Writes an llguidance grammar that holds calls to the known tools and their schemas."""

import json
import re
from collections.abc import Sequence

from chatui.engine.calls.arguments import types_of
from chatui.engine.calls.rules import Rules, Schema
from chatui.engine.calls.syntax import GEMMA_QUOTE, ID, CallSyntax, Keywords, Tags, atoms
from chatui.engine.native.vocabulary import Vocabulary
from chatui.protocol.json_schema import LAYOUT
from chatui.protocol.tools import Definition, ToolChoice

_ANY_TEXT = "/(?s:.*)/"
_PYTHON_WORDS = {"boolean": '"True" | "False"', "null": '"None"'}
# Some templates don't escape an apostrophe, so one ends a string only before punctuation.
_PYTHON_VALUES = [
    r"""STRING: /"([^"\\]|\\(?s:.))*"/ | /'([^'\\]|\\(?s:.)|'[^,:)\]}'])*'/""",
    'TRUTH: "True" | "False" | "true" | "false"',
    'value: STRING | TRUTH | "None" | "null" | /-?[0-9]+(\\.[0-9]+)?([eE][+-]?[0-9]+)?/'
    ' | "[" (value (", " value)*)? "]" | "{" (STRING ": " value (", " STRING ": " value)*)? "}"',
]


class CallGrammar:
    def __init__(
        self,
        vocabulary: Vocabulary,
        syntax: CallSyntax,
        tools: Sequence[Definition],
        choice: ToolChoice,
    ) -> None:
        self._vocabulary = vocabulary
        self._syntax = syntax
        self._parallel = choice.parallel
        self._tools = [tool for tool in tools if choice.name in ("", tool["name"])]

    def whole(self, answer: Schema | None = None) -> str:
        """For a reply that is only calls, or else an `answer` in that schema."""
        syntax = self._syntax
        opening = syntax.opening
        if syntax.arguments == "harmony":
            opening = f"<|channel|>commentary {opening}"
        other = f" | %json {json.dumps(answer | {'x-guidance': LAYOUT})}" if answer else ""
        return self._source(opening, self._tools, other)

    def after(self, written: str) -> str | None:
        """For the rest of calls that begin so. None until it is certain that they are calls."""
        syntax = self._syntax
        if syntax.arguments == "harmony":
            written = "".join(written.partition("to=")[1:])
        for tool in self._tools if syntax.marker == "" else ():  # Else it may be a JSON answer.
            rest = _rest_of(syntax.opening + tool["name"] + syntax.middle, written)
            if rest is not None and len(rest) < len(syntax.middle):
                return self._source(rest, [tool], named=False)
        rest = _rest_of(syntax.opening, written) if written and syntax.marker != "" else None
        return None if rest is None else self._source(rest, self._tools)

    def _source(
        self, opening: str, tools: Sequence[Definition], other: str = "", *, named: bool = True
    ) -> str:
        syntax = self._syntax
        literal = self._literal
        middle = literal(syntax.middle)
        if syntax.arguments == "harmony":
            kind = f'(" json" | " "? {literal("<|constrain|>")} "json")?'
            middle = f"({literal('<|channel|>commentary')})? {kind} {middle}"
        rules = Rules()
        calls = [
            (f"{json.dumps(tool['name'])} {middle} " if named else "")
            + self._arguments(tool["parameters"], rules)
            for tool in tools
        ]
        more = f"({literal(syntax.separator)} call)*" if syntax.separator and self._parallel else ""
        outline = [
            f"start: {literal(opening)} call {more} {literal(self._closing())}{other}",
            "call: " + "\n  | ".join(calls),
        ]
        return "\n".join([*outline, *rules.lines, *self._value_rules()])

    def _closing(self) -> str:
        """Up to any token that ends the reply, which is allowed once the grammar is complete."""
        kept = []
        for atom in atoms(self._syntax.closing):
            special = self._vocabulary.specials.get(atom)
            if special and self._vocabulary.ends_generation(special.token):
                break
            kept.append(atom)
        return "".join(kept).rstrip()

    def _arguments(self, schema: Schema, rules: Rules) -> str:
        style = self._syntax.arguments
        properties = {k: s if isinstance(s, dict) else {} for k, s in schema["properties"].items()}
        if isinstance(style, Tags):
            tagged = {
                key: f"{self._literal(style.key)} {json.dumps(key)} "
                + self._tagged(style, each, schema, rules)
                for key, each in properties.items()
            }
            return rules.in_any_order(tagged, schema)
        if isinstance(style, Keywords):
            keywords = {
                key: f"{json.dumps(f'{key}=')} {_python(each, rules)}"
                for key, each in properties.items()
            }
            return rules.in_any_order(keywords, schema, '", "')
        if style == "gemma":
            pairs = {
                key: f"{json.dumps(f'{key}:')} {self._gemma(each, rules)}"
                for key, each in properties.items()
            }
            inside = rules.in_any_order(pairs, schema, '","')
            return f'"{{" {inside} "}}"'
        is_open = not properties and schema.keys() & {"$ref", "anyOf", "oneOf", "allOf"}
        return rules.json(schema if is_open else {"additionalProperties": False} | schema, schema)

    def _tagged(self, tags: Tags, schema: Schema, root: Schema, rules: Rules) -> str:
        literal = self._literal
        kinds = types_of(schema)
        if "string" not in kinds:
            # Some templates write these as Python does. Denied `True`, a model might say `false`.
            words = [words for kind, words in _PYTHON_WORDS.items() if kind in kinds or not kinds]
            value = " | ".join([rules.json(schema, root), *words])
            return f"{literal(tags.other[0])} ({value}) {literal(tags.other[1])}"
        if choices := _choices(schema):
            return f"{literal(tags.text[0])} {choices} {literal(tags.text[1])}"
        return f"{literal(tags.text[0])} text"

    def _gemma(self, schema: Schema, rules: Rules) -> str:
        kinds = types_of(schema)
        quote = self._literal(GEMMA_QUOTE)
        if kinds == {"string"}:
            return f"{quote} {c} {quote}" if (c := _choices(schema)) else f"{quote} text"
        is_simple = kinds and kinds <= {"integer", "number", "boolean"}
        return rules.json(schema, {}) if is_simple else "value"

    def _value_rules(self) -> list[str]:
        """`text` is any text, with the mark that closes it."""
        style = self._syntax.arguments
        if style in ("json", "harmony"):
            return []
        if isinstance(style, Keywords):
            return _PYTHON_VALUES
        first, *rest = self._pieces(style.text[1] if isinstance(style, Tags) else GEMMA_QUOTE)
        ends_in_token = first.startswith("<[")
        if ends_in_token or rest:
            first, rest = ("", [first, *rest]) if ends_in_token else (first, rest)
            rules = [f"text: TEXT {' '.join(rest)}", f"TEXT: {_ANY_TEXT} {first}"]
        else:
            rules = [f"text[lazy]: {_ANY_TEXT} {first}"]
        if style == "gemma":
            rules += [
                f"value: {self._literal(GEMMA_QUOTE)} text | /[\\w.+-]+/"
                ' | "[" (value ("," value)*)? "]" | "{" (pair ("," pair)*)? "}"',
                "pair: /[\\w$-]+:/ value",
            ]
        return rules

    def _literal(self, text: str) -> str:
        return " ".join(self._pieces(text)) or '""'

    def _pieces(self, text: str) -> list[str]:
        """To llguidance, a special token is not the text that it spells."""
        specials = {
            name: f"<[{special.token}]>"
            for name, special in self._vocabulary.specials.items()
            if name in text and (special.control or name[0] + name[-1] == "<>")
        } | {ID: "/[a-zA-Z0-9]{1,9}/"}
        names = "|".join(map(re.escape, sorted(specials, key=len, reverse=True)))
        return [specials.get(p) or json.dumps(p) for p in re.split(f"({names})", text) if p]


def _rest_of(expected: str, written: str) -> str | None:
    """What `expected` has beyond `written`, whatever the spacing of that. None if they differ."""
    pattern = r"\s*".join(map(re.escape, "".join(written.split())))
    if not (found := re.match(rf"\s*{pattern}", expected)):
        return None
    return expected[found.end() :].lstrip() if written[-1].isspace() else expected[found.end() :]


def _choices(schema: Schema) -> str:
    match schema:
        case {"enum": [str(), *_] as words}:
            return f"({' | '.join(json.dumps(str(word)) for word in words)})"
    return ""


def _python(schema: Schema, rules: Rules) -> str:
    kinds = types_of(schema)
    if kinds == {"string"} and (choices := _choices(schema)):
        return f"""("'" {choices} "'" | "\\"" {choices} "\\"")"""
    if kinds and kinds <= {"integer", "number"}:
        return rules.json(schema, {})
    if kinds == {"boolean"}:
        return "TRUTH"
    return "STRING" if kinds == {"string"} else "value"
