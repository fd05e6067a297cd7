"""Recovers what earlier releases left implicit in their databases and exports.

0.1.0 stored attachments as tags within a message's text. Up to 0.2.0, nothing marked a summary or
the copies that an edit makes.
"""

import html
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from chatui.conversation.message import MessageKind
from chatui.conversation.parts import Document, Part, Parts, Text, from_text, merged, render

_OPENING = re.compile(r'<(?:file name="([^"\n]+)"|paste) lines="([1-9]\d{0,8})">')
_SUMMARY_REQUEST = (
    "Summarise our conversation so far, for your own later use. Keep the names, facts and "
    "decisions, and what is still open. Give only the summary."
)


class UnmarkedMessage(NamedTuple):
    id: str
    parent: str | None
    role: str
    created: float
    text: str


def summary_kinds(messages: Sequence[UnmarkedMessage]) -> dict[str, MessageKind]:
    """By id, for the summaries and their requests. A request always had the same words."""
    requests = {m.id for m in messages if m.role == "user" and m.text == _SUMMARY_REQUEST}
    kinds: dict[str, MessageKind] = dict.fromkeys(requests, "summary_request")
    for message in messages:
        if message.role == "assistant" and message.parent in requests:
            kinds[message.id] = "summary"
    return kinds


def originals(messages: Sequence[UnmarkedMessage]) -> dict[str, str]:
    """By id, the message that each copy was made from. The messages are in the order stored.

    A copy has its original's date and text, and is on another branch. Imported messages can share
    those within one branch too, so the second of them on a branch matches only another's second.
    """
    children: dict[str | None, list[UnmarkedMessage]] = {}
    for message in messages:
        children.setdefault(message.parent, []).append(message)
    keys: dict[str, object] = {}
    on_branch = Counter[object]()
    pending = [(message, True) for message in children.get(None, ())]
    while pending:
        message, is_entered = pending.pop()
        content = (message.role, message.created, message.text)
        on_branch[content] += 1 if is_entered else -1
        if is_entered:
            keys[message.id] = (content, on_branch[content])
            pending.append((message, False))
            pending += ((child, True) for child in children.get(message.id, ()))
    firsts: dict[object, UnmarkedMessage] = {}
    found = {}
    for message in messages:
        first = firsts.setdefault(keys.get(message.id, message.id), message)
        if first.parent != message.parent:
            found[message.id] = first.id
    return found


def parse_tags(text: str) -> Parts:
    """Parts that render to exactly this text.

    A file was attached only by a mention, so a file's tag without one was typed and stays text.
    """
    if ' lines="' not in text:
        return from_text(text)
    lines = text.split("\n")
    parts = list[Part]()
    number = 0
    start = 0
    line_break = ""
    while number < len(lines):
        if opening := _OPENING.fullmatch(lines[number]):
            name = html.unescape(opening[1] or "")
            end = number + int(opening[2]) + 1
            closing = ["</file>", ""] if name else ["</paste>"]
            is_mentioned = not name or f"@{name}" in text or f'@"{name}"' in text
            if is_mentioned and lines[end : end + len(closing)] == closing:
                parts.append(Text(line_break + "\n".join([*lines[start:number], ""])))
                parts.append(Document(name, "\n".join(lines[number + 1 : end])))
                start = end + len(closing)
                line_break = "" if name else "\n"
                number = start - 1
        number += 1
    rest = [Text(line_break + "\n".join(lines[start:]))] if lines[start:] else []
    found = merged([*parts, *rest])
    return found if render(found) == text else from_text(text)
