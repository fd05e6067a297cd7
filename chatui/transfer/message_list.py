"""Reads OpenAI-style message lists."""

import json
from typing import Any, NamedTuple

from chatui.conversation.message import Message, new_id
from chatui.conversation.parts import from_text
from chatui.errors import ChatuiError
from chatui.files.text import valid_unicode
from chatui.protocol.dialogue import Turn

SHAPE = 'It should be a JSON list like [{"role": "user", "content": "Hello"}].'
_ROLES = "Roles are user and assistant, and system before the first of those."


class MessageList(NamedTuple):
    system: str
    messages: list[Message]


def parse_message_list(document: object, source: str) -> MessageList:
    """As a conversation can hold it, which has one system prompt."""
    system, turns = parse_turns(document, source)
    if any(turn.role == "system" for turn in turns):
        raise ChatuiError(f"There is a system message in the middle of {source}.", _ROLES)
    messages = [
        Message(role=turn.role, parts=from_text(turn.text), reasoning=turn.reasoning)
        for turn in turns
        if turn.role != "system"
    ]
    return MessageList(system, messages)


def parse_turns(document: object, source: str) -> tuple[str, list[Turn]]:
    """The system prompt, and all after it."""
    entries = document.get("messages") if isinstance(document, dict) else document
    if not isinstance(entries, list):
        raise ChatuiError(f"There is no list of messages in {source}.", SHAPE)
    system: list[str] = []
    turns: list[Turn] = []
    for number, entry in enumerate(entries, 1):
        place = f"Message {number} of {source}"
        if not isinstance(entry, dict) or "role" not in entry or "content" not in entry:
            raise ChatuiError(f"{place} needs a role and a content.", SHAPE)
        if entry.get("tool_calls") or entry.get("function_call"):
            raise ChatuiError(f"{place} has a tool call, and chatui has no tools.")
        role: Any = "system" if entry["role"] == "developer" else entry["role"]
        if role not in ("system", "user", "assistant"):
            raise ChatuiError(f"{place} has the role {json.dumps(role)}.", _ROLES)
        is_empty = role == "assistant" and entry["content"] is None
        text = "" if is_empty else _text(entry["content"], place)
        if role == "system" and not turns:
            system.append(text)
        else:
            reasoning = _text(entry.get("reasoning_content") or "", place)
            turns.append(Turn(new_id(), role, text, reasoning))
    return "\n\n".join(system), turns


def _text(content: object, place: str) -> str:
    """A string, or the list of text parts that the API also allows."""
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else None for part in content]
        return "\n".join(_text(part if isinstance(part, str) else None, place) for part in parts)
    if not isinstance(content, str):
        raise ChatuiError(f"{place} has content that is not text.", SHAPE)
    return valid_unicode(content)
