"""ShareGPT data sets: `conversations` of `from` and `value`, with no dates."""

import json
from collections import Counter
from typing import Any

from chatui.transfer.programs.chat import ImportedChat, Json, Node, Program, text_of

_USERS = ("human", "user")
_MODELS = ("gpt", "assistant", "chatgpt", "bing", "bard", "model")


def _recognises(record: Json) -> bool:
    match record:
        case {"conversations": [{"from": _}, *_]}:
            return True
    return False


def _read(record: Json, chat: ImportedChat) -> None:
    turns = record["conversations"]
    # Data sets number their records alike, so an id alone is not enough.
    chat.key = (record["id"], turns[:2]) if "id" in record else (record.get("system"), turns)
    chat.title = record.get("title")
    chat.add_system(record.get("system"))
    node = None
    voices = Counter(speaker for speaker, _ in {(turn["from"], _name(turn)) for turn in turns})
    for number, turn in enumerate(turns):
        speaker = turn["from"]
        value = turn["value"]
        if speaker in _USERS or speaker in _MODELS or node is None or node.role == "user":
            node = chat.node(number, chat.leaf, "user" if speaker in _USERS else "assistant")
            chat.leaf = number
        if speaker in _USERS or speaker in _MODELS:
            node.say(value, _name(turn) if voices[speaker] > 1 else "")
        elif speaker == "system":
            chat.add_system(value)
        elif speaker == "function_call":
            _call(value, node)
        elif speaker in ("observation", "tool", "function_response"):
            node.result("", value)
        else:
            chat.leave_out(f"turns from {text_of(speaker)}")


def _name(turn: Json) -> str:
    return str(turn.get("name") or "")


def _call(value: Any, node: Node) -> None:
    try:
        calls = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        calls = {"arguments": value}
    for call in calls if isinstance(calls, list) else [calls]:
        node.call("", call.get("name"), call.get("arguments"))


PROGRAM = Program("ShareGPT", "sharegpt", _recognises, _read)
