"""Reads OpenAI-style message lists."""

import json
from typing import NamedTuple

from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.errors import ChatuiError
from chatui.files.text import valid_unicode

SHAPE = 'It should be a JSON list like [{"role": "user", "content": "Hello"}].'


class MessageList(NamedTuple):
    system: str
    messages: list[Message]


def parse_message_list(document: object, source: str) -> MessageList:
    entries = document.get("messages") if isinstance(document, dict) else document
    if not isinstance(entries, list):
        raise ChatuiError(f"There is no list of messages in {source}.", SHAPE)
    system: list[str] = []
    messages: list[Message] = []
    for number, entry in enumerate(entries, 1):
        place = f"Message {number} of {source}"
        if not isinstance(entry, dict) or "role" not in entry or "content" not in entry:
            raise ChatuiError(f"{place} needs a role and a content.", SHAPE)
        if entry.get("tool_calls") or entry.get("function_call"):
            raise ChatuiError(f"{place} has a tool call, and chatui has no tools.")
        role, text = entry["role"], _text(entry["content"], place)
        if role in ("system", "developer") and not messages:
            system.append(text)
        elif role in ("user", "assistant"):
            reasoning = _text(entry.get("reasoning_content") or "", place)
            messages.append(Message(role=role, parts=from_text(text), reasoning=reasoning))
        else:
            raise ChatuiError(
                f"{place} has the role {json.dumps(role)}.",
                "Roles are user and assistant, and system before the first of those.",
            )
    return MessageList("\n\n".join(system), messages)


def _text(content: object, place: str) -> str:
    """A string, or the list of text parts that the API also allows."""
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else None for part in content]
        return "\n".join(_text(part if isinstance(part, str) else None, place) for part in parts)
    if not isinstance(content, str):
        raise ChatuiError(f"{place} has content that is not text.", SHAPE)
    return valid_unicode(content)
