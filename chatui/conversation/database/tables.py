"""Reads and writes conversations, messages and their media."""

import contextlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from chatui.conversation.database.connection import Database, StoreError
from chatui.conversation.database.rows import digest_of, message_from, message_row, record_from
from chatui.conversation.database.search import index_words, tag_pattern
from chatui.conversation.message import Message
from chatui.conversation.parts import Media
from chatui.conversation.record import ARCHIVED, Record

T = TypeVar("T")

_SCRUB = "scrub the search index"
_QUICK_TO_SCRUB = 16 * 2**20


class ConversationListing(NamedTuple):
    id: str
    name: str
    updated: float
    messages: int
    model: str
    tags: Sequence[str]


class Tables:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._query = database.query
        self._numbered: dict[str, int] = {}

    def listings(
        self, limit: int = -1, tag: str = "", *, archived: bool = True
    ) -> list[ConversationListing]:
        rows = self._query(
            """SELECT id, name, updated, length, model, tags FROM conversations
            WHERE instr(tags, ?) AND (? OR NOT instr(tags, ?)) ORDER BY updated DESC LIMIT ?""",
            tag_pattern(tag), archived, tag_pattern(ARCHIVED), limit,
        )  # fmt: skip
        with self.database.explained():
            return [
                ConversationListing._make((*row[:-1], msgspec.json.decode(row[-1]))) for row in rows
            ]

    def tags(self) -> dict[str, int]:
        """Each with the number of its conversations."""
        sql = (
            "SELECT value, count(*) FROM conversations, json_each(tags) GROUP BY 1 ORDER BY 2 DESC"
        )
        return dict(map(tuple, self._query(sql)))

    def id_named(self, name: str) -> str | None:
        rows = self._query("SELECT id FROM conversations WHERE name = ?", name)
        return rows[0][0] if rows else None

    def free_name(self, name: str, conversation: str) -> str:
        """With a number after it, if it is another's."""
        if self.id_named(name) in (None, conversation):
            return name
        number = self._numbered.get(name, 2)
        while self.id_named(f"{name} ({number})") not in (None, conversation):
            number += 1
        self._numbered[name] = number  # An import may bring thousands that are called "Hi".
        return f"{name} ({number})"

    def record(self, conversation: str) -> Record | None:
        rows = self._query("SELECT * FROM conversations WHERE id = ?", conversation)
        with self.database.explained():
            return record_from(rows[0]) if rows else None

    def write_record(self, values: dict[str, Any], changed: Collection[str]) -> bool:
        """Only `changed` columns are updated, so that two processes undo none of each other's work.

        True if the row had to be created.
        """
        if self._query("SELECT 1 FROM conversations WHERE id = ?", values["id"]):
            if changed:
                assignments = ", ".join(f'"{name}" = ?' for name in changed)
                sql = f"UPDATE conversations SET {assignments} WHERE id = ?"
                self._query(sql, *(values[name] for name in changed), values["id"])
            return False
        names = ", ".join(f'"{name}"' for name in values)
        places = ", ".join("?" * len(values))
        self._query(f"INSERT INTO conversations ({names}) VALUES ({places})", *values.values())
        return True

    def remove_conversation(self, conversation: str, *, only_if_empty: bool = False) -> None:
        if not only_if_empty:
            self._query("INSERT OR IGNORE INTO chores VALUES (?)", _SCRUB)
        elif self._query("SELECT 1 FROM messages WHERE conversation = ? LIMIT 1", conversation):
            return
        self._query("DELETE FROM conversations WHERE id = ?", conversation)
        self._query("DELETE FROM notes WHERE name = ?", f"deleted from {conversation}")

    def ancestry(self, message: str, limit: int) -> list[Message]:
        """A message and those before it, latest first."""
        rows = self._query(
            """WITH RECURSIVE chain (number, parent, step) AS (
                SELECT number, parent, 0 FROM messages WHERE id = ?
                UNION ALL
                SELECT m.number, m.parent, step + 1
                FROM chain JOIN messages m ON m.id = chain.parent
                LIMIT ?
            ) SELECT messages.* FROM chain JOIN messages USING (number) ORDER BY step""",
            message,
            limit,
        )
        return self._messages(rows)

    def children(self, conversation: str, parent: str | None) -> list[str]:
        sql = "SELECT id FROM messages WHERE conversation = ? AND parent IS ?"
        return [
            row[0] for row in self._query(f"{sql} ORDER BY created, number", conversation, parent)
        ]

    def pinned(self, conversation: str) -> list[str]:
        sql = "SELECT id FROM messages INDEXED BY pinned_messages WHERE conversation = ? AND pinned"
        return [row[0] for row in self._query(sql, conversation)]

    def messages(self, conversation: str) -> list[Message]:
        sql = "SELECT * FROM messages WHERE conversation = ? ORDER BY number"
        return self._messages(self._query(sql, conversation))

    def mentioning(self, conversation: str, message: str) -> list[Message]:
        """Those whose parts have a message's id in them, as a passage recalled from it does."""
        sql = "SELECT * FROM messages WHERE conversation = ? AND instr(parts, ?)"
        return self._messages(self._query(sql, conversation, msgspec.json.encode(message).decode()))

    def message_ids(self, conversation: str) -> set[str]:
        sql = "SELECT id FROM messages WHERE conversation = ?"
        return {row[0] for row in self._query(sql, conversation)}

    def write_messages(self, conversation: str, messages: Iterable[Message]) -> None:
        words = {}
        for message in messages:
            values = message_row(message)
            self._query(
                f"""INSERT INTO messages (conversation, {", ".join(values)})
                VALUES (?{", ?" * len(values)}) ON CONFLICT (id)
                DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in values)}""",
                conversation,
                *values.values(),
            )
            ((number,),) = self._query("SELECT number FROM messages WHERE id = ?", message.id)
            words[number] = index_words(message.searchable)
            for media in (part for part in message.parts if isinstance(part, Media)):
                digest = digest_of(media)
                self._query("INSERT OR IGNORE INTO blobs VALUES (?, ?)", digest, media.data)
                self._query("INSERT OR IGNORE INTO blob_uses VALUES (?, ?)", message.id, digest)
        # Together and last, since most other statements make FTS5 write out what it has gathered.
        for row in words.items():
            self._query("REPLACE INTO search (rowid, words) VALUES (?, ?)", *row)

    def move(self, message: str, old_parent: str | None, new_parent: str) -> None:
        sql = "UPDATE messages SET parent = ? WHERE id = ? AND parent IS ?"
        self._query(sql, new_parent, message, old_parent)

    def remove_messages(self, messages: Collection[str]) -> None:
        for message in messages:
            self._query("DELETE FROM messages WHERE id = ?", message)

    def note_deleted(self, conversation: str, messages: set[str]) -> None:
        """By the user. Their ids are kept, so that importing a later export leaves them out."""
        self._query("INSERT OR IGNORE INTO chores VALUES (?)", _SCRUB)
        every = sorted(self.deleted_from(conversation) | messages)
        self.write_note(f"deleted from {conversation}", every)

    def deleted_from(self, conversation: str) -> set[str]:
        return self.note(f"deleted from {conversation}", set[str]) or set()

    def with_edits(self) -> list[str]:
        rows = self._query(
            """SELECT DISTINCT conversation FROM messages WHERE role = 'assistant'
            GROUP BY conversation, parent HAVING count(provenance) BETWEEN 1 AND count(*) - 1"""
        )
        return [row[0] for row in rows]

    def with_picks(self) -> list[str]:
        sql = "SELECT conversation FROM messages WHERE json_extract(provenance, '$.entry.picked')"
        return list(dict.fromkeys(row[0] for row in self._query(f"{sql} ORDER BY number")))

    def latest_questions(self) -> list[str]:
        """The latest first, without attachments and without what is too long to type."""
        rows = self.database.query(
            """SELECT CASE WHEN json_extract(parts, '$[#-1].type') = 'text'
                THEN json_extract(parts, '$[#-1].text') ELSE text END
            FROM messages WHERE role = 'user' AND kind = 'message' ORDER BY number DESC LIMIT 500"""
        )
        return [text for (text,) in rows if 0 < len(text) <= 4000]

    def with_calls(self) -> set[str]:
        return {
            row[0] for row in self._query("SELECT conversation FROM messages WHERE calls != '[]'")
        }

    def note(self, name: str, kind: type[T]) -> T | None:
        """Something that the app remembers between runs, and can do without."""
        with contextlib.suppress(StoreError, msgspec.DecodeError):
            for (value,) in self._query("SELECT value FROM notes WHERE name = ?", name):
                return msgspec.json.decode(value, type=kind)
        return None

    def write_note(self, name: str, value: object) -> None:
        with contextlib.suppress(StoreError), self.database.transaction(durable=False):
            self._query(
                "REPLACE INTO notes VALUES (?, ?)", name, msgspec.json.encode(value).decode()
            )

    def scrub(self, *, only_if_quick: bool = False) -> None:
        """Deleted words stay in the search index, in pages' unused space and in the log until
        those are rewritten. That takes seconds in a large store, which therefore waits for `close`.
        """
        with contextlib.suppress(StoreError):
            if not self._query("SELECT 1 FROM chores WHERE name = ?", _SCRUB):
                return
            self.database.remove_old_copies()
            ((size,),) = self._query(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            )
            if only_if_quick and size > _QUICK_TO_SCRUB:
                return
            with self.database.transaction():
                self._query("INSERT INTO search (search) VALUES ('optimize')")
            self._query("VACUUM")
            ((is_being_read, _, _),) = self._query("PRAGMA wal_checkpoint(TRUNCATE)")
            if not is_being_read:
                self._query("DELETE FROM chores WHERE name = ?", _SCRUB)

    def close(self) -> None:
        self.scrub()
        self.database.close()

    def _messages(self, rows: list[Any]) -> list[Message]:
        def read_blob(digest: str) -> bytes:
            found = self._query("SELECT data FROM blobs WHERE digest = ?", digest)
            return bytes(found[0][0]) if found else b""  # Another process has just deleted it.

        with self.database.explained():
            return [message_from(row, read_blob) for row in rows]
