"""Keeps a conversation's rows in step with it, beside other processes that have it open."""

from contextlib import suppress

from chatui.conversation.database.connection import StoreError
from chatui.conversation.database.rows import DRAFT_COLUMNS, Row, record_row
from chatui.conversation.database.tables import Tables
from chatui.conversation.editable_tree import EditableTree
from chatui.conversation.parts import Parts
from chatui.conversation.record import Record

_PLACE_COLUMNS = ("leaf", "length", "window")


class Saver:
    """It writes only what differs from `row`, so that it undoes no other process's work."""

    def __init__(self, tables: Tables, stored: Record | None) -> None:
        self._tables = tables
        self.row: Row = record_row(stored) if stored else {}
        """The record as this process last read or wrote it. It is empty if there is none."""
        self.has_revived = False
        """Whether saving has brought the conversation back, after another process deleted it."""

    def write(self, record: Record, tree: EditableTree, *, durable: bool) -> str:
        """Returns its name, which gets a number if another conversation has the same."""
        row = record_row(record)
        if tree.unsaved or tree.removed or row != self.row:
            with self._tables.database.transaction(durable=durable):
                if record.name != self.row.get("name") or self._tables.record(record.id) is None:
                    row["name"] = self._tables.free_name(record.name, record.id)
                self._write_rows(row, tree)
            self.row = row
            self._finish(tree)
        return str(row["name"])

    def remove(self, tree: EditableTree) -> None:
        """For a conversation that has nothing left in it."""
        if self.row or tree.removed:
            with self._tables.database.transaction():
                self._remove_messages(tree)
                self._tables.remove_conversation(tree.conversation, only_if_empty=True)
        self.row = {}
        self._finish(tree)

    def others_draft(self, conversation: str) -> Parts | None:
        """The draft that another process has stored since this one's, if there is one."""
        with suppress(StoreError):
            if stored := self._tables.record(conversation):
                theirs = {name: record_row(stored)[name] for name in DRAFT_COLUMNS}
                if not theirs.items() <= self.row.items():
                    self.row |= theirs
                    return stored.draft
        return None

    def others_turns(self, tree: EditableTree) -> Record | None:
        """The stored record, if another process has added whole turns to the shown branch."""
        if tree.unsaved or tree.leaf != self.row.get("leaf"):
            return None
        stored = self._tables.record(tree.conversation)
        if not (stored and stored.leaf and stored.length > len(tree)):
            return None
        added = self._tables.ancestry(stored.leaf, stored.length - len(tree))
        if not any(message.parent == tree.leaf for message in added):
            return None
        if added[0].role != "assistant" or added[0].is_being_written:
            return None
        self.note_read(stored, *_PLACE_COLUMNS)
        return stored

    def note_read(self, stored: Record, *columns: str) -> None:
        row = record_row(stored)
        self.row |= {name: row[name] for name in columns}

    def _write_rows(self, row: Row, tree: EditableTree) -> None:
        changed = {name for name, value in row.items() if value != self.row.get(name)}
        for together in ({"leaf", "length"}, DRAFT_COLUMNS):
            if changed & together:
                changed |= together
        was_created = self._tables.write_record(row, changed)
        if was_created and self.row:
            self.has_revived = True
            tree.start_afresh()
        self._remove_messages(tree)
        self._tables.write_messages(tree.conversation, tree.unsaved.values())

    def _remove_messages(self, tree: EditableTree) -> None:
        self._tables.remove_messages(tree.removed)
        if tree.needs_scrub:
            self._tables.note_deleted(tree.conversation, tree.removed)

    def _finish(self, tree: EditableTree) -> None:
        if tree.needs_scrub:
            self._tables.scrub(only_if_quick=True)
        tree.mark_saved()
