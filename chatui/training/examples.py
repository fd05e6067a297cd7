"""What an adapter is trained on, and how that is read from a file."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from chatui.errors import ChatuiError
from chatui.files.lines import read_lines
from chatui.protocol.dialogue import Turn
from chatui.protocol.tools import encode_tools, read_tools
from chatui.transfer.message_list import parse_turns

_SHAPES = (
    'Each line needs "messages", "conversations", "prompt" and "completion", '
    '"instruction" and "output", or "prompt", "chosen" and "rejected".'
)
_QUESTIONS = ("prompt", "instruction", "question", "input")
_ANSWERS = ("completion", "output", "response", "answer", "expected")
_SPEAKERS = {"human": "user", "gpt": "assistant", "observation": "tool"}


class Example(NamedTuple):
    """One reply to learn, or with a `rejected` one, to prefer."""

    place: str
    """Where a user can find it."""
    system: str
    turns: tuple[Turn, ...]
    reply: Turn
    rejected: Turn | None = None
    tools: str = ""


def read_examples(path: Path) -> list[Example]:
    examples: list[Example] = []
    for line in read_lines(path):
        place = f"{line.unit} {line.number} of {path.name}"
        try:
            record = json.loads(line.text)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "it is nested too deeply")
            raise ChatuiError(f"There is no valid JSON on {place}: {reason}.", _SHAPES) from None
        found = examples_in(record, place)
        if examples and (found[0].rejected is None) != (examples[0].rejected is None):
            raise ChatuiError(f"Pairs and plain examples are mixed, from {place} on.")
        examples += found
    return examples


def examples_in(record: object, place: str) -> list[Example]:
    """At least one: each reply of a conversation, or the first of each side of a pair."""
    fields = {"messages": record} if isinstance(record, list) else record
    if not isinstance(fields, dict):
        raise ChatuiError(f"There is no example on {place}.", _SHAPES)
    given = {name: value for name, value in fields.items() if value is not None}
    tools = encode_tools(read_tools(given.get("tools") or [], f"the tools on {place}"))
    start = _opening(given, place)
    if given.keys() >= {"chosen", "rejected"}:
        examples = list(_pair(start, given["chosen"], given["rejected"], place))
    else:
        answer: object = next((given[name] for name in _ANSWERS if name in given), [])
        skipped = len(_turns(start, place)[1]) if answer else 0
        system, turns = _turns(start + _messages(answer, "assistant", place), place)
        examples = [
            Example(place, system, tuple(turns[:at]), turn)
            for at, turn in enumerate(turns)
            if at >= skipped and _is_answer(turns, at)
        ]
    if not examples:
        raise ChatuiError(f"There is no question with a reply on {place}.", _SHAPES)
    return [example._replace(tools=tools) for example in examples]


def _opening(given: dict[str, Any], place: str) -> list[Any]:
    """All that a record has before its answer, if it has that apart."""
    system = _messages(given.get("system") or [], "system", place)
    if "conversations" in given:
        entries = _messages(given["conversations"], "user", place)
        return system + [_from_sharegpt(entry, place) for entry in entries]
    asked = [given[name] for name in ("messages", *_QUESTIONS) if given.get(name)]
    if asked and all(isinstance(each, str) for each in asked):
        asked = ["\n\n".join(asked)]  # Alpaca has an instruction and its input.
    return system + _messages(asked[0] if asked else [], "user", place)


def _from_sharegpt(entry: object, place: str) -> object:
    match entry:
        case {"from": "function_call", "value": str(written)}:
            try:
                calls = json.loads(written)
            except (ValueError, RecursionError):
                raise ChatuiError(f"A function_call on {place} is not JSON.") from None
            return {"role": "assistant", "tool_calls": calls if type(calls) is list else [calls]}
        case {"from": str(speaker), "value": value}:
            return {"role": _SPEAKERS.get(speaker, speaker), "content": value}
    return entry


def _pair(start: list[Any], chosen: object, rejected: object, place: str) -> Iterator[Example]:
    """Some data sets repeat the prompt in both sides, or have it only there."""
    sides = [_messages(side, "assistant", place) for side in (chosen, rejected)]
    has_prompt = all(side and side[0] == sides[0][0] and len(side) > 1 for side in sides)
    (system, ours), (_, theirs) = (_turns(s if has_prompt else start + s, place) for s in sides)
    for at, (good, bad) in enumerate(zip(ours, theirs, strict=False)):
        if (good.text, good.calls) != (bad.text, bad.calls):
            if _is_answer(ours, at) and _is_answer(theirs, at):
                yield Example(place, system, tuple(ours[:at]), good, bad)
            return


def _messages(value: object, role: str, place: str) -> list[Any]:
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    if isinstance(value, dict | list):
        return [value] if isinstance(value, dict) else value
    raise ChatuiError(f"A message on {place} is not text.", _SHAPES)


def _turns(messages: list[Any], place: str) -> tuple[str, list[Turn]]:
    system, turns = parse_turns(messages, place)
    if any(turn.media for turn in turns):
        raise ChatuiError(f"There is a picture or a sound on {place}. Only text can be trained on.")
    return system, turns


def _is_answer(turns: Sequence[Turn], at: int) -> bool:
    turn = turns[at]
    is_asked = at > 0 and turns[at - 1].role != "assistant"
    return turn.role == "assistant" and is_asked and bool(turn.text.strip() or turn.calls)
