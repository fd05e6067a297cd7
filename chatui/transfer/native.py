"""chatui's own JSON: a conversation with every branch, which imports back whole."""

import re
import time
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from chatui.conversation.conversation import Conversation, tidy_name, title_for
from chatui.conversation.detached import ConversationTree
from chatui.conversation.legacy import UnmarkedMessage, originals, parse_tags, summary_kinds
from chatui.conversation.message import Message, MessageKind, Provenance, ToolRun, new_id
from chatui.conversation.parts import Media, Parts, Recalled, content, from_text
from chatui.conversation.record import LATEST_TIME, UNDATED, Record, tidy_tag
from chatui.errors import ChatuiError
from chatui.library.presets import AppliedPreset
from chatui.protocol.dialogue import Adapter, Role, Sampled, Window
from chatui.protocol.tools import ToolCall
from chatui.settings import PER_CONVERSATION, checked
from chatui.transfer import paths

FORMAT = "chatui"
VERSION = 1


class _Node(Struct, kw_only=True):
    """A message in the export."""

    id: str = field(default_factory=new_id)
    parent: str | None = None
    role: Role
    text: str = ""
    parts: Parts = ()
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    created: float = field(default_factory=time.time)
    pinned: bool = False
    sampled: Sampled | None = None
    provenance: Provenance | None = None
    run: ToolRun | None = None
    kind: MessageKind | None = None
    """None in the exports of 0.1.0 and 0.2.0."""
    copy_of: str | None = None

    def as_message(self) -> Message:
        values = msgspec.structs.asdict(self)
        values["kind"] = self.kind or "message"
        values["parts"] = _parts(values.pop("text"), self.parts, tagged=self.role == "user")
        return Message(**values)


class _Document(Struct, kw_only=True):
    format: str
    version: int
    id: str
    name: str
    created: datetime
    updated: float
    model: str = ""
    system: str = ""
    draft: str = ""
    draft_parts: Parts = ()
    settings: dict[str, Any] = {}
    preset: AppliedPreset = AppliedPreset()
    adapters: tuple[Adapter, ...] = ()
    adapters_model: str = ""
    other_adapters: dict[str, tuple[Adapter, ...]] = {}
    tags: tuple[str, ...] = ()
    ctx_size: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    window: Window = Window()
    messages: list[dict[str, Any]] = []
    """The shown branch, for other programs. It is not read back."""
    leaf: str | None = None
    tree: list[_Node]


_SHARED = [name for name in _Document.__struct_fields__ if name in Record.__dataclass_fields__]


def to_json(conversation: Conversation) -> str:
    return encode(paths.for_export(ConversationTree.of(conversation)))


def encode(tree: ConversationTree) -> str:
    record = tree.record
    shown = [{"role": "system", "content": record.system}] if record.system else []
    shown += [m.as_turn().as_chat_message() | {"content": m.text} for m in tree.shown()]
    shared = {name: getattr(record, name) for name in _SHARED}
    shared |= {"draft": content(record.draft), "draft_parts": record.draft}
    nodes = [_Node(**msgspec.structs.asdict(m), text=m.text) for m in tree.messages]
    document = _Document(format=FORMAT, version=VERSION, messages=shown, tree=nodes, **shared)
    encoded = msgspec.json.format(msgspec.json.encode(document), indent=2).decode()
    # A line for each token id would be most of the file.
    return (
        re.sub(
            r'(?m)(?<="tokens": \[)\n[\d\s,]+(?=\]$)', lambda ids: "".join(ids[0].split()), encoded
        )
        + "\n"
    )


def from_json(value: dict[str, Any], source: str) -> ConversationTree:
    if isinstance(version := value.get("version"), int) and version > VERSION:
        raise ChatuiError(f"{source} was exported by a newer chatui.", "Upgrade chatui.")
    try:
        document = msgspec.json.decode(msgspec.json.encode(value), type=_Document)
        settings = checked(document.settings, *PER_CONVERSATION)
        checked(document.preset.settings, *PER_CONVERSATION)
        length = _shown_length(document)
    except (ValueError, OverflowError, ChatuiError) as error:
        raise ChatuiError(f"{source} is not a valid chatui export: {error}") from None
    messages = [node.as_message() for node in document.tree]
    if all(node.kind is None for node in document.tree):
        _mark_summaries_and_copies(messages)
    record = Record(**{name: getattr(document, name) for name in _SHARED})
    tree = ConversationTree(record, messages).with_record(
        name=tidy_name(record.name) or title_for(()),
        named=True,
        length=length,
        draft=_parts(document.draft, document.draft_parts),
        updated=min(max(record.updated, UNDATED), LATEST_TIME),
        tags=tuple(sorted(set(filter(None, map(tidy_tag, record.tags))))),
        settings=settings,
    )
    return paths.on_this_machine(tree)


def _mark_summaries_and_copies(messages: list[Message]) -> None:
    unmarked = [UnmarkedMessage(m.id, m.parent, m.role, m.created, m.text) for m in messages]
    kinds = summary_kinds(unmarked)
    copied = originals(unmarked)
    for message in messages:
        message.kind = kinds.get(message.id, "message")
        message.copy_of = copied.get(message.id)


def _parts(text: str, parts: Parts, *, tagged: bool = True) -> Parts:
    """`text` wins where they differ: 0.1.0 wrote no parts, and an edit by hand changes the text."""
    if content(parts) == text:
        return parts
    others = (part for part in parts if isinstance(part, Media | Recalled))
    return (*others, *(parse_tags(text) if tagged else from_text(text)))


def _shown_length(document: _Document) -> int:
    """Also checks that the messages form a tree."""
    children: dict[str | None, list[str]] = {}
    for message in document.tree:
        children.setdefault(message.parent, []).append(message.id)
    depths: dict[str | None, int] = {None: 0}
    pending: list[str | None] = [None]
    for parent in pending:
        for child in children.pop(parent, ()):
            depths[child] = depths[parent] + 1
            pending.append(child)
    if len(depths) != len(document.tree) + 1 or "" in depths:
        raise ValueError("its messages repeat an id, or don't all descend from a first one.")
    if document.leaf not in depths or (document.tree and document.leaf is None):
        raise ValueError("its leaf is not one of its messages.")
    return depths[document.leaf]
