"""A conversation's messages. As a sequence, it is the branch that is shown.

Messages are read from the store only when they are asked for, from the end backwards, so that
opening a long conversation costs what opening a short one does.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar, overload

from chatui.conversation.database.connection import StoreError
from chatui.conversation.database.tables import Tables
from chatui.conversation.message import Message

T = TypeVar("T")

_PAGE = 16


class MessageTree(Sequence[Message]):
    def __init__(
        self, conversation: str, tables: Tables | None, leaf: str | None = None, length: int = 0
    ) -> None:
        self.conversation = conversation
        self.tables = tables
        self.store_error: StoreError | None = None
        self._known: dict[str, Message] = {}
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

    @property
    def leaf(self) -> str | None:
        """The id of the shown branch's last message."""
        return self._tail[0].id if self._tail else None

    def position(self, message: str | None) -> int | None:
        """Its index, if it is on the shown branch."""
        while message and message not in self._steps and self._earlier:
            self._reach(2 * len(self._tail))
        if message is None or message not in self._steps:
            return None
        return self._length - 1 - (self._steps[message] - self._offset)

    def find(self, message: str) -> Message | None:
        if message not in self._known and message not in self.removed:
            self._learn(self._read(lambda tables: tables.ancestry(message, _PAGE)))
        return self._known.get(message)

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
        return sorted(self._known.values(), key=lambda m: (m.created, order.get(m.id, len(order))))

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
                self._known.setdefault(message.id, message)

    def _read(self, read: Callable[[Tables], list[T]]) -> list[T]:
        """What can't be read is left out, since this is called while the screen is drawn."""
        try:
            return read(self.tables) if self.tables else []
        except StoreError as error:
            self.store_error = error
            return []
