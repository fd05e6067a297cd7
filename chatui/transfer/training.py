"""A conversation's shown branch as one line of a data set for training."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import with_passages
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


def teachable_exchanges(messages: Iterable[Message]) -> list[list[Message]]:
    """Those that end with a whole reply, without the summaries and passages that the chat added."""
    exchanges: list[list[Message]] = []
    for message in messages:
        if message.kind != "message":
            continue
        if not exchanges or (message.role == "user" and exchanges[-1][-1].role != "user"):
            exchanges.append([])
        exchanges[-1].append(replace(message, parts=with_passages(message.parts)))
    return [exchange for exchange in exchanges if _is_answered(exchange)]


def _is_answered(exchange: list[Message]) -> bool:
    last = exchange[-1]
    is_cut_off = any(message.is_unfinished for message in exchange)
    return last.role == "assistant" and bool(last.text.strip() or last.calls) and not is_cut_off


def _turns(conversation: Conversation) -> list[Turn]:
    """Nothing if there is no reply to learn from."""
    exchanges = teachable_exchanges(for_sharing(conversation.messages))
    turns = [message.as_turn() for exchange in exchanges for message in exchange]
    turns = [t for t in with_results(turns) if t.role == "tool" or t.text.strip() or t.calls]
    while turns and turns[-1].role != "assistant":
        turns.pop()
    if conversation.system and turns:
        turns.insert(0, Turn("", "system", conversation.system))
    return turns


def _line(key: str, entries: list[dict[str, Any]]) -> str:
    return json.dumps({key: entries}, ensure_ascii=False) + "\n" if entries else ""
