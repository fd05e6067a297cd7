"""Conversations and messages as the columns of their rows.

Plain text has a column of its own. Any other list of parts is JSON in a second column, where a
message's media are named by the hash of their bytes.
"""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from chatui.conversation.message import Message
from chatui.conversation.parts import Media, Parts, content, from_text, is_plain
from chatui.conversation.record import Record

Row = dict[str, Any]
ReadBlob = Callable[[str], bytes]

DRAFT_COLUMNS = {"draft", "draft_parts"}
_JSON = {
    "settings", "preset", "adapters", "other_adapters", "window", "draft_parts",
    "parts", "calls", "provenance", "sampled", "run", "tools", "approved_tools", "tags",
}  # fmt: skip


def digest_of(media: Media) -> str:
    return hashlib.sha256(media.data).hexdigest()


def record_row(record: Record) -> Row:
    text, parts = _split(record.draft)
    return _encoded(
        record.values()
        | {"draft": text, "draft_parts": parts, "created": record.created.isoformat()}
    )


def record_from(row: Mapping[str, Any]) -> Record:
    values = _decoded(row)
    values["draft"] = values["draft_parts"] or from_text(values["draft"])
    return msgspec.convert(values, Record, strict=False)


def message_row(message: Message) -> Row:
    text, parts = _split(message.parts)
    stored = parts and [
        {
            "type": "media",
            "kind": p.kind,
            "name": p.name,
            "scanned": p.scanned,
            "blob": digest_of(p),
        }
        if isinstance(p, Media)
        else p
        for p in parts
    ]
    return _encoded(msgspec.structs.asdict(message) | {"text": text, "parts": stored})


def message_from(row: Mapping[str, Any], read_blob: ReadBlob) -> Message:
    values = _decoded(row)
    for part in values["parts"] or ():
        if "blob" in part:
            part["data"] = read_blob(part["blob"])
    values["parts"] = values["parts"] or from_text(values["text"])
    return msgspec.convert(values, Message, strict=False)


def _split(parts: Parts) -> tuple[str, Parts | None]:
    return (content(parts), None) if is_plain(parts) or not parts else ("", parts)


def _encoded(values: Row) -> Row:
    return {
        name: msgspec.json.encode(value).decode() if name in _JSON and value is not None else value
        for name, value in values.items()
    }


def _decoded(row: Mapping[str, Any]) -> Row:
    return {n: msgspec.json.decode(v) if n in _JSON and v else v for n, v in dict(row).items()}
