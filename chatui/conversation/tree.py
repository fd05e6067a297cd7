"""A conversation's messages. As a sequence, it is the branch that is shown.

Messages are read from the store only when they are asked for, from the end backwards, so that
opening a long conversation costs what opening a short one does.
"""

import copy
from bisect import insort
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar, overload

from chatui.conversation.database.connection import StoreError
from chatui.conversation.database.tables import Tables
from chatui.conversation.message import Message
from chatui.conversation.parts import Parts, recalled, with_passages

T = TypeVar("T")

_PAGE = 16


@dataclass(frozen=True)
class Removal:
    """What it takes to undo a deletion."""

    messages: list[Message]
    adopted: dict[str, str]
    """The children that moved up to close the gap, with the parents that they had."""
    quoting: dict[str, Parts]
    """What each message that had recalled it was made of."""


class MessageTree(Sequence[Message]):
    """Changes wait in `unsaved` and `removed` until the conversation has written them."""

    def __init__(
        self, conversation: str, tables: Tables | None, leaf: str | None = None, length: int = 0
    ) -> None:
        self.conversation = conversation
        self.tables = tables
        self.store_error: StoreError | None = None
        self.known: dict[str, Message] = {}
        self.unsaved: dict[str, Message] = {}
        self.removed: set[str] = set()
        self._children: dict[str | None, list[str]] = {}
        self._pinned: set[str] | None = None
        # The end of the shown branch, latest first, and each id's index in that, plus `_offset`.
        self._tail: deque[Message] = deque()
        self._steps: dict[str, int] = {}
        self._offset = 0
        self._length = length
        self._earlier = leaf
        self._reach(1)

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if isinstance(index, slice):
            self._reach(self._length - min(range(self._length)[index], default=self._length))
            return [self._tail[self._length - 1 - at] for at in range(self._length)[index]]
        steps = self._length - 1 - range(self._length)[index]
        self._reach(steps + 1)
        return self._tail[min(steps, len(self._tail) - 1)]

    def __iter__(self) -> Iterator[Message]:
        return iter(self[:])

    def view(self) -> "MessageTree":
        """The same messages, in a tree that can go another way without changing this one."""
        view = copy.copy(self)
        view.known, view.unsaved, view.removed = dict(self.known), {}, set(self.removed)
        view._children = {parent: list(ids) for parent, ids in self._children.items()}
        view._tail, view._steps = self._tail.copy(), dict(self._steps)
        view._pinned = None if self._pinned is None else set(self._pinned)
        return view

    def position(self, message: str | None) -> int | None:
        """Its index, if it is on the shown branch."""
        while message and message not in self._steps and self._earlier:
            self._reach(2 * len(self._tail))
        if message is None or message not in self._steps:
            return None
        return self._length - 1 - (self._steps[message] - self._offset)

    def find(self, message: str) -> Message | None:
        if message not in self.known and message not in self.removed:
            self._learn(self._read(lambda tables: tables.ancestry(message, _PAGE)))
        return self.known.get(message)

    def children(self, parent: str | None) -> list[str]:
        if parent not in self._children:
            self._children[parent] = self._read(lambda t: t.children(self.conversation, parent))
        return self._children[parent]

    def pins(self) -> list[int]:
        """The indices of the pinned messages on the shown branch."""
        if self._pinned is None:
            self._pinned = set(self._read(lambda tables: tables.pinned(self.conversation)))
        places = (self.position(message) for message in self._pinned)
        return sorted(at for at in places if at is not None and self[at].pinned)

    def everything(self) -> list[Message]:
        """The messages of every branch, oldest first."""
        self._learn(stored := self.tables.messages(self.conversation) if self.tables else [])
        order = {message.id: number for number, message in enumerate(stored)}
        return sorted(self.known.values(), key=lambda m: (m.created, order.get(m.id, len(order))))

    def touch(self, message: Message) -> None:
        """Note that a message has changed."""
        self.known[message.id] = self.unsaved[message.id] = message
        self.removed.discard(message.id)
        if message.pinned:
            self.pins()
            assert self._pinned is not None
            self._pinned.add(message.id)

    def start_afresh(self) -> None:
        """The store has lost it all, so what is at hand here is all that there is."""
        self.unsaved = {m.id: m for m in sorted(self.known.values(), key=lambda m: m.created)}
        for children in self._children.values():
            children[:] = [child for child in children if child in self.known]

    def graft(self, messages: Iterable[Message]) -> None:
        """Add messages under the parents that they name. What is shown stays."""
        for message in messages:
            siblings = self.children(message.parent)
            self.touch(message)
            if message.id not in siblings:  # In the order that the store gives them.
                insort(siblings, message.id, key=lambda id: (self.find(id) or message).created)

    def append(self, message: Message) -> Message:
        message.parent = self._tail[0].id if self._tail else None
        self._children[message.id] = []
        self.graft([message])
        self._push(message)
        return message

    def rewind(self, index: int) -> None:
        """End the shown branch before `index`, so that the next message starts another there."""
        dropped = self._length - index
        self._reach(dropped + 1)
        for _ in range(min(dropped, len(self._tail))):
            del self._steps[self._tail.popleft().id]
            self._offset += 1
            self._length -= 1

    def show(self, message: str, *, leaf: bool = False) -> None:
        """Switch to a branch through `message`: the latest one, unless it is to be the `leaf`."""
        while not leaf and (children := self.children(message)):
            message = children[-1]
        added, at = [], self.find(message)
        while at and self.position(at.id) is None:
            added.append(at)
            at = self.find(at.parent) if at.parent else None
        self.rewind((self.position(at.id) or 0) + 1 if at else 0)
        for step in reversed(added):
            self._push(step)

    def extend_to(self, message: str) -> None:
        """Show a message that another process has stored."""
        self._children.clear()
        self.show(message, leaf=True)

    def remove(self, index: int, *, branch: bool) -> Removal:
        """Delete a message with all that follows from it, or else close the gap that it leaves.

        The results of its calls, or the summary that it asked for, go either way.
        """
        message, leaf = self[index], self[-1]
        doomed, adopted = [message], {}
        for ancestor in doomed:
            for child in filter(None, map(self.find, self.children(ancestor.id))):
                is_summary = ancestor.asks_for_summary and child.role == "assistant"
                if branch or is_summary or (message.calls and child.role == "tool"):
                    doomed.append(child)
                else:
                    adopted[child.id] = ancestor.id
        self.rewind(index)
        self.children(message.parent).remove(message.id)
        for gone in doomed:
            self.removed.add(gone.id)
            self.unsaved.pop(gone.id, None)
            self._children[gone.id] = []
            del self.known[gone.id]
        if not adopted:
            return Removal(doomed, adopted, {})
        self._adopt(dict.fromkeys(adopted, message.parent))
        if leaf.id in self.known:
            self.show(leaf.id, leaf=True)
        return Removal(doomed, adopted, self._unquote({gone.id for gone in doomed}))

    def restore(self, removal: Removal) -> None:
        first = removal.messages[0]
        leaf = self[-1].id if self._length else None
        self.rewind(0)
        siblings = self.children(first.parent)
        siblings[:] = [child for child in siblings if child not in removal.adopted]
        self.graft(removal.messages)
        self._adopt(removal.adopted)
        for message in filter(None, map(self.find, removal.quoting)):
            message.parts = removal.quoting[message.id]
            self.touch(message)
        if leaf and leaf != first.parent and removal.adopted:
            self.show(leaf, leaf=True)
        else:
            self.show(first.id)

    def _unquote(self, deleted: set[str]) -> dict[str, Parts]:
        """Remove the passages that were recalled from these messages, on every branch."""
        self._learn(
            self._read(lambda t: [m for id in deleted for m in t.mentioning(self.conversation, id)])
        )
        before = {}
        for message in list(self.known.values()):
            passages = recalled(message.parts)
            if len(kept := [p for p in passages if deleted.isdisjoint(p.messages)]) < len(passages):
                before[message.id], message.parts = (
                    message.parts,
                    with_passages(message.parts, kept),
                )
                self.touch(message)
        return before

    def _adopt(self, parents: Mapping[str, str | None]) -> None:
        found = list(filter(None, map(self.find, parents)))
        for child in found:
            child.parent = parents[child.id]
        self.graft(found)

    def _push(self, message: Message) -> None:
        self._offset -= 1
        self._length += 1
        self._steps[message.id] = self._offset
        self._tail.appendleft(message)

    def _reach(self, count: int) -> None:
        """Have the branch's last `count` messages at hand.

        The stored length is only a hint, which reaching either end corrects.
        """
        while self._earlier and (len(self._tail) < count or len(self._tail) >= self._length):
            message = self.find(self._earlier)
            if message is None or message.id in self._steps:
                self._earlier = None
            else:
                self._steps[message.id] = len(self._tail) + self._offset
                self._tail.append(message)
                self._earlier = message.parent
        if not self._earlier:
            self._length = len(self._tail)

    def _learn(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if message.id not in self.removed:
                self.known.setdefault(message.id, message)

    def _read(self, read: Callable[[Tables], list[T]]) -> list[T]:
        """What can't be read is left out, since this is called while the screen is drawn."""
        try:
            return read(self.tables) if self.tables else []
        except StoreError as error:
            self.store_error = error
            return []
