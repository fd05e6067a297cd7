"""A prompt as a digest of each message, tool and setting.

A stateless client's conversation is known again by it.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from chatui.engine.tokens import common_prefix
from chatui.files.fingerprints import digest
from chatui.protocol.dialogue import Dialogue, Sampled, Turn
from chatui.protocol.tools import decode_tools, dump

_KINDS = {
    "user": "user message",
    "assistant": "assistant message",
    "tool": "tool result",
    "system": "later system message",
}


class OutlineItem(NamedTuple):
    name: str
    """As a person would count it, such as `tool 3`."""
    digest: str
    size: int = 0


class Written(NamedTuple):
    """What a client loses of a reply."""

    sampled: Sampled
    reasoning: str


@dataclass(frozen=True)
class Outline:
    preamble: tuple[OutlineItem, ...]
    messages: tuple[OutlineItem, ...]
    setup: tuple[OutlineItem, ...]
    """What only some templates put into a prompt, and the adapters."""
    reply: OutlineItem | None = None
    written: dict[int, Written] = field(default_factory=dict)
    """The replies that this model wrote, by their places among the messages."""

    @classmethod
    def of(cls, dialogue: Dialogue, adapters: str) -> "Outline":
        options = dialogue.options
        tools = enumerate(decode_tools(options.tools), 1)
        preamble = [_item("the system prompt", dialogue.system)]
        preamble += (_item(f"tool {number}", dump(tool)) for number, tool in tools)
        setup = (
            OutlineItem("the adapters", adapters),
            OutlineItem(
                "the thinking settings", digest(options.thinking, options.effort, options.kwargs)
            ),
            OutlineItem("the date", digest(dialogue.date.date())),
        )
        return cls(tuple(preamble), message_items(dialogue.turns), setup)

    @property
    def _said(self) -> tuple[OutlineItem, ...]:
        return (*self.messages, self.reply) if self.reply else self.messages

    @property
    def reply_tokens(self) -> int:
        written = self.written.get(len(self.messages))
        return len(written.sampled.tokens) if written else 0

    def is_continued_by(self, later: "Outline") -> bool:
        """Whether that is its next round, or the same request again."""
        count = len(self.messages)
        following = later.messages[count : count + 1]
        skips_reply = bool(self.reply and following and following[0].name != self.reply.name)
        has_same_start = (self.preamble, self.messages) == (later.preamble, later.messages[:count])
        return has_same_start and not skips_reply

    def written_in(self, later: "Outline") -> dict[int, Written]:
        """Those of its replies that the later prompt has too, after the same messages."""
        shared = common_prefix(self._said, later.messages)
        return {place: reply for place, reply in self.written.items() if place < shared}

    def likeness(self, other: "Outline") -> int:
        """How many characters are in items that both have."""
        shared = {*self.preamble, *self._said} & {*other.preamble, *other._said}
        return sum(item.size for item in shared)

    def first_difference(self, later: "Outline") -> str:
        """An item's name, or nothing if one only has more messages than the other."""
        pairs = [
            *zip_longest(self.preamble, later.preamble),
            *zip(self._said, later.messages, strict=False),
            *zip(self.setup, later.setup, strict=True),
        ]
        return next(((new or old).name for old, new in pairs if old != new), "")


def message_items(turns: Iterable[Turn]) -> tuple[OutlineItem, ...]:
    """They leave out what clients don't send back as it was: ids, thinking, and spacing in JSON."""
    counts = Counter[str]()
    items = []
    for turn in turns:
        counts[turn.role] += 1
        name = f"{_KINDS[turn.role]} {counts[turn.role]}"
        text = "".join([turn.text.strip(), *(call.meaning for call in turn.calls)])
        items.append(_item(name, text, [zlib.crc32(media.data) for media in turn.media]))
    return tuple(items)


def _item(name: str, text: str, media: Sequence[int] = ()) -> OutlineItem:
    return OutlineItem(name, digest(text, list(media)), len(text))
