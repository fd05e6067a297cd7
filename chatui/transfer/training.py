"""A conversation's shown branch as one line of a data set for training."""

import json
from collections.abc import Iterator
from typing import Any

from chatui.conversation.conversation import Conversation
from chatui.protocol.dialogue import Turn, with_results
from chatui.protocol.tools import dump
from chatui.transfer.paths import for_sharing

_SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt", "tool": "observation"}


def to_openai(conversation: Conversation) -> str:
    return _line("messages", [turn.as_chat_message() for turn in _turns(conversation)])


def to_sharegpt(conversation: Conversation) -> str:
    def entries(turn: Turn) -> Iterator[dict[str, str]]:
        if turn.text or not turn.calls:
            yield {"from": _SPEAKERS[turn.role], "value": turn.text}
        if calls := [{"name": call.name, "arguments": call.values() or {}} for call in turn.calls]:
            yield {"from": "function_call", "value": dump(calls if calls[1:] else calls[0])}

    return _line("conversations", [each for turn in _turns(conversation) for each in entries(turn)])


def _turns(conversation: Conversation) -> list[Turn]:
    """As the model read them, up to the last reply. Nothing if there is none to learn from."""
    turns = [message.as_turn() for message in for_sharing(conversation.messages)]
    turns = [t for t in with_results(turns) if t.role == "tool" or t.text.strip() or t.calls]
    while turns and turns[-1].role != "assistant":
        turns.pop()
    if conversation.system and turns:
        turns.insert(0, Turn("", "system", conversation.system))
    return turns


def _line(key: str, entries: list[dict[str, Any]]) -> str:
    return json.dumps({key: entries}, ensure_ascii=False) + "\n" if entries else ""
