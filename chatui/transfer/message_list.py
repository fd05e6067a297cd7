"""Reads OpenAI-style message lists."""

import base64
import json
import re
from collections import defaultdict
from typing import Any, NamedTuple

from chatui.conversation.message import Message, ToolRun, new_id
from chatui.conversation.parts import Media, Part, Parts, Text, embedded, merged, render
from chatui.errors import ChatuiError
from chatui.files.text import valid_unicode
from chatui.protocol.dialogue import Turn
from chatui.protocol.tools import ToolCall, dump

SHAPE = 'It should be a JSON list like [{"role": "user", "content": "Hello"}].'
_SAYING = {"content", "tool_calls"}
_ROLES = "Roles are user, assistant and tool, and system before the first of those."


class MessageList(NamedTuple):
    system: str
    messages: list[Message]


def parse_message_list(document: object, source: str) -> MessageList:
    """As a conversation can hold it, which has one system prompt."""
    system, turns = parse_turns(document, source)
    if any(turn.role == "system" for turn in turns):
        raise ChatuiError(f"There is a system message in the middle of {source}.", _ROLES)
    calls = {call.id: call for turn in turns for call in turn.calls}
    messages = [
        Message(
            role=turn.role,
            parts=tuple(
                Text(piece) if isinstance(piece, str) else Media(piece.kind, piece.name, piece.data)
                for piece in turn.pieces(("image", "audio"))
            ),
            reasoning=turn.reasoning,
            calls=turn.calls,
            call_id=turn.call_id,
            run=ToolRun(c.name, c.arguments, "done") if (c := calls.get(turn.call_id)) else None,
        )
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
    unanswered: list[str] = []
    names = defaultdict(set)
    for entry in entries:
        if isinstance(entry, dict) and entry.get("name"):
            names[str(entry.get("role"))].add(str(entry["name"]))
    for number, entry in enumerate(entries, 1):
        place = f"Message {number} of {source}"
        if not (isinstance(entry, dict) and "role" in entry and entry.keys() & _SAYING):
            raise ChatuiError(f"{place} needs a role and a content.", SHAPE)
        role: Any = "system" if entry["role"] == "developer" else entry["role"]
        if role not in ("system", "user", "assistant", "tool"):
            raise ChatuiError(f"{place} has the role {json.dumps(role)}.", _ROLES)
        if entry.get("function_call"):
            raise ChatuiError(f"{place} has a function_call.", "Give it as tool_calls.")
        is_empty = role == "assistant" and entry.get("content") is None
        parts = _with_media(entry.get("content"), place) if role in ("user", "tool") else ()
        text = render(parts) if parts or is_empty else _text(entry.get("content"), place)
        media = embedded(parts)
        if text and not media and len(names[role]) > 1 and role in ("user", "assistant"):
            text = attributed(text, valid_unicode(str(entry.get("name") or "")))
        if role == "system" and not turns:
            system.append(text)
        elif role == "tool":
            if not (answered := _answered(entry.get("tool_call_id"), unanswered)):
                cause = f"{place} answers no call of the assistant's message before it."
                raise ChatuiError(cause, f"Its id is {str(entry.get('tool_call_id'))[:80]}.")
            turns.append(Turn(new_id(), role, text, call_id=answered, media=media))
        else:
            other_name = entry["reasoning"] if isinstance(entry.get("reasoning"), str) else ""
            reasoning = _text(entry.get("reasoning_content") or other_name, place)
            calls = _calls(entry.get("tool_calls") or [], place) if role == "assistant" else ()
            turns.append(Turn(new_id(), role, text, reasoning, calls=calls, media=media))
            unanswered = [call.id for call in calls]
    return "\n\n".join(system), turns


def attributed(text: str, speaker: str) -> str:
    """A prompt has only roles, so in a group the words must say whose they are."""
    return text if not speaker or text.startswith(f"{speaker}:") else f"{speaker}: {text}"


def _with_media(content: object, place: str) -> Parts:
    """Nothing if it is only text. An address is never fetched, and a path never opened."""
    parts: list[Part] = []
    for part in content if isinstance(content, list) else ():
        match part:
            case {"image_url": {"url": str(url)} | str(url)}:
                if not (data := re.fullmatch(r"(?s)data:[^,]*;base64,(.*)", url)):
                    raise ChatuiError(f"{place} has an image_url that is not a base64 data URL.")
                parts.append(Media("image", "image_url", _decoded(data[1], place)))
            case {"input_audio": {"data": str(sound)}}:
                parts.append(Media("audio", "input_audio", _decoded(sound, place)))
            case _:
                joins = bool(parts) and isinstance(parts[-1], Text)
                parts.append(Text(("\n" if joins else "") + _text([part], place)))
    return merged(parts) if any(isinstance(part, Media) for part in parts) else ()


def _decoded(text: str, place: str) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError:
        raise ChatuiError(f"{place} has data that is not base64.") from None


def _calls(entries: object, place: str) -> tuple[ToolCall, ...]:
    calls = []
    for number, entry in enumerate(entries if isinstance(entries, list) else [None]):
        inner = entry.get("function") if isinstance(entry, dict) else None
        match {**entry, **inner} if isinstance(entry, dict) and isinstance(inner, dict) else entry:
            case {"name": str(name), **function}:
                given = function.get("arguments") or {}
                arguments = given if isinstance(given, str) else dump(given)
                fields = (
                    str(function.get("id") or f"call_{number}"),
                    name,
                    arguments,
                )
                calls.append(ToolCall(*map(valid_unicode, fields)))
            case _:
                raise ChatuiError(f"{place} has a tool call without a function's name.")
    return tuple(calls)


def _answered(call_id: object, unanswered: list[str]) -> str:
    """A result without an id is for the first call that has none yet."""
    found = next((each for each in unanswered if call_id in (None, each)), "")
    if found:
        unanswered.remove(found)
    return found


def _text(content: object, place: str) -> str:
    """A string, or the list of text parts that the API also allows."""
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else None for part in content]
        return "\n".join(_text(part if isinstance(part, str) else None, place) for part in parts)
    if not isinstance(content, str):
        raise ChatuiError(f"{place} has content that is not text.", SHAPE)
    return valid_unicode(content)
