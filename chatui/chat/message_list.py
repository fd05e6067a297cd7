"""Reads OpenAI-style message lists."""

import json
from pathlib import Path

from chatui.chat.conversation import Conversation
from chatui.chat.message import Message
from chatui.errors import ChatuiError
from chatui.textfile import read_text, valid_unicode

_SHAPE = 'It should be a JSON list like [{"role": "user", "content": "Hello"}].'


def read_message_list(path: Path) -> Conversation:
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ChatuiError(f"{path} is not valid JSON at {place}: {error.msg}.", _SHAPE) from None
    except (RecursionError, ValueError):
        raise ChatuiError(f"{path} is nested too deeply, or has a huge number.", _SHAPE) from None
    entries = document.get("messages") if isinstance(document, dict) else document
    if not isinstance(entries, list):
        raise ChatuiError(f"{path} holds no list of messages.", _SHAPE)

    conversation = Conversation()
    for number, entry in enumerate(entries, 1):
        place = f"Message {number} of {path}"
        if not isinstance(entry, dict) or "role" not in entry or "content" not in entry:
            raise ChatuiError(f"{place} needs a role and a content.", _SHAPE)
        role, text = entry["role"], _text(entry["content"], place)
        if role in ("system", "developer") and not conversation.path:
            conversation.system = (
                f"{conversation.system}\n\n{text}" if conversation.system else text
            )
        elif role in ("user", "assistant"):
            reasoning = _text(entry.get("reasoning_content") or "", place)
            conversation.append(Message(role=role, text=text, reasoning=reasoning))
        else:
            raise ChatuiError(
                f"{place} has the role {json.dumps(role)}.",
                "Roles are user and assistant, and system before the first of those.",
            )
    return conversation


def _text(content: object, place: str) -> str:
    """A string, or the list of text parts that the API also allows."""
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else None for part in content]
        return "\n".join(_text(part if isinstance(part, str) else None, place) for part in parts)
    if not isinstance(content, str):
        raise ChatuiError(f"{place} has content that is not text.", _SHAPE)
    return valid_unicode(content)
