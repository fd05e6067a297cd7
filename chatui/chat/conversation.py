"""A conversation: a tree of messages, the branch that is shown, and the model's window on it."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from chatui.chat.message import Message, new_id
from chatui.protocol import Adapter, Dialogue, Window

# No ordinary text averages more, so older messages can't be in the window and aren't sent.
_MAX_CHARACTERS_PER_TOKEN = 12


class Conversation:
    def __init__(self, system: str = "") -> None:
        self.id = new_id()
        self.system = system
        self.created = datetime.now()
        self.settings: dict[str, Any] = {}
        self.adapters: tuple[Adapter, ...] = ()
        self.window = Window()
        self.path: list[Message] = []
        self._children: dict[str | None, list[Message]] = defaultdict(list)

    def append(self, message: Message) -> Message:
        message.parent = self.path[-1].id if self.path else None
        self._children[message.parent].append(message)
        self.path.append(message)
        return message

    def rewind(self, index: int) -> None:
        """End the shown branch before `index`, so that the next message starts another there."""
        del self.path[index:]

    def retract(self) -> None:
        """Take back the last message, which was never answered, as if it had not been added."""
        message = self.path.pop()
        self._children[message.parent].remove(message)

    def siblings(self, message: Message) -> list[Message]:
        return self._children[message.parent]

    def show(self, index: int, message: Message) -> None:
        """Switch to the branch that has `message` at `index`, down to its latest reply."""
        self.path[index:] = [message]
        while children := self._children.get(self.path[-1].id):
            self.path.append(children[-1])

    @property
    def window_start(self) -> int:
        """The index from which the model sees every message."""
        return self._index_of(self.window.start) or 0

    def dialogue(self, size: int, *, without_last: bool = False) -> Dialogue:
        """What a model with a window of `size` tokens may get to see."""
        start = self._index_of(self.window.start)
        window = self.window
        if start is None or window.size != size:
            start = self._earliest_within(size * _MAX_CHARACTERS_PER_TOKEN)
            cut = window.cut if window.size == size else None
            window = Window(size, self.path[start].id if start else None, cut)
        turns = tuple(
            message.as_turn() for message in self.path[start : -1 if without_last else None]
        )
        return Dialogue(
            conversation=self.id, system=self.system, turns=turns, window=window, date=self.created
        )

    def _index_of(self, message: str | None) -> int | None:
        indices = range(len(self.path) - 1, -1, -1) if message else ()
        return next((index for index in indices if self.path[index].id == message), None)

    def _earliest_within(self, characters: int) -> int:
        for index in range(len(self.path) - 1, 0, -1):
            message = self.path[index]
            characters -= len(message.text) + _MAX_CHARACTERS_PER_TOKEN
            if characters < 0 and message.role == "user":
                return index
        return 0
