"""A whole conversation outside any store, as it is imported, exported, forked or deleted."""

import dataclasses
from collections.abc import Container
from typing import Any

from msgspec.structs import replace

from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import Recalled
from chatui.conversation.record import Record


@dataclasses.dataclass(frozen=True)
class ConversationTree:
    record: Record
    messages: list[Message]

    @classmethod
    def of(cls, conversation: Conversation) -> "ConversationTree":
        conversation.save()
        return cls(Record(**conversation.values()), conversation.messages.everything())

    def shown(self) -> list[Message]:
        """The branch that is shown."""
        by_id: dict[str | None, Message] = {message.id: message for message in self.messages}
        branch = []
        at = self.record.leaf
        while message := by_id.pop(at, None):
            branch.append(message)
            at = message.parent
        return branch[::-1]

    def with_record(self, **changes: Any) -> "ConversationTree":
        return ConversationTree(dataclasses.replace(self.record, **changes), self.messages)

    def with_ids(self, conversation: str, ids: dict[str, str]) -> "ConversationTree":
        """A copy under other ids. A message without a new id is left out."""

        def renamed(message: Message) -> Message:
            parts = tuple(
                replace(part, messages=tuple(ids.get(each, each) for each in part.messages))
                if isinstance(part, Recalled)
                else part
                for part in message.parts
            )
            return replace(
                message,
                id=ids[message.id],
                parent=ids.get(message.parent or ""),
                copy_of=message.copy_of and ids.get(message.copy_of, message.copy_of),
                parts=parts,
            )

        messages = [renamed(message) for message in self.messages if message.id in ids]
        return ConversationTree(self.record, messages).with_record(
            id=conversation,
            leaf=ids.get(self.record.leaf or ""),
            window=self.record.window.renamed(ids.get),
        )

    def gaps(self, known: Container[str]) -> dict[str, list[Message]]:
        """For each known message, any unknown ones just before it, latest first.

        A store that has only the `known` ones must have deleted those.
        """
        unknown = {message.id: message for message in self.messages if message.id not in known}
        found: dict[str, list[Message]] = {}
        for message in self.messages:
            parent = message.parent if message.id in known else None
            while parent in unknown:
                found.setdefault(message.id, []).append(unknown[parent])
                parent = unknown[parent].parent
        return found

    def without(self, deleted: Container[str]) -> "ConversationTree":
        """What followed a deleted message follows the one before it."""
        parents = {message.id: message.parent for message in self.messages}

        def surviving(message: str | None) -> str | None:
            while message is not None and message in deleted:
                message = parents[message]
            return message

        leaf = at = surviving(self.record.leaf)
        length = 0
        while at:
            length += 1
            at = surviving(parents[at])
        kept = [
            replace(m, parent=surviving(m.parent)) for m in self.messages if m.id not in deleted
        ]
        return ConversationTree(self.record, kept).with_record(leaf=leaf, length=length)
