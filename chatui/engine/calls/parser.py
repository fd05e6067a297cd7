"""Takes the tool calls out of a streamed answer."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from chatui.engine.calls.arguments import lenient, read_gemma, read_json, read_keywords, read_tagged
from chatui.engine.calls.syntax import ID, CallSyntax, Keywords, Tags, atoms
from chatui.protocol.reasoning import unfinished_suffix
from chatui.protocol.tools import Definition, ToolCall, dump, new_call_id

_Call = tuple[str, dict[str, Any]]

_PYTHON_TAG = "<|python_tag|>"
_HARMONY_HEADER = re.compile(r".*?to=(?:functions\.)?([^\s<]+).*?<\|message\|>", re.DOTALL)


class CallParser:
    """All from the first sign of a call on is kept in `section`, and parsed once the reply ends."""

    def __init__(self, syntax: CallSyntax, tools: Sequence[Definition]) -> None:
        self._syntax = syntax
        self._schemas = {tool["name"]: tool["parameters"] for tool in tools}
        self._pieces: list[str] = []
        self._has_text = False
        self._blanks: list[str] = []
        self.held = ""
        self._only_at_start = syntax.marker == "" or syntax.arguments == "harmony"
        self._triggers = _triggers(syntax)

    @property
    def calling(self) -> bool:
        return bool(self._pieces)

    @property
    def section(self) -> str:
        return "".join(self._pieces)

    def feed(self, text: str) -> str:
        """The answer that is now certain. Blanks wait too, since a call may follow them."""
        if self.calling:
            self._pieces.append(text)
            return ""
        text = self.held + text
        self.held = ""
        start = len(text) - len(text.lstrip())
        if self._only_at_start and self._has_text:
            return text
        places = [at for trigger in self._triggers if (at := text.find(trigger)) >= 0]
        if places and (min(places) == start or not self._only_at_start):
            text, self._pieces = text[: min(places)], [text[min(places) :]]
        elif (count := unfinished_suffix(text, self._triggers)) and (
            len(text) - count == start or not self._only_at_start
        ):
            text, self.held = text[:-count], text[-count:]
        if not (words := text.rstrip()):
            self._blanks.append(text)
            return ""
        words, self._blanks = "".join([*self._blanks, words]), [text[len(words) :]]
        self._has_text = True
        return words + (self._blanks.pop() if self._only_at_start else "")

    def finish(self, *, cut_off: bool = False) -> tuple[str, tuple[ToolCall, ...]]:
        """The rest of the answer, and the calls. What only looked like a call is answer too."""
        blanks = "".join(self._blanks)
        section = self.section
        if not section:
            return blanks + self.held, ()
        if cut_off:
            return "" if self._syntax.marker != "" else blanks + section, ()
        calls: list[_Call] = []
        rest = []
        at = 0
        with suppress(ValueError, RecursionError):
            while found := self._next(section, at):
                start, end, more = found
                rest.append(section[at:start])
                calls = calls + more
                at = end
            rest.append(section[at:])
        if not calls:
            return blanks + section if self._without_syntax(section).strip() else "", ()
        text = "".join(piece for piece in map(self._without_syntax, rest) if piece.strip())
        made = tuple(ToolCall(new_call_id(), name, dump(values)) for name, values in calls)
        return (blanks + text if text else ""), made

    def _next(self, text: str, at: int) -> tuple[int, int, list[_Call]] | None:
        """Where the next calls start and end."""
        syntax = self._syntax
        if syntax.arguments == "harmony":
            header = _HARMONY_HEADER.match(text, at)
            return header and (at, *self._arguments(text, header[1], header.end()))
        if isinstance(syntax.arguments, Keywords):
            return self._next_in_python(text, at, syntax.arguments)
        if syntax.marker is not None:
            return self._next_object(text, at, syntax.marker)
        head = lenient(_last_tag_on(syntax.call_opening))
        pattern = rf"{head}\s*([^\s<>\[\]{{}}\":]+){_optional_ids(syntax.middle)}"
        found = re.compile(pattern).search(text, at)
        return found and (found.start(), *self._arguments(text, found[1], found.end()))

    def _next_in_python(
        self, text: str, at: int, style: Keywords
    ) -> tuple[int, int, list[_Call]] | None:
        name = r"\s*([\w.-]+)\("
        follows_call = at > 0 and re.compile(rf"\s*,?{name}").match(text, at)
        found = follows_call or re.compile(lenient(self._syntax.opening) + name).search(text, at)
        if not found:
            return None
        values, end = read_keywords(text, found.end(), style)
        if end_of_list := re.compile(r"\s*\]").match(text, end):
            end = end_of_list.end()
        return found.start(), end, [(found[1], values)]

    def _next_object(self, text: str, at: int, marker: str) -> tuple[int, int, list[_Call]] | None:
        starts = re.compile(lenient(marker) or rf"[;\s]*(?:{re.escape(_PYTHON_TAG)})?(?=\s*\{{)")
        if not (found := starts.search(text, at) if marker else starts.match(text, at)):
            return None
        value, end = read_json(text, found.end())
        calls = [_call_in(item) for item in (value if isinstance(value, list) else [value])]
        if not marker and any(name not in self._schemas for name, _ in calls):
            raise ValueError("an answer in JSON")
        return found.start(), end, calls

    def _arguments(self, text: str, name: str, at: int) -> tuple[int, list[_Call]]:
        style = self._syntax.arguments
        if isinstance(style, Tags):
            ending = lenient(next((a for a in atoms(self._syntax.closing) if a.strip()), "")) or "$"
            schema = self._schemas.get(name, {"properties": {}})
            values, at = read_tagged(text, at, style, ending, schema)
            if not re.compile(rf"\s*{ending}").match(text, at):
                raise ValueError("unfinished")
        else:
            values, at = (read_gemma if style == "gemma" else read_json)(text, at)
        if not isinstance(values, dict):
            raise ValueError("not an object")
        return at, [(name, values)]

    def _without_syntax(self, text: str) -> str:
        syntax = self._syntax
        for atom in atoms(f"{syntax.opening} {syntax.closing}"):
            if len(atom) > 2 and (atom[0] in "<[" or "`" in atom):
                text = text.replace(atom, "")
        return text


def _triggers(syntax: CallSyntax) -> list[str]:
    if syntax.arguments == "harmony":
        return ["to=", "<|channel|>"]
    if syntax.marker == "":
        return ['{"name"', '{"type": "function"', _PYTHON_TAG]
    first = atoms(syntax.opening)[0]
    if syntax.marker:
        return [first if first[0] in "<[" else syntax.marker]
    return [first, atoms(_last_tag_on(syntax.call_opening) or first)[0]]


def _last_tag_on(opening: str) -> str:
    """Models sometimes leave out an outer tag, as in `<tool_call>\\n<function=`."""
    return opening.rpartition("\n")[2] or opening


def _optional_ids(middle: str) -> str:
    """Models of one family differ in whether they give a call an id."""
    before, has_id, after = middle.partition(ID)
    if not has_id:
        return rf"\s*{lenient(middle)}" if middle.strip() else ""
    return rf"(?:{lenient(before)}\w+)?\s*{lenient(after)}"


def _call_in(item: object) -> _Call:
    match item:
        case {"name": str(name), **rest} | {"tool_name": str(name), **rest}:
            values = rest.get("arguments", rest.get("parameters", {}))
        case dict() if len(item) == 1:
            ((name, values),) = item.items()
        case _:
            raise ValueError("not a call")
    if not isinstance(
        values := read_json(values, 0)[0] if isinstance(values, str) else values, dict
    ):
        raise ValueError("not an object")
    return name, values
