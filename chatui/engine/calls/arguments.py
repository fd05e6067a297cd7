"""Reads a call's arguments in each style. Each reader gives them and where they end.

Anything that is malformed or cut off raises ValueError.
"""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from chatui.engine.calls.syntax import GEMMA_QUOTE, ID, Keywords, Tags, atoms

_QUOTE = re.escape(GEMMA_QUOTE)
_GEMMA_PIECE = re.compile(
    rf"\s*(?:{_QUOTE}(?P<text>.*?){_QUOTE}|(?P<mark>[{{}}\[\],:])|(?P<word>[^{{}}\[\],:<]+))",
    re.DOTALL,
)
_KEYWORD = re.compile(r"\s*,?\s*(?:([\w.-]+)\s*=\s*|(\)))")
# A string may have its own quote in it, so it ends only before a keyword or the end of the call.
_STRING_END = r"(?=\s*(?:,\s*[\w.-]+\s*=|,?\s*\)\s*(?:$|[\]<]|,?\s*[\w.-]+\()))"
_LITERAL_PIECE = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|.""", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"', "/": "/"}
_WORDS = {"None": "null", "True": "true", "False": "false"}


def _refuse(constant: str) -> None:
    raise ValueError(f"JSON has no {constant}")


_DECODER = json.JSONDecoder(strict=False, parse_constant=_refuse)


def lenient(piece: str) -> str:
    """A pattern for a piece of syntax, with any spacing around its parts."""
    parts = (re.escape(atom).replace(ID, r"\w*") for atom in atoms(piece) if atom.strip())
    return r"\s*".join(parts)


def read_json(text: str, at: int) -> tuple[Any, int]:
    while text[at : at + 1].isspace():
        at += 1
    return _DECODER.raw_decode(text, at)


def read_gemma(text: str, at: int) -> tuple[Any, int]:
    """JSON with bare keys, and its own mark around strings."""
    pieces = list[str]()
    depth = 0
    while found := _GEMMA_PIECE.match(text, at):
        at = found.end()
        piece = found["mark"]
        if found["text"] is not None:
            piece = json.dumps(found["text"])
        elif word := (found["word"] or "").strip():
            piece = json.dumps(word) if text.startswith(":", at) else _WORDS.get(word, word)
        pieces.append(piece or "")
        depth += (piece in ("{", "[")) - (piece in ("}", "]"))
        if not depth:
            return _DECODER.decode("".join(pieces)), at
    raise ValueError("unfinished")


def read_tagged(
    text: str, at: int, tags: Tags, ending: str, schema: dict[str, Any]
) -> tuple[Any, int]:
    """A value may hold its own closing tag, so that counts only before a key or the `ending`."""
    key = lenient(tags.key)
    values = {}
    starts = "|".join(lenient(start) for start, _ in (tags.text, tags.other))
    opens = re.compile(rf"\s*{key}\s*([^<>\n]+?)\s*({starts})")
    closes = re.compile(rf"{lenient(tags.text[1])}(?=\s*(?:{key}|{ending}))")
    while found := opens.match(text, at):
        if not (end := closes.search(text, found.end())):
            raise ValueError("unfinished")
        value = text[found.end() : end.start()]
        at = end.end()
        if tags.text[0].endswith("\n"):
            value = value.removeprefix("\n").removesuffix("\n")
        if tags.text[0] == tags.other[0]:
            kinds = types_of(schema["properties"].get(found[1]))
        else:
            kinds = {"string"} if re.fullmatch(lenient(tags.text[0]), found[2]) else set()
        values[found[1]] = _typed(value, kinds)
    return values, at


def read_keywords(text: str, at: int, style: Keywords) -> tuple[Any, int]:
    """Up to and with the bracket that closes the call."""
    values: dict[str, Any] = {}
    while found := _KEYWORD.match(text, at):
        if found[2]:
            return values, found.end()
        if text.startswith(("'", '"'), found.end()):
            values[found[1]], at = _read_string(text, found.end(), style)
        else:
            at = _end_of_literal(text, found.end())
            values[found[1]] = _typed(text[found.end() : at], set())
    raise ValueError("unfinished")


def _read_string(text: str, at: int, style: Keywords) -> tuple[str, int]:
    def unescaped(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, escape[0])

    quote = text[at]
    is_raw = quote == style.raw_quote
    inside = ".*?" if is_raw else r"(?:[^\\]|\\.)*?"
    if not (found := re.compile(f"(?s){quote}({inside}){quote}{_STRING_END}").match(text, at)):
        raise ValueError("unfinished")
    if is_raw:
        return found[1], found.end()
    return re.sub(r"\\(u[\da-fA-F]{4}|x[\da-fA-F]{2}|.)", unescaped, found[1]), found.end()


def _end_of_literal(text: str, at: int) -> int:
    depth = 0
    for piece in _LITERAL_PIECE.finditer(text, at):
        if not depth and piece[0] in (",", ")"):
            return piece.start()
        depth += (piece[0] in ("(", "[", "{")) - (piece[0] in (")", "]", "}"))
    raise ValueError("unfinished")


def types_of(schema: object) -> set[str]:
    """The JSON types that a schema names, if any."""
    match schema:
        case {"type": str(kind)}:
            return {kind}
        case {"type": list(kinds)}:
            return set(map(str, kinds))
        case {"anyOf": list(choices)} | {"oneOf": list(choices)}:
            return {kind for choice in choices for kind in types_of(choice)}
        case {"enum": [str(), *_]}:
            return {"string"}
    return set()


def _typed(value: str, kinds: set[str]) -> Any:
    """A tagged value has no quotes, so only its schema tells 3 from "3"."""
    if "string" in kinds and kinds <= {"string", "null"}:
        return None if "null" in kinds and value in ("null", "None") else value
    with suppress(ValueError):
        return _DECODER.decode(value.strip())
    with suppress(ValueError, SyntaxError, TypeError, MemoryError):  # Some templates write Python.
        return _DECODER.decode(json.dumps(ast.literal_eval(value.strip())))
    return value
