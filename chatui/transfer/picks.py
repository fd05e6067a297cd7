"""Picks from comparisons, as preference pairs for training."""

import json
from collections.abc import Iterator
from typing import Any

from chatui.conversation.conversation import Conversation
from chatui.conversation.message import ComparisonEntry, Message


def to_picks(conversation: Conversation) -> str:
    """JSON Lines of `prompt`, `chosen` and `rejected`, each a list of messages."""
    return "".join(json.dumps(pair, ensure_ascii=False) + "\n" for pair in _pairs(conversation))


def _pairs(conversation: Conversation) -> Iterator[dict[str, list[dict[str, Any]]]]:
    messages = {message.id: message for message in conversation.path.everything()}
    rounds: dict[str, list[tuple[Message, ComparisonEntry]]] = {}
    for message in messages.values():
        if message.provenance and (entry := message.provenance.entry):
            rounds.setdefault(entry.round, []).append((message, entry))
    for entries in rounds.values():
        for chosen, entry in (each for each in entries if each[1].picked):
            prompt, parent = [], messages.get(chosen.parent or "")
            while parent:
                prompt.append(_plain(parent))
                parent = messages.get(parent.parent or "")
            prompt += [{"role": "system", "content": entry.system}] if entry.system else []
            for other, _ in entries:
                # A pair of equal replies, or with an empty one, teaches nothing.
                if (
                    all(map(any, (ours := _said(chosen), theirs := _said(other))))
                    and ours != theirs
                ):
                    pair = {"chosen": [_plain(chosen)], "rejected": [_plain(other)]}
                    yield {"prompt": prompt[::-1], **pair}


def _said(message: Message) -> list[str]:
    return [message.text, *(call.name + call.arguments for call in message.calls)]


def _plain(message: Message) -> dict[str, Any]:
    return message.as_turn().as_chat_message() | {"content": message.text}
