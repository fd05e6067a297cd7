"""Picks from comparisons, as preference pairs for training."""

import json
from collections.abc import Iterator
from itertools import chain, permutations
from typing import Any

from chatui.conversation.conversation import Conversation
from chatui.conversation.message import ComparisonEntry, Message
from chatui.transfer.paths import for_sharing
from chatui.transfer.training import teachable_exchanges


def to_picks(conversation: Conversation) -> str:
    """JSON Lines of `prompt`, `chosen` and `rejected`, each a list of messages.

    Where a comparison went on for several turns, the last two have all of a side's own.
    """
    return "".join(json.dumps(pair, ensure_ascii=False) + "\n" for pair in pairs_in(conversation))


def pairs_in(conversation: Conversation) -> Iterator[dict[str, Any]]:
    messages = {message.id: message for message in for_sharing(conversation.messages.everything())}
    rounds: dict[str, list[tuple[Message, ComparisonEntry]]] = {}
    for message in messages.values():
        if message.provenance and (entry := message.provenance.entry):
            rounds.setdefault(entry.round, []).append((message, entry))

    def branch(last: Message) -> list[Message]:
        found = [last]
        while parent := messages.get(found[-1].parent or ""):
            found.append(parent)
        return [message for message in reversed(found) if message.kind == "message"]

    for entries in rounds.values():
        for (chosen, entry), (other, rival) in permutations(entries, 2):
            # A pair of equal replies, or with an empty one, teaches nothing.
            if not (entry.picked and any(_said(chosen)) and any(_said(other))):
                continue
            ours = branch(chosen)
            theirs = branch(other)
            shared = sum(a is b for a, b in zip(ours, theirs, strict=False))
            if any(message.is_unfinished for message in (*ours[shared:], *theirs[shared:])):
                continue
            if list(map(_said, ours[shared:])) != list(map(_said, theirs[shared:])):
                system = [{"role": "system", "content": entry.system}] if entry.system else []
                yield {
                    "prompt": [*system, *map(_plain, _prompt(ours[:shared]))],
                    "chosen": list(map(_plain, ours[shared:])),
                    "rejected": list(map(_plain, theirs[shared:])),
                    "chosen_setup": _setup(ours[shared:], entry),
                    "rejected_setup": _setup(theirs[shared:], rival),
                }


def _prompt(messages: list[Message]) -> list[Message]:
    last = max((at for at, each in enumerate(messages) if each.role == "user"), default=0)
    return [*chain.from_iterable(teachable_exchanges(messages[:last])), *messages[last:]]


def _setup(turns: list[Message], entry: ComparisonEntry) -> dict[str, Any]:
    provenance = turns[-1].provenance
    assert provenance
    return {
        "model": provenance.model,
        "adapters": [adapter.as_json() for adapter in provenance.adapters],
        "system": entry.system,
        "sampling": provenance.sampling,
        "cut_off": False,  # Such a pair is left out.
    }


def _said(message: Message) -> list[str]:
    return [message.text, *(call.name + call.arguments for call in message.calls)]


def _plain(message: Message) -> dict[str, Any]:
    return message.as_turn().as_chat_message() | {"content": message.text}
