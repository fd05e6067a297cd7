"""A conversation: its record, its tree of messages, and every change to them."""

import os
import re
import textwrap
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from chatui.backends.local import engines
from chatui.conversation.changes import BranchChange, Deletion, PinChange, Place, SetupChange
from chatui.conversation.database.connection import StoreError
from chatui.conversation.database.tables import Tables
from chatui.conversation.editable_tree import EditableTree
from chatui.conversation.message import ComparisonEntry, Message, new_id
from chatui.conversation.notes import Notebook
from chatui.conversation.parts import (
    Document,
    Media,
    Parts,
    content,
    from_text,
    join_drafts,
    recalled,
    with_passages,
    words,
)
from chatui.conversation.record import Record, Setup, tidy_tag
from chatui.conversation.saver import Saver
from chatui.conversation.tree import MessageTree
from chatui.errors import UsageError
from chatui.files import folders, index_folder, kv_folder
from chatui.protocol.dialogue import Adapter, Window

_TITLE_LENGTH = 48


class Conversation(Record):
    """Only its own methods change it. Each saves, unless it says that the next save will.

    A change is made in memory first. What one save can't write, the next tries again.
    """

    def __init__(
        self,
        system: str = "",
        *,
        name: str = "",
        tables: Tables | None = None,
        record: Record | None = None,
    ) -> None:
        super().__init__(**(record or Record(system=system, name=name, named=bool(name))).values())
        self.read_only = False
        self.notebook = Notebook()
        self._tree = EditableTree(self.id, tables, self.leaf, self.length)
        self._saver = Saver(tables, record) if tables else None
        self._write_error: StoreError | None = None

    @property
    def messages(self) -> MessageTree:
        return self._tree

    @property
    def place(self) -> Place:
        return Place(self._tree.leaf, self.window)

    @property
    def is_persistent(self) -> bool:
        """Whether it goes into a store that outlives the process."""
        return bool(self._tree.tables and self._tree.tables.database.path)

    @property
    def is_empty(self) -> bool:
        """A greeting alone is not worth storing."""
        if self.has_only_greeting:
            return not (self.draft or (self._saver and self._saver.row))
        return not (self._tree or self.draft or self._tree.children(None))

    @property
    def has_only_greeting(self) -> bool:
        tree = self._tree
        if len(tree) != 1 or self._talk_start != 1:
            return False
        return len(tree.children(None)) == 1 and not tree.children(tree.leaf)

    @property
    def _talk_start(self) -> int:
        """The index of the first message that isn't its character's greeting."""
        first = self._tree[0] if self.preset.greeting and self._tree else None
        return 1 if first and (first.role, first.text) == ("assistant", self.preset.greeting) else 0

    @property
    def store_error(self) -> StoreError | None:
        return self._write_error or self._tree.store_error

    @property
    def unwritten(self) -> bool:
        return self._write_error is not None and not self.is_empty

    @property
    def unwritten_messages(self) -> list[Message]:
        return sorted(self._tree.unsaved.values(), key=lambda message: message.created)

    def comparison_entry(self) -> ComparisonEntry | None:
        """The part that its next reply has in a comparison."""
        return None

    # Messages

    def append(self, message: Message, *, durable: bool = True) -> Message:
        self.extend([message], durable=durable)
        return message

    def extend(self, messages: Iterable[Message], *, durable: bool = True) -> None:
        for message in messages:
            self._tree.append(message)
        self.mark_used()
        self.save(durable=durable)

    def begin_reply(self, reply: Message) -> None:
        """Show a reply that has no words yet. `update` stores it."""
        self._tree.append(reply)
        self.mark_used()

    def update(self, *messages: Message, durable: bool = True) -> None:
        """Store messages that have grown: replies, tools' results, or a question's passages."""
        self._tree.graft(messages)
        self.save(durable=durable)

    def retract(self, index: int = -1) -> None:
        """Take back messages that came to nothing, from this one on. The next save stores that."""
        self._tree.remove(range(len(self._tree))[index], branch=True)

    def revise(self, index: int, parts: Parts, *, keep_later: bool = True) -> BranchChange:
        """Put the user's own version of a message beside it, with copies of those that follow."""
        before = self.place
        old, *later = self._tree[index : None if keep_later else index + 1]
        ids = {message.id: new_id() for message in (old, *later)}
        version = Message(
            id=ids[old.id],
            role=old.role,
            kind=old.kind,
            parts=parts,
            pinned=old.pinned,
            calls=old.calls if keep_later else (),
            call_id=old.call_id,
            run=old.run,
        )
        if old.run and len(version.text) <= (old.run.shown or 0):
            version.run = replace(old.run, shown=None)
        window = self.window
        if window.cut and window.cut.message == old.id:
            window = replace(window, cut=None)
        self.move_window(window.renamed(lambda each: ids.get(each, each)))
        self._tree.rewind(index)
        self.extend([version, *(_copy(message, ids, old.id) for message in later)])
        return BranchChange(before, self.place)

    def delete(self, index: int, *, alone: bool = False) -> Deletion:
        """Delete a message; if it is one of several versions, its whole branch, unless `alone`.

        The copies that edits of earlier messages have made of it go too.
        """
        before = self.place
        message = self._tree[index]
        siblings = [] if alone else list(self._tree.children(message.parent))
        same = {m.id: m for m in self._tree.everything() if m.original == message.original}
        siblings = [sibling for sibling in siblings if sibling not in same]
        if index and message.kind == "summary" and not siblings:
            return self.delete(index - 1, alone=True)
        if index == self._talk_start:
            self._release_title()
        copies = [each for each in same.values() if each.id != message.id]
        removal = self._tree.remove(index, branch=bool(siblings), copies=copies)
        self._tree.needs_scrub = True
        self.move_window(replace(self.window, shortened=None))
        if siblings:
            self._tree.show(siblings[-1])
        elif self.window.start in [m.id for m in removal.messages] and index < len(self._tree):
            self.move_window(replace(self.window, start=self._tree[index].id))
        self._set(revision=self.revision + 1)
        self.save()
        if self.is_persistent:
            erase_traces(self.id)
        return Deletion(removal, before, self.place)

    def undelete(self, deletion: Deletion) -> None:
        """What has been written since stays in view, even if that is another branch."""
        now = self.place
        if self._tree and deletion.removal.messages[0].parent is None:
            self._release_title()
        self._tree.restore(deletion.removal)
        self._set(revision=self.revision + 1)
        has_gone_on = now.leaf not in (None, deletion.after.leaf)
        self.return_to(now if has_gone_on else deletion.before)

    def _release_title(self) -> None:
        """One that was made from the first message follows the next that is first."""
        if re.fullmatch(rf"{re.escape(self._title())}( \(\d+\))?", self.name):
            self._set(named=False)

    def _title(self) -> str:
        start = self._talk_start
        if len(self._tree) > start:
            return title_for(self._tree[start].parts)
        return title_for(self.draft or from_text(self.preset.name if start else ""))

    def pin(self, index: int, pinned: bool = True) -> PinChange:
        message = self._tree[index]
        message.pinned = pinned
        self.update(message)
        return PinChange(message.id, pinned)

    # The branch that is shown, and the window

    def show(self, message: str) -> BranchChange:
        """Switch to the latest branch through this message."""
        before = self.place
        self._tree.show(message)
        self.save()
        return BranchChange(before, self.place)

    def rewind(self, index: int) -> None:
        """End the shown branch before `index`, so that the next message starts another there."""
        self._tree.rewind(index)

    def return_to(self, place: Place) -> None:
        if place.leaf and self._tree.find(place.leaf):
            self._tree.show(place.leaf, leaf=True)
        self.move_window(place.window)
        self.save()

    def move_window(self, window: Window) -> None:
        """The next save stores it."""
        self._set(window=window)

    # The record

    def set_setup(self, setup: Setup | None = None, /, **changes: Any) -> SetupChange:
        """Take another set-up whole, or new values for some of its fields."""
        before = self.setup
        has_begun = bool(self._tree) and not self.has_only_greeting
        self._set(**vars(setup) if setup else changes)
        if self.preset.greeting != before.preset.greeting and not has_begun:
            self._greet()
        self.save()
        return SetupChange(before, self.setup)

    def _greet(self) -> None:
        """Begin with its character's greeting, in place of another's."""
        if self._tree:
            self.retract()
        if self.preset.greeting:
            self._tree.append(Message(role="assistant", parts=from_text(self.preset.greeting)))

    def switch_adapters(self, model: str, misfits: Collection[Adapter] = ()) -> None:
        """Put its adapters aside for their model, and take those that it had with this one."""
        if self.adapters_owner not in ("", model):
            others = self.other_adapters | {self.adapters_owner: self.adapters}
            others.pop(model, None)
            self._set(adapters=self.adapters_with(model, misfits), other_adapters=others)
        self._set(adapters_model=model)

    def forget_other_adapters(self) -> None:
        """Have none come back with another model."""
        self._set(other_adapters={})
        self.save()

    def set_approved_tools(self, approvals: Iterable[str]) -> None:
        self._set(approved_tools=tuple(approvals))
        self.save()

    def note_model(self, source: str, ctx_size: int | None = None) -> None:
        """What it reopens with. The next save stores it."""
        self._set(model=source, ctx_size=self.ctx_size if ctx_size is None else ctx_size)

    def set_draft(self, draft: Parts) -> None:
        """The next save stores it, so that a draft leaves as its message arrives."""
        self._set(draft=draft)

    def mark_used(self) -> None:
        """Make it the most recent conversation. The next save stores that."""
        self._set(updated=time.time())

    def rename(self, name: str) -> None:
        self._set(name=name, named=True)
        self.save()

    def tag(self, names: Iterable[str], *, remove: bool = False) -> None:
        tags = {tidy_tag(name) for name in names}
        if "" in tags:
            raise UsageError("A tag needs a letter or a digit.")
        self._set(tags=tuple(sorted(set(self.tags) - tags if remove else {*self.tags, *tags})))
        self.save()

    # Other processes

    def catch_up(self) -> bool:
        """Show any turns that another process has added to its end. Whether there were some."""
        with suppress(StoreError):
            stored = self._saver.others_turns(self._tree) if self._saver else None
            if stored and stored.leaf:
                self._tree.extend_to(stored.leaf)
                self.move_window(stored.window)
                return True
        return False

    def reload(self) -> None:
        """Go on from where the store has it. A new one joins any that has since taken its name."""
        tables = self._tree.tables
        if not (tables and self._saver) or self._tree.unsaved or self._tree.removed:
            return
        is_new = self.named and not self._saver.row
        stored = tables.record((tables.id_named(self.name) if is_new else None) or self.id)
        if stored is None:
            return
        is_partial = bool(self._tree) and self._tree[-1].is_being_written
        if is_new:
            own = {n: value for n, value in vars(self.setup).items() if value != vars(Setup())[n]}
            self._set(**stored.values() | own)
            self._saver = Saver(tables, stored)
        elif (stored.leaf, stored.revision) == (self.leaf, self.revision) and not is_partial:
            return
        self._set(window=stored.window, revision=stored.revision, updated=stored.updated)
        self._saver.note_read(stored, "leaf", "length", "window", "revision", "updated")
        self._tree = EditableTree(self.id, tables, stored.leaf, stored.length)

    def merge_draft(self) -> None:
        """Keep both drafts, if another process has stored its own since this one's."""
        if self._saver and self.draft and (theirs := self._saver.others_draft(self.id)) is not None:
            has_ours = content(self.draft) in content(theirs)
            self.set_draft(theirs if has_ours else join_drafts(theirs, self.draft))

    def was_revived(self) -> bool:
        """True once after a save has brought it back, since another process had deleted it."""
        if not (self._saver and self._saver.has_revived):
            return False
        self._saver.has_revived = False
        return True

    # Saving

    def save(self, *, durable: bool = True) -> None:
        """A failure is left in `store_error`, and the chat goes on."""
        try:
            self._write(durable=durable)
            self._write_error = None
        except StoreError as error:
            self._write_error = error

    def _write(self, *, durable: bool) -> None:
        tree = self._tree
        self._set(leaf=tree.leaf, length=len(tree))
        if not self.named:
            # A first message that is refused is taken back, so the title waits for a reply's words.
            is_answered = len(tree) > self._talk_start + 1 and bool(tree[-1].text or tree[-1].calls)
            self._set(name=self._title(), named=is_answered)
        if self._saver is None or self.read_only:
            return
        if not self.is_empty:
            self._set(name=self._saver.write(self, tree, durable=durable))
        elif not tree:  # A greeting stays unsaved, and is written with what follows it.
            self._saver.remove(tree)

    def _set(self, **fields: Any) -> None:
        """A record is frozen, so that nothing else assigns to it."""
        assert fields.keys() <= Record.__dataclass_fields__.keys()
        vars(self).update(fields)


def _copy(message: Message, ids: dict[str, str], edited: str) -> Message:
    """A summary, or a passage of the edited message, would bring the old words back."""
    if message.kind == "summary":
        return replace(message, id=ids[message.id], parts=(), reasoning="", sampled=None)
    passages = [
        replace(passage, messages=tuple(ids.get(each, each) for each in passage.messages))
        for passage in recalled(message.parts)
        if edited not in passage.messages
    ]
    return replace(
        message,
        id=ids[message.id],
        copy_of=message.original,
        parts=with_passages(message.parts, passages),
        provenance=message.provenance and replace(message.provenance, entry=None),
    )


def erase_traces(conversation: str) -> None:
    """Of deleted text, outside the store. A log can quote anything, so all of them are emptied."""
    engines.forget(conversation)
    kv_folder.forget(conversation)
    index_folder.remove(index_folder.path_for(conversation))
    for log in folders.logs().glob("*.log"):
        with suppress(OSError):
            os.truncate(log, 0)


def tidy_name(text: str) -> str:
    """One line that can be typed."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())


def title_for(parts: Parts) -> str:
    first = next((part.text for part in parts if isinstance(part, Document)), "")
    first = first or next((part.name for part in parts if isinstance(part, Media)), "")
    title = tidy_name((words(parts) or first)[:400])
    if len(title) <= _TITLE_LENGTH:
        return title or "Untitled"
    return textwrap.wrap(title, _TITLE_LENGTH - 1)[0].rstrip(" ,.:;") + "…"
