"""Reads chatui's own exports and message lists, whole, from JSON or JSON Lines."""

import json
import re
from pathlib import Path

from chatui import limits
from chatui.conversation.conversation import title_for
from chatui.conversation.database.rows import digest_of
from chatui.conversation.detached import ConversationTree
from chatui.conversation.message import Message
from chatui.conversation.parts import Media
from chatui.conversation.record import Record
from chatui.errors import ChatuiError
from chatui.files.fingerprints import digest
from chatui.files.text import read_text
from chatui.transfer import native
from chatui.transfer.message_list import SHAPE, MessageList, parse_message_list

_SPACE = re.compile(r"\s*")


def read_message_list(path: Path) -> MessageList:
    documents = _documents(read_text(path, limits.DATA), str(path))
    if len(documents) > 1:
        raise ChatuiError(f"{path} holds {len(documents)} conversations, not one.", SHAPE)
    return parse_message_list(*documents[0])


def read_conversations(path: Path) -> list[ConversationTree]:
    return parse_conversations(read_text(path, limits.DATA), str(path))


def parse_conversations(text: str, path: str) -> list[ConversationTree]:
    return [
        native.from_json(document, source)
        if isinstance(document, dict) and document.get("format") == native.FORMAT
        else _as_tree(parse_message_list(document, source), source)
        for document, source in _documents(text, path)
    ]


def _documents(text: str, path: str) -> list[tuple[object, str]]:
    """Each conversation, and how an error should name it."""
    values = _values(text, path)
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    if not values or (isinstance(values[0], dict) and "role" in values[0]):
        return [(values, path)]
    if len(values) == 1:
        return [(values[0], path)]
    return [(value, f"conversation {n} of {path}") for n, value in enumerate(values, 1)]


def _values(text: str, path: str) -> list[object]:
    """JSON values one after another, which covers both formats."""
    decoder = json.JSONDecoder()
    values = []
    at = len(text) - len(text.lstrip())
    try:
        while at < len(text):
            value, at = decoder.raw_decode(text, at)
            values.append(value)
            at = _SPACE.match(text, at).end()  # type: ignore[union-attr]
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ChatuiError(
            f"{path} is not valid JSON. {error.msg.removesuffix(' at')} at {place}."
        ) from None
    except (RecursionError, ValueError):
        raise ChatuiError(f"{path} is nested too deeply, or has a huge number.", SHAPE) from None
    if not values:
        raise ChatuiError(f"{path} is empty.", SHAPE)
    return values


def _beyond_text(message: Message) -> list[object]:
    media = (digest_of(part) for part in message.parts if isinstance(part, Media))
    return [*((call.name, call.arguments) for call in message.calls), *media]


def _as_tree(listed: MessageList, source: str) -> ConversationTree:
    """Its ids come from its content, so importing it again finds it there already."""
    system, messages = listed
    if not messages:
        raise ChatuiError(f"There are no messages in {source}.", SHAPE)
    key = digest(system, [(m.role, m.text, m.reasoning, *_beyond_text(m)) for m in messages])
    leaf = None
    for number, message in enumerate(messages):
        message.id = digest(key, number)
        message.parent = leaf
        leaf = message.id
    name = title_for(messages[0].parts)
    record = Record(id=key, name=name, named=True, system=system, leaf=leaf, length=len(messages))
    return ConversationTree(record, messages)
