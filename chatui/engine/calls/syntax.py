"""Learns how a model writes tool calls, by having its chat template render some."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Literal

from chatui.errors import ChatuiError
from chatui.protocol.tools import definition

Render = Callable[[list[dict[str, Any]]], str]

ID = "\0"
"""Stands for a call's id or number, in a piece of syntax."""
GEMMA_QUOTE = '<|"|>'
SAMPLE_TOOLS = [
    definition(name, "PROBE", {"properties": {"key_a": {"type": "string", "description": "A"}}})
    for name in ("name_a", "name_b")
]
_VALUES = {"key_a": "value_a", "key_b": 90210, "key_c": "value_c"}
_IDS = ("idaaaaaa1", "idbbbbbb2")
_ID = re.compile("|".join([*_IDS, r'(?<=^:)\d+|(?<=_id": ")\d+']))
_ATOM = re.compile(r"<[^<>]*>|\[[A-Z_]+\]|\s|<?[^<\s\[\]{}]+|.", re.DOTALL)
_THINKING_ENDS = re.compile(r"(?s).*(</think>|<\|END_THINKING\|>|<channel\|>)")


@dataclass(frozen=True)
class Tags:
    """An argument is `key`, its name, and its value between one of the two pairs."""

    key: str
    text: tuple[str, str]
    other: tuple[str, str]


@dataclass(frozen=True)
class Keywords:
    """Arguments are written as in Python: `name(key='value')`."""

    raw_quote: str = ""
    """The quote within which the template escapes nothing, if there is one."""


@dataclass(frozen=True)
class CallSyntax:
    """Calls are `opening`, a name, `middle`, the arguments, and `separator` or `closing`."""

    opening: str
    middle: str
    separator: str | None
    """None if a message can have only one call."""
    closing: str
    arguments: Literal["json", "gemma", "harmony"] | Tags | Keywords = "json"

    @property
    def marker(self) -> str | None:
        """What precedes a call that is a JSON object with its name inside. None for any other."""
        found = re.search(r'\[?\s*\{\s*"', self.opening)
        return self.opening[: found.start()].strip() if found else None

    @property
    def call_opening(self) -> str:
        """The end of `opening` that every call has."""
        return common_end(self.opening, self.separator or self.opening)

    def example(self) -> str:
        arguments = 'KEY="VALUE"' if isinstance(self.arguments, Keywords) else '{"KEY": "VALUE"}'
        return f"{self.opening}NAME{self.middle}{arguments}{self.closing}".replace(ID, "0")


HERMES = CallSyntax(
    '<tool_call>\n{"name": "',
    '", "arguments": ',
    '}\n</tool_call>\n<tool_call>\n{"name": "',
    "}\n</tool_call>",
)
HARMONY = CallSyntax("to=functions.", "<|message|>", None, "", "harmony")


def atoms(text: str) -> list[str]:
    """Tags, words and single blanks, so that no comparison ends inside a tag."""
    return _ATOM.findall(text)


def common_start(one: str, other: str) -> str:
    pairs = zip(atoms(one), atoms(other), strict=False)
    return "".join(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def common_end(one: str, other: str) -> str:
    pairs = zip(atoms(one)[::-1], atoms(other)[::-1], strict=False)
    return "".join([a for a, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)][::-1])


def learn(render: Render) -> CallSyntax | None:
    """None if the template refuses calls, or leaves them out."""

    def reply(content: str, *names: str, **others: str) -> str:
        calls = [
            {
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": _VALUES | others},
            }
            for id, name in zip(_IDS, names, strict=False)
        ]
        message = {"role": "assistant", "content": content} | (
            {"tool_calls": calls} if calls else {}
        )
        try:
            return render([{"role": "user", "content": "QUESTION"}, message]).split("QUESTION")[-1]
        except ChatuiError:
            return ""

    before, _, after = reply("CONTENT").partition("CONTENT")
    if "name_b" not in (text := reply("", "name_a", "name_b")):
        text = reply("", "name_a")
    if "to=functions.name_a" in text:
        return HARMONY
    opening, found, rest = text.partition("name_a")
    opening = _THINKING_ENDS.sub("", opening.removeprefix(common_start(before, opening))).lstrip()
    first, has_two, second = rest.partition("name_b")
    if not (found and opening and (parts := _split(first))):
        return None
    middle, arguments, separator = parts
    if isinstance(arguments, Keywords) and not opening.startswith("<"):
        return None  # Any bracket in an answer would be taken for a call.
    if isinstance(arguments, Keywords) and "a\\b" not in reply("", "name_a", key_a="a\\b"):
        arguments = Keywords()
    closing = (_split(second) or parts)[2]
    closing = closing.removesuffix(common_end(closing, after)).rstrip()
    opening, middle, separator, closing = (
        _ID.sub(ID, piece) for piece in (opening, middle, separator, closing)
    )
    return CallSyntax(opening, middle, separator if has_two else None, closing, arguments)


def _split(call: str) -> tuple[str, Literal["json", "gemma"] | Tags | Keywords, str] | None:
    """What follows a call's name: the text before its arguments, their style, and the rest."""
    pieces = re.split("key_a|value_a|key_b|90210|key_c|value_c", call)
    if len(pieces) != 2 * len(_VALUES) + 1:
        return None
    head, text_start, between, other_start, other_end, _, tail = pieces
    if text_start == f":{GEMMA_QUOTE}":
        return head.removesuffix("{"), "gemma", tail.removeprefix(f"{GEMMA_QUOTE}}}")
    if head == "(" and text_start in ("='", '="'):
        return head, Keywords(text_start[1]), tail.removeprefix(text_start[1])
    if start := re.search(r'\{\s*"$', head):
        end = json.JSONDecoder().raw_decode(call, start.start())[1]
        return head[: start.start()], "json", call[end:]
    key = common_end(head, between)
    text = (text_start, between.removesuffix(key))
    other = (other_start, other_end.removesuffix(key))
    if not (key.strip() and text[1].strip()):
        return None
    return head.removesuffix(key), Tags(key, text, other), tail.removeprefix(text[1])
