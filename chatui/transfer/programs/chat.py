"""Another program's conversation, as its nodes are read, and the tree of messages that it makes."""

import base64
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from chatui.attachments.reading import parts_of
from chatui.conversation.conversation import tidy_name, title_for
from chatui.conversation.detached import ConversationTree
from chatui.conversation.message import Message, Provenance, ToolRun
from chatui.conversation.parts import Document, Part, Parts, Text, from_text, join_drafts, words
from chatui.conversation.record import UNDATED, Record, is_dated, tidy_tag
from chatui.errors import ChatuiError
from chatui.files.fingerprints import digest
from chatui.files.text import valid_unicode
from chatui.protocol.dialogue import Role
from chatui.protocol.tools import ToolCall, dump
from chatui.transfer.message_list import attributed

Json = dict[str, Any]

_TICK = 0.001
_TIME_FORMATS = ("%B %d, %Y %I:%M%p", "%B %d, %Y %I:%M %p", "%Y-%m-%d@%Hh%Mm%Ss")
_THINKING = re.compile(r"(?s)\s*<think>(.*?)</think>\s*")


class Program(NamedTuple):
    name: str
    tag: str
    recognises: Callable[[Json], object]
    """Given one of the first records in a file."""
    read: Callable[[Json, "ImportedChat"], None]
    group: Callable[[Iterator[Any]], Iterable[Any]] | None = None
    """Gathers a file's records, if one record is not one conversation."""


@dataclass
class Node:
    """What a program calls one message. With its tool rounds it can be several of ours, or none."""

    chat: "ImportedChat"
    parent: str | None
    role: Role
    time: float | None
    model: str
    messages: list[Message] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    def say(self, text: object, speaker: str = "") -> None:
        """`speaker` is for a group, in which several share a role."""
        said = text_of(text)
        if self.role == "assistant" and (thinking := _THINKING.match(said)):
            self.think(thinking[1])
            said = said[thinking.end() :]
        if said.strip():
            said = attributed(said, speaker)
            message = self._open()
            if message.parts and isinstance(last := message.parts[-1], Text):
                message.parts = (*message.parts[:-1], Text(f"{last.text}\n\n{said}"))
            else:
                message.parts += (Text(said),)

    def think(self, text: object) -> None:
        if thought := text_of(text).strip():
            message = self._open()
            message.reasoning = f"{message.reasoning}\n\n{thought}".lstrip()

    def call(self, id: object, name: object, arguments: object) -> None:
        message = self.messages[-1] if self.messages and self.messages[-1].calls else self._open()
        given = arguments if isinstance(arguments, str) else dump(arguments or {})
        call = ToolCall(str(id or ""), text_of(name) or "tool", valid_unicode(given))
        if call.values() is None:  # Code, or a query.
            call = ToolCall(call.id, call.name, dump({"input": call.arguments}))
        message.calls += (call,)

    def result(self, id: object, text: object, name: object = "", *, failed: bool = False) -> None:
        run = ToolRun(text_of(name), "{}", "failed" if failed else "done")
        said = text_of(text) if isinstance(text, str | None) else valid_unicode(dump(text))
        self.messages.append(
            Message(role="tool", parts=from_text(said), call_id=str(id or ""), run=run)
        )

    def attach_text(self, name: object, text: object) -> None:
        self._attach([Document(text_of(name), text_of(text))])

    def attach_file(self, name: object, data: bytes | str | None) -> None:
        """From its bytes, or base64. An address is never fetched."""
        shown = text_of(name) or "file"
        why = "that the export doesn't hold"
        if data and not (isinstance(data, str) and data.startswith(("/", "http")) and "." in data):
            why = "that can't be read"
            with suppress(ChatuiError, ValueError):
                if isinstance(data, str):
                    data = base64.b64decode(data.rpartition(",")[2])
                return self._attach(parts_of(data, shown, shown))
        self.missing.append(shown)
        return self.chat.leave_out(f"attachments {why}")

    def _attach(self, parts: Iterable[Part]) -> None:
        message = self._open()
        files = [part for part in message.parts if not isinstance(part, Text)]
        message.parts = (*files, *parts, *message.parts[len(files) :])

    def _open(self) -> Message:
        if not self.messages or self.messages[-1].role != self.role or self.messages[-1].calls:
            run = ToolRun("", "{}", "done") if self.role == "tool" else None
            self.messages.append(Message(role=self.role, run=run))
        return self.messages[-1]


class _Place(NamedTuple):
    """How things stand after a node."""

    last: Message | None = None
    length: int = 0
    thinking: str = ""
    """Of nodes that had nothing else, for the next reply."""
    calls: tuple[ToolCall, ...] = ()
    answered: int = 0
    result: Parts = ()
    """The start of a tool's result that goes on in the next node."""


@dataclass
class ImportedChat:
    file_name: str
    find_file: Callable[[str], bytes | None]
    """Gives the content of the export's file that has this id."""
    key: object = None
    """The same in every export of it."""
    title: object = None
    created: object = None
    updated: object = None
    system: object = None
    leaf: object = None
    tags: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    _nodes: dict[str, Node] = field(default_factory=dict)

    def node(
        self, id: object, parent: object, role: object, time: object = None, model: object = None
    ) -> Node:
        """A node that is given nothing is dropped, and its children move up."""
        ours: Role = "user" if role == "user" else "tool" if role == "tool" else "assistant"
        above = None if parent is None else str(parent)
        node = self._nodes[str(id)] = Node(self, above, ours, seconds(time), text_of(model))
        return node

    def add_system(self, text: object) -> None:
        """A conversation here has one system prompt."""
        if self.system and text_of(text).strip() not in ("", self.system):
            self.leave_out("later system messages")
        self.system = self.system or text_of(text).strip()

    def leave_out(self, what: str) -> None:
        self.left_out[what] += 1

    def tree(self, tag: str) -> ConversationTree | None:
        """None if it is blank. An id comes from what is said up to there, so a later export has the
        same ids, and an edit in it makes a branch.
        """
        times = [node.time for node in self._nodes.values() if node.time]
        began = seconds(self.created) or min(times, default=seconds(self.updated) or UNDATED)
        key = digest(tag, self.key)
        places = dict[str, _Place]()
        messages = dict[str, Message]()
        for id, node, below in self._parents_first():
            place = places.get(node.parent or "", _Place())
            if node.missing and not node.messages and node.role != "assistant":
                node.say(" ".join(f"[file: {name}]" for name in node.missing))
            for message in node.messages:
                if message.lacks_answer and below and len(node.messages) == 1:
                    place = place._replace(thinking=f"{place.thinking}{message.reasoning}\n\n")
                    continue
                if node.role == "tool" and not message.call_id:
                    message.parts = join_drafts(place.result, message.parts)
                    if [child.role for child in below if child.messages] == ["tool"]:
                        place = place._replace(result=message.parts)
                        continue
                for each in _with_call(message, place):
                    before = place.last.created + _TICK if place.last else began
                    each.created = max(node.time or 0, before)
                    place = _link(each, place, key, node.model)
                    messages.setdefault(each.id, each)
            places[id] = place
        if not messages:
            return None
        newest = max(places.values(), key=lambda place: place.last.created if place.last else 0)
        shown = places.get(str(self.leaf), newest)
        shown = shown if shown.last else newest
        assert shown.last
        assert newest.last
        first = next((m for m in messages.values() if m.role == "user"), shown.last)
        record = Record(
            id=key,
            name=tidy_name(text_of(self.title))[:200] or title_for(first.parts),
            named=True,
            created=datetime.fromtimestamp(began) if is_dated(began) else datetime.now(),
            updated=max(seconds(self.updated) or 0, newest.last.created),
            system=text_of(self.system),
            tags=tuple(sorted({tag, *filter(None, (tidy_tag(text_of(t)) for t in self.tags))})),
            leaf=shown.last.id,
            length=shown.length,
        )
        return ConversationTree(record, list(messages.values()))

    def _parents_first(self) -> Iterator[tuple[str, Node, list[Node]]]:
        """Each with its children. One whose parent is missing starts a branch, as in a circle."""
        children: dict[str | None, list[str]] = {}
        for id, node in self._nodes.items():
            children.setdefault(node.parent if node.parent in self._nodes else None, []).append(id)
        seen: set[str] = set()
        for root in (*children.get(None, ()), *self._nodes):
            pending = [root]
            for id in pending:
                if id not in seen:
                    seen.add(id)
                    pending += children.get(id, ())
                    yield id, self._nodes[id], [self._nodes[each] for each in children.get(id, ())]


def _with_call(message: Message, place: _Place) -> list[Message]:
    """An export may have a tool's result and not its call."""
    if message.run and not place.calls:
        call = ToolCall(message.call_id, message.run.tool or "tool", "{}")
        return [Message(role="assistant", calls=(call,)), message]
    return [message]


def _link(message: Message, place: _Place, key: str, model: str) -> _Place:
    """Put it after the place, and give the place after it."""
    calls = place.calls
    answered = place.answered + 1
    if message.run:
        in_turn = calls[min(answered, len(calls)) - 1]
        call = next((call for call in calls if call.id == message.call_id), in_turn)
        message.call_id = call.id
        message.run.tool = call.name
        message.run.arguments = call.arguments
    message.parent = place.last.id if place.last else None
    asked = [(call.name, call.arguments) for call in message.calls]
    said = words(message.parts) or [p.name for p in message.parts if hasattr(p, "name")]
    message.id = digest(key, message.parent, message.role, said, message.reasoning, asked)
    if not message.run:
        calls = message.calls = tuple(
            ToolCall(valid_unicode(c.id) or f"call_{message.id[:8]}_{n}", c.name, c.arguments)
            for n, c in enumerate(message.calls)
        )
        answered = 0
    if message.role == "assistant":
        message.reasoning = (place.thinking + message.reasoning).strip()
        message.provenance = Provenance(
            model=model, finish_reason="tool_calls" if calls else "stop"
        )
    return _Place(message, place.length + 1, "", calls, answered)


def text_of(value: object) -> str:
    if not isinstance(value, str | None):
        raise TypeError(f"it has {dump(value)[:40]} where text should be")
    return value if value and value.isascii() else valid_unicode(value or "")


def seconds(value: object) -> float | None:
    """From seconds, milliseconds, ISO 8601, or the dates that SillyTavern writes."""
    found = 0.0
    if isinstance(value, int | float) and 0 < value < 1e13:
        found = value / 1000 if value > 1e11 else value
    elif isinstance(value, str):
        for form in (None, *_TIME_FORMATS):
            with suppress(ValueError, OverflowError, OSError):
                bare = re.sub(r" (?=@|\d+[ms])| ?\d+ms$", "", value)
                date = datetime.strptime(bare, form) if form else datetime.fromisoformat(value)
                found = date.timestamp()
                break
    return found if is_dated(found) else None
