"""A conversation: its record, its tree of messages, and saving both."""

import re
import textwrap
import time
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from chatui.conversation.database.connection import StoreError
from chatui.conversation.database.rows import DRAFT_COLUMNS, record_row
from chatui.conversation.database.tables import Tables
from chatui.conversation.message import ComparisonEntry, Message, new_id
from chatui.conversation.parts import (
    Document,
    Media,
    Parts,
    content,
    join_drafts,
    recalled,
    with_passages,
    words,
)
from chatui.conversation.record import Record
from chatui.conversation.tree import MessageTree, Removal
from chatui.files import index_folder, kv_folder

_TITLE_LENGTH = 48


class Conversation(Record):
    """Everything happens in memory first. What `save` can't write, the next `save` tries again."""

    def __init__(
        self, system: str = "", *, tables: Tables | None = None, record: Record | None = None
    ) -> None:
        source = record or Record(system=system)
        super().__init__(**source.values())
        self.messages = MessageTree(self.id, tables, self.leaf, self.length)
        self.read_only = False
        self.revived = False
        """Set when saving brings it back after another process has deleted it."""
        self._saved: dict[str, Any] = record_row(self) if record else {}
        self._write_error: StoreError | None = None

    @property
    def is_persistent(self) -> bool:
        """Whether it goes into a store that outlives the process."""
        return bool(self.messages.tables and self.messages.tables.database.path)

    @property
    def store_error(self) -> StoreError | None:
        return self._write_error or self.messages.store_error

    @property
    def unwritten(self) -> bool:
        return self._write_error is not None and not self.is_empty

    @property
    def is_empty(self) -> bool:
        return not (self.messages or self.draft or self.messages.children(None))

    def comparison_entry(self) -> ComparisonEntry | None:
        """The part that its next reply has in a comparison."""
        return None

    def append(self, message: Message) -> Message:
        self.updated = time.time()
        return self.messages.append(message)

    def retract(self) -> None:
        """Take back the last message, which was never answered, as if it had not been added."""
        self.messages.remove(len(self.messages) - 1, branch=True)

    def revise(self, index: int, parts: Parts, *, keep_later: bool = True) -> None:
        """Put the user's own version of a message beside it, with copies of those that follow."""
        old, *later = self.messages[index : None if keep_later else index + 1]
        ids = {message.id: new_id() for message in (old, *later)}
        self.messages.rewind(index)
        own = Message(id=ids[old.id], role=old.role, parts=parts, pinned=old.pinned)
        run = old.run
        if run and len(own.text) <= (run.shown or 0):
            run = replace(run, shown=None)
        self.append(replace(own, calls=old.calls * keep_later, call_id=old.call_id, run=run))
        for message in later:
            passages = [
                replace(passage, messages=tuple(ids.get(each, each) for each in passage.messages))
                for passage in recalled(message.parts)
                if old.id not in passage.messages  # It would bring the old words back.
            ]
            copy = replace(message, id=ids[message.id])
            copy.parts = with_passages(message.parts, passages)
            copy.provenance = message.provenance and replace(message.provenance, entry=None)
            self.append(copy)
        if self.window.cut and self.window.cut.message == old.id:
            self.window = replace(self.window, cut=None)
        self.window = self.window.renamed(lambda each: ids.get(each, each))
        self.save()

    def catch_up(self) -> bool:
        """Show any turns that another process has added to its end. Whether there were some."""
        path, leaf = self.messages, self.messages[-1].id if self.messages else None
        with suppress(StoreError):
            if (
                not (path.tables and self.is_persistent)
                or path.unsaved
                or leaf != self._saved.get("leaf")
            ):
                return False
            stored = path.tables.record(self.id)
            if not (stored and stored.leaf and stored.length > len(path)):
                return False
            added = path.tables.ancestry(stored.leaf, stored.length - len(path))
            last = next((message for message in added if message.id == stored.leaf), None)
            if not (last and last.role == "assistant" and any(m.parent == leaf for m in added)):
                return False
            if last.provenance and last.provenance.finish_reason is None:
                return False  # It is still being written.
            path.extend_to(last.id)
            self.window, row = stored.window, record_row(stored)
            self._saved |= {name: row[name] for name in ("leaf", "length", "window")}
            return True
        return False

    def delete(self, index: int, *, alone: bool = False) -> Removal:
        """Delete a message; if it is one of several versions, its whole branch, unless `alone`."""
        message = self.messages[index]
        siblings = [
            s for s in self.messages.children(message.parent) if s != message.id and not alone
        ]
        is_summary = (
            index and message.role == "assistant" and self.messages[index - 1].asks_for_summary
        )
        if is_summary and not siblings:
            return self.delete(index - 1, alone=True)
        removal = self.messages.remove(index, branch=bool(siblings))
        if siblings:
            self.messages.show(siblings[-1])
        elif self.window.start in [m.id for m in removal.messages] and index < len(self.messages):
            self.window = replace(self.window, start=self.messages[index].id)
        self.revision += 1
        self.save()
        if self.is_persistent:
            forget_caches(self.id)
        return removal

    def undelete(self, removal: Removal) -> None:
        self.messages.restore(removal)
        self.revision += 1
        self.save()

    def merge_draft(self) -> None:
        """Keep both drafts, if another process has stored its own since this one's."""
        with suppress(StoreError):
            stored = self.messages.tables.record(self.id) if self.messages.tables else None
            theirs = {name: record_row(stored)[name] for name in DRAFT_COLUMNS} if stored else {}
            if stored and self.draft and not theirs.items() <= self._saved.items():
                self._saved |= theirs
                has_ours = content(self.draft) in content(stored.draft)
                self.draft = stored.draft if has_ours else join_drafts(stored.draft, self.draft)

    def save(self, *, durable: bool = True) -> None:
        """A failure is left in `store_error`, and the chat goes on."""
        try:
            self.write(durable=durable)
            self._write_error = None
        except StoreError as error:
            self._write_error = error

    def write(self, *, durable: bool = True) -> None:
        tree, tables = self.messages, self.messages.tables
        self.leaf, self.length = tree[-1].id if tree else None, len(tree)
        if not self.named:
            self.name = title_for(tree[0].parts if tree else self.draft)
        if tables is None or self.read_only:
            return
        if self.is_empty:
            if self._saved or tree.removed:
                with tables.database.transaction():
                    tables.remove_messages(tree.removed)
                    tables.remove_conversation(self.id, only_if_empty=True)
            values = {}
        elif tree.unsaved or tree.removed or record_row(self) != self._saved:
            with tables.database.transaction(durable=durable):
                values = self._write_rows(tables)
        else:
            return
        self._saved = values
        tree.unsaved.clear()
        tree.removed.clear()

    def _write_rows(self, tables: Tables) -> dict[str, Any]:
        tree = self.messages
        # A first message that is refused is taken back, so the title waits for a reply's words.
        self.named = self.named or (len(tree) > 1 and bool(tree[-1].text or tree[-1].calls))
        if self.name != self._saved.get("name") or tables.record(self.id) is None:
            self.name = tables.free_name(self.name, self.id)
        values = record_row(self)
        changed = {name for name, value in values.items() if value != self._saved.get(name)}
        for together in ({"leaf", "length"}, DRAFT_COLUMNS):
            changed |= together if changed & together else set()
        created = tables.write_record(values, changed)
        if created and self._saved:
            self.revived = True
            tree.start_afresh()
        tables.remove_messages(tree.removed)
        tables.write_messages(self.id, tree.unsaved.values())
        return values


def forget_caches(conversation: str) -> None:
    """Both spell its text, some of which has been deleted."""
    kv_folder.forget(conversation)
    index_folder.remove(index_folder.path_for(conversation))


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
