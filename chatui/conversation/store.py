"""All of a user's conversations."""

import difflib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from chatui.conversation.conversation import Conversation, erase_traces, tidy_name
from chatui.conversation.database.connection import Database, StoreError, default_path
from chatui.conversation.database.rows import record_row
from chatui.conversation.database.search import SearchHit, search
from chatui.conversation.database.tables import ConversationListing, Tables
from chatui.conversation.detached import ConversationTree
from chatui.conversation.layout import PaneState, WorkspaceLayout
from chatui.conversation.message import Message, new_id
from chatui.conversation.parts import content, join_drafts, without_folders
from chatui.conversation.record import ARCHIVED, Record, Setup
from chatui.errors import ChatuiError, UsageError
from chatui.files.fingerprints import digest
from chatui.files.text import argument_text

_REMEMBERED = 20
T = TypeVar("T")


class Added(NamedTuple):
    id: str
    name: str
    messages: int
    created: bool


class ConversationStore:
    """One in memory can stand in for the store on disk. `store_error` then says why."""

    def __init__(self, database: Database, store_error: StoreError | None = None) -> None:
        self._tables = Tables(database)
        self.store_error = store_error
        self._unsaved: dict[str, Conversation] = {}

    @classmethod
    def on_disk(cls, *, create: bool = True) -> "ConversationStore":
        path = default_path()
        return cls(Database(path if create or os.path.lexists(path) else None))

    @classmethod
    def in_memory(cls, store_error: StoreError | None = None) -> "ConversationStore":
        return cls(Database(None), store_error)

    @property
    def incognito(self) -> bool:
        return self._tables.database.path is None and self.store_error is None

    def make_interactive(self) -> None:
        """For while a user is watching: a locked store fails a save, which is tried again."""
        self._tables.database.make_interactive()

    def close(self) -> None:
        self._tables.close()

    def listings(
        self, limit: int = -1, tag: str = "", *, archived: bool = True
    ) -> list[ConversationListing]:
        """The most recent first."""
        unsaved = [
            ConversationListing(c.id, c.name, c.updated, len(c.messages), c.model, c.tags)
            for c in self._unsaved.values()
            if not tag or tag in c.tags
        ]
        stored = self._tables.listings(limit, tag, archived=archived)
        stored = [listing for listing in stored if listing.id not in self._unsaved]
        return sorted(unsaved + stored, key=lambda listing: -listing.updated)

    def tags(self) -> dict[str, int]:
        return self._tables.tags()

    def search(self, text: str, limit: int = -1, tag: str = "") -> list[SearchHit]:
        return search(self._tables.database, text, limit, tag)

    def new(self, name: str = "", setup: Setup | None = None) -> Conversation:
        """It is stored once it has a message or a draft."""
        conversation = Conversation(name=name, tables=self._tables)
        if setup:
            conversation.set_setup(setup)
        return conversation

    def open(self, conversation: str) -> Conversation:
        if conversation in self._unsaved:
            return self._unsaved[conversation]
        if record := self._tables.record(conversation):
            return Conversation(tables=self._tables, record=record)
        raise ChatuiError("That conversation has been deleted.")

    def each(self, ids: Iterable[str]) -> Iterator[Conversation]:
        """For reading, one at a time. One that has been deleted meanwhile is left out."""
        for id in ids:
            if record := self._tables.record(id):
                conversation = Conversation(tables=self._tables, record=record)
                conversation.read_only = True
                yield conversation
                if conversation.store_error:
                    raise conversation.store_error

    def named(self, name: str, *, create: bool = False) -> Conversation:
        """By its name or id; unless one may be created, also by a start that no other has."""
        name = check_name(name)
        if conversation := self._tables.id_named(name):
            return self.open(conversation)
        if self._tables.record(name):
            return self.open(name)
        if create:
            return self.new(name)
        ids = {listing.name: listing.id for listing in self.listings()}
        names = list(ids)
        if len(alike := [n for n in names if n.casefold().startswith(name.casefold())]) == 1:
            return self.open(ids[alike[0]])
        if alike:
            latest = ", ".join(f'"{each}"' for each in alike[:3])
            raise ChatuiError(
                f'{len(alike):,} conversations start with "{name}".',
                f"Give more of its name. The latest: {latest}.",
            )
        hint = _near_name(name, names) or "`chatui chats` lists them."
        raise ChatuiError(f'There is no conversation called "{name}".', hint)

    def latest_questions(self) -> list[str]:
        """What the user has typed of late in any conversation, the latest last."""
        with suppress(StoreError):
            return [*dict.fromkeys(self._tables.latest_questions())][::-1]
        return []

    def about_new(self, conversation: Conversation) -> str:
        """What to say if `named` has had to start it."""
        if self._tables.record(conversation.id):
            return ""
        near = _near_name(conversation.name, [listing.name for listing in self.listings()])
        return f'Starting a new conversation, "{conversation.name}". {near}'.strip()

    def with_calls(self) -> set[str]:
        return self._tables.with_calls()

    def with_edits(self) -> list[str]:
        """Those in which a reply may have been edited."""
        return self._tables.with_edits()

    def with_picks(self) -> list[Conversation]:
        return [self.open(conversation) for conversation in self._tables.with_picks()]

    @property
    def layout(self) -> WorkspaceLayout:
        return self._tables.note("layout", WorkspaceLayout) or WorkspaceLayout()

    @layout.setter
    def layout(self, layout: WorkspaceLayout) -> None:
        self._tables.write_note("layout", layout)

    @property
    def models_used(self) -> list[str]:
        """Their paths or addresses, the latest first."""
        return self._tables.note("models", list[str]) or []

    def note_model(self, source: str, *, latest: bool = True) -> None:
        before = self.models_used
        used = dict.fromkeys([source, *before] if latest else [*before[: _REMEMBERED - 1], source])
        self._tables.write_note("models", list(used)[:_REMEMBERED])

    @property
    def added_adapters(self) -> list[Path]:
        return [Path(path) for path in self._tables.note("adapters", list[str]) or []]

    @added_adapters.setter
    def added_adapters(self, paths: list[Path]) -> None:
        if (latest := list(dict.fromkeys(paths))[-_REMEMBERED:]) != self.added_adapters:
            self._tables.write_note("adapters", list(map(str, latest)))

    def reopen(self, state: PaneState) -> Conversation | None:
        """None if it has been deleted since."""
        with suppress(ChatuiError):
            return self.open(state.conversation)
        return None if state.setup is None else self.new(state.name, state.setup)

    def leave(self, conversation: Conversation) -> None:
        """Save it, and hold on to any that can't be saved until they can."""
        conversation.merge_draft()
        self._unsaved[conversation.id] = conversation
        self.catch_up()

    def catch_up(self) -> None:
        for held in self._unsaved.values():
            held.save()
        self._unsaved = {id: c for id, c in self._unsaved.items() if c.unwritten}

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unsaved)

    def at_risk(self) -> list[Conversation]:
        """Those that would be lost if the process ended now, against the user's wish."""
        if self.store_error:
            return [self.open(listing.id) for listing in self.listings()]
        return list(self._unsaved.values())

    def rename(self, conversation: Conversation, name: str) -> None:
        name = check_name(name)
        self.require_free_name(name, conversation)
        conversation.rename(name)

    def require_free_name(self, name: str, conversation: Conversation) -> None:
        if self._tables.id_named(name) not in (None, conversation.id):
            raise UsageError(f'There is already a conversation called "{name}".')

    def fork(self, conversation: Conversation, index: int) -> Conversation:
        """A new conversation with the shown branch up to a message."""
        messages = conversation.messages[: index + 1]
        ids = {message.id: new_id() for message in messages}
        conversation.save()
        fork = ConversationTree(Record(**conversation.values()), messages).with_ids(new_id(), ids)
        fork = fork.with_record(
            name=f"{conversation.name} (fork)",
            named=True,
            updated=time.time(),
            leaf=fork.messages[-1].id,
            length=len(messages),
            draft=(),
            approved_tools=(),
            tags=tuple(tag for tag in conversation.tags if tag != ARCHIVED),
        )
        return self.open(self.add([fork])[0].id)

    def delete(self, conversation: Conversation) -> ConversationTree:
        """Erases its text and its caches now. `add` undoes it, from the result."""
        tree = ConversationTree.of(conversation)
        with self._tables.database.transaction():
            self._tables.remove_conversation(conversation.id)
        conversation.read_only = True
        self._unsaved.pop(conversation.id, None)
        self._tables.scrub(only_if_quick=True)
        if conversation.is_persistent:
            erase_traces(conversation.id)
        return tree

    def add(self, trees: Iterable[ConversationTree], *, dry_run: bool = False) -> list[Added]:
        """All of them or none. One that is here already only gains the messages that it lacks."""
        with nullcontext() if dry_run else self._tables.database.transaction():
            return [self._add(self._apart_if_edited(tree), dry_run=dry_run) for tree in trees]

    def merge(self, tree: ConversationTree, *, dry_run: bool = False) -> Added:
        """As `add`, for one whose ids come from its content. It doesn't wait for the disk.

        What was deleted from it stays deleted. Of what 0.2.0 deleted, only the gaps tell.
        """
        with nullcontext() if dry_run else self._tables.database.transaction(durable=False):
            known = self._tables.message_ids(tree.record.id)
            deleted = {message.id for gap in tree.gaps(known).values() for message in gap}
            deleted |= self._tables.deleted_from(tree.record.id) - known
            return self._add(tree.without(deleted) if deleted else tree, dry_run=dry_run)

    def recover(self, tree: ConversationTree) -> str:
        """Store what an earlier run could not, over what it did store. Gives the name."""
        tables = self._tables
        record = tree.record
        with tables.database.transaction():
            known = {message.id: message.text for message in tables.messages(record.id)}
            if stored := tables.record(record.id):
                is_behind = stored.leaf in (None, *(message.id for message in tree.messages))
                ours = [record.draft, *(m.parts for m in tree.messages if m.id not in known)]
                is_old = any(content(stored.draft).strip() in content(parts) for parts in ours)
                draft = record.draft if is_old else join_drafts(stored.draft, record.draft)
                record = record if is_behind else stored  # Else it has gone on since.
                record = replace(record, draft=draft, tools=stored.tools)
            record = replace(record, name=tables.free_name(record.name, record.id))
            tables.write_record(row := record_row(record), list(row))
            newer = (m for m in tree.messages if m.text.startswith(known.get(m.id, "")))
            tables.write_messages(record.id, newer)
        return record.name

    def _apart_if_edited(self, tree: ConversationTree) -> ConversationTree:
        """An export that was edited is another conversation, though the same one each time."""
        known = {m.id: m for m in self._tables.messages(tree.record.id)}
        if not any(
            _was_edited(known[m.id], m) if m.id in known else self._tables.ancestry(m.id, 1)
            for m in tree.messages
        ):
            return tree
        key = digest([(m.id, m.text) for m in tree.messages], tree.record.id)
        return tree.with_ids(key, {m.id: digest(key, m.id) for m in tree.messages})

    def _add(self, tree: ConversationTree, *, dry_run: bool) -> Added:
        tables = self._tables
        record = tree.record
        known = tables.message_ids(record.id)
        present = tables.record(record.id)
        new = [message for message in tree.messages if message.id not in known]
        if present is None:
            record = replace(record, name=tables.free_name(record.name, record.id))
        if not dry_run:
            if present is None:
                tables.write_record(record_row(record), ())
            elif new and present.leaf in {message.id for message in tree.messages}:
                # Nothing has been written here since, so the export says what to show.
                record = replace(record, updated=max(record.updated, present.updated))
                tables.write_record(record_row(record), ("leaf", "length", "updated"))
            tables.write_messages(record.id, new)
            for follower, gap in tree.gaps(known).items():
                tables.move(follower, gap[-1].parent, gap[0].id)
        return Added(record.id, (present or record).name, len(new), present is None)


def _was_edited(stored: Message, imported: Message) -> bool:
    if stored.kind == "summary" and not stored.parts:
        return False  # A deletion here has withdrawn it since.
    return content(without_folders(stored.parts)) != content(without_folders(imported.parts))


def _near_name(name: str, names: list[str]) -> str:
    nearest = difflib.get_close_matches(name, names, n=1)
    nearest += [other for other in names if name.lower() in other.lower()]
    return f'Did you mean "{nearest[0]}"?' if nearest else ""


def check_name(name: str) -> str:
    if not (name := tidy_name(argument_text(name))):
        raise UsageError("A conversation's name can't be empty.")
    return name


def models_used() -> list[str]:
    return _remembered(lambda store: store.models_used)


def adapters_added() -> list[Path]:
    return _remembered(lambda store: store.added_adapters)


def _remembered(read: Callable[[ConversationStore], list[T]]) -> list[T]:
    """Nothing if the store is absent or unusable. It is closed without any slow scrubbing."""
    if os.path.lexists(path := default_path()):
        with suppress(StoreError), closing(Database(path)) as database:
            return read(ConversationStore(database))
    return []
