"""The changes to a tree of messages, which only its conversation makes."""

import copy
from bisect import insort
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from chatui.conversation.database.tables import Tables
from chatui.conversation.message import Message
from chatui.conversation.parts import Parts, recalled, with_passages
from chatui.conversation.tree import MessageTree


@dataclass(frozen=True)
class Removal:
    """What it takes to undo a deletion."""

    messages: list[Message]
    adopted: dict[str, str]
    """The children that moved up to close the gap, with the parents that they had."""
    quoting: dict[str, Parts]
    """What each message that had recalled or summarised it was made of."""


class EditableTree(MessageTree):
    """Changes wait in `unsaved` and `removed` until the conversation has written them."""

    def __init__(
        self, conversation: str, tables: Tables | None, leaf: str | None = None, length: int = 0
    ) -> None:
        super().__init__(conversation, tables, leaf, length)
        self.unsaved: dict[str, Message] = {}
        self.needs_scrub = False
        """Whether the user has deleted some of the `removed`, which must then leave no trace."""

    def view(self) -> "EditableTree":
        """The same messages, in a tree that can go another way without changing this one."""
        view = copy.copy(self)
        view.unsaved = {}
        view.removed = set(self.removed)
        view._known = dict(self._known)
        view._children = {parent: list(ids) for parent, ids in self._children.items()}
        view._tail = self._tail.copy()
        view._steps = dict(self._steps)
        view._pinned = None if self._pinned is None else set(self._pinned)
        return view

    def mark_saved(self) -> None:
        self.unsaved.clear()
        self.removed.clear()
        self.needs_scrub = False

    def touch(self, message: Message) -> None:
        """Note that a message has changed."""
        self._known[message.id] = self.unsaved[message.id] = message
        self.removed.discard(message.id)
        if message.pinned:
            self.pins()
            assert self._pinned is not None
            self._pinned.add(message.id)

    def start_afresh(self) -> None:
        """The store has lost it all, so what is at hand here is all that there is."""
        self.unsaved = {m.id: m for m in sorted(self._known.values(), key=lambda m: m.created)}
        for children in self._children.values():
            children[:] = [child for child in children if child in self._known]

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
        added = []
        at = self.find(message)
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

    def remove(self, index: int, *, branch: bool, copies: Iterable[Message] = ()) -> Removal:
        """Delete a message with all that follows from it, or else close the gap that it leaves.

        The results of its calls, or the summary that it asked for, go either way. So do its
        `copies` on other branches, whose gaps are closed.
        """
        message = self[index]
        leaf = self[-1]
        self.rewind(index)
        doomed, adopted = self._cut(message, branch=branch)
        for duplicate in copies:
            more_doomed, more_adopted = self._cut(duplicate, branch=False)
            doomed += more_doomed
            adopted |= more_adopted
        if not adopted:
            return Removal(doomed, adopted, {})
        if leaf.id in self._known:
            self.show(leaf.id, leaf=True)
        quoting = self._unquote({gone.id for gone in doomed})
        if message.kind == "message":
            quoting |= self._withdraw_summaries(set(adopted))
        return Removal(doomed, adopted, quoting)

    def restore(self, removal: Removal) -> None:
        first = removal.messages[0]
        leaf = self[-1].id if self._length else None
        self.rewind(0)
        for parent in {child.parent for child in filter(None, map(self.find, removal.adopted))}:
            siblings = self.children(parent)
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

    def _cut(self, message: Message, *, branch: bool) -> tuple[list[Message], dict[str, str]]:
        """The messages that have gone, and the children that have moved up."""
        doomed = [message]
        adopted = {}
        for ancestor in doomed:
            for child in filter(None, map(self.find, self.children(ancestor.id))):
                if branch or child.kind == "summary" or (message.calls and child.role == "tool"):
                    doomed.append(child)
                else:
                    adopted[child.id] = ancestor.id
        self.children(message.parent).remove(message.id)
        for gone in doomed:
            self.removed.add(gone.id)
            self.unsaved.pop(gone.id, None)
            self._children[gone.id] = []
            del self._known[gone.id]
        self._adopt(dict.fromkeys(adopted, message.parent))
        return doomed, adopted

    def _unquote(self, deleted: set[str]) -> dict[str, Parts]:
        """Remove the passages that were recalled from these messages, on every branch."""
        self._learn(
            self._read(lambda t: [m for id in deleted for m in t.mentioning(self.conversation, id)])
        )
        before = {}
        for message in list(self._known.values()):
            passages = recalled(message.parts)
            if len(kept := [p for p in passages if deleted.isdisjoint(p.messages)]) < len(passages):
                before[message.id] = message.parts
                message.parts = with_passages(message.parts, kept)
                self.touch(message)
        return before

    def _withdraw_summaries(self, later: set[str]) -> dict[str, Parts]:
        """Empty those that follow these messages on any branch: they may tell what was deleted."""
        every = self.everything()
        children: dict[str | None, list[Message]] = {}
        for message in every:
            children.setdefault(message.parent, []).append(message)
        before = {}
        following = [message for message in every if message.id in later]
        for message in following:
            following += children.get(message.id, ())
            if message.kind == "summary" and message.parts:
                before[message.id] = message.parts
                message.parts = ()
                message.reasoning = ""
                message.sampled = None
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
