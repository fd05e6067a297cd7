"""The database's format. Its version is the number of migrations applied.

The list only ever grows: a release must open whatever an earlier one stored.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from chatui.conversation.legacy import UnmarkedMessage, originals, parse_tags, summary_kinds
from chatui.conversation.parts import from_text

Query = Callable[..., list[Any]]
Step = str | Callable[[Query], None]


def _tags_to_parts(query: Query) -> None:
    for table, text, parts, typed_by_user in (
        ("messages", "text", "parts", "role = 'user'"),
        ("conversations", "draft", "draft_parts", "true"),
    ):
        tagged = f"SELECT id FROM {table} WHERE {typed_by_user} AND instr({text}, ' lines=\"')"
        for (row,) in query(tagged):
            ((old,),) = query(f"SELECT {text} FROM {table} WHERE id = ?", row)
            if (new := parse_tags(old)) != from_text(old):
                update = f"UPDATE {table} SET {text} = '', {parts} = ? WHERE id = ?"
                query(update, msgspec.json.encode(new).decode(), row)


def _mark_summaries_and_copies(query: Query) -> None:
    with_summaries_or_branches = query(
        """SELECT conversation FROM messages WHERE text LIKE 'Summarise our %'
        UNION SELECT conversation FROM messages GROUP BY conversation, parent HAVING count(*) > 1"""
    )
    for (conversation,) in with_summaries_or_branches:
        rows = query(
            """SELECT id, parent, role, created, text || coalesce((
                SELECT group_concat(json_extract(value, '$.text'), '') FROM json_each(parts)
                WHERE json_extract(value, '$.type') != 'recalled'
            ), '') FROM messages WHERE conversation = ? ORDER BY number""",
            conversation,
        )
        messages = [UnmarkedMessage(*row) for row in rows]
        for message, kind in summary_kinds(messages).items():
            query("UPDATE messages SET kind = ? WHERE id = ?", kind, message)
        for message, original in originals(messages).items():
            query("UPDATE messages SET copy_of = ? WHERE id = ?", original, message)


MIGRATIONS: tuple[tuple[str, tuple[Step, ...]], ...] = (
    (
        "conversations and messages",
        (
            "CREATE TABLE migrations (name TEXT PRIMARY KEY, applied TEXT NOT NULL)",
            "CREATE TABLE chores (name TEXT PRIMARY KEY)",
            """CREATE TABLE conversations (
                id TEXT PRIMARY KEY,
                name TEXT NOT NULL UNIQUE,
                named INTEGER NOT NULL,
                created TEXT NOT NULL,
                updated REAL NOT NULL,
                model TEXT NOT NULL,
                system TEXT NOT NULL,
                draft TEXT NOT NULL,
                settings TEXT NOT NULL,
                adapters TEXT NOT NULL,
                "window" TEXT NOT NULL,
                leaf TEXT,
                length INTEGER NOT NULL,
                revision INTEGER NOT NULL
            )""",
            "CREATE INDEX conversations_by_recency ON conversations (updated)",
            """CREATE TABLE messages (
                number INTEGER PRIMARY KEY,
                id TEXT NOT NULL UNIQUE,
                conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
                parent TEXT,
                role TEXT NOT NULL,
                created REAL NOT NULL,
                pinned INTEGER NOT NULL,
                text TEXT NOT NULL,
                reasoning TEXT NOT NULL,
                provenance TEXT,
                sampled TEXT
            )""",
            "CREATE INDEX messages_by_parent ON messages (conversation, parent)",
            "CREATE INDEX pinned_messages ON messages (conversation) WHERE pinned",
            """CREATE VIRTUAL TABLE search USING fts5 (
                words, prefix = '1 2', columnsize = 0,
                tokenize = "unicode61 remove_diacritics 0 categories 'L* N* M* So'"
            )""",
            """CREATE TRIGGER unindex AFTER DELETE ON messages
                BEGIN DELETE FROM search WHERE rowid = old.number; END""",
        ),
    ),
    (
        "presets and the layout",
        (
            "ALTER TABLE conversations ADD COLUMN preset TEXT NOT NULL DEFAULT '{}'",
            "CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        ),
    ),
    (
        "parts, tool calls, media, and adapters by model",
        (
            "ALTER TABLE messages ADD COLUMN parts TEXT",
            "ALTER TABLE messages ADD COLUMN calls TEXT NOT NULL DEFAULT '[]'",
            "ALTER TABLE messages ADD COLUMN call_id TEXT NOT NULL DEFAULT ''",
            "ALTER TABLE messages ADD COLUMN run TEXT",
            "ALTER TABLE conversations ADD COLUMN tools TEXT NOT NULL DEFAULT '[]'",
            "ALTER TABLE conversations ADD COLUMN approved_tools TEXT NOT NULL DEFAULT '[]'",
            "ALTER TABLE conversations ADD COLUMN tags TEXT NOT NULL DEFAULT '[]'",
            "ALTER TABLE conversations ADD COLUMN ctx_size INTEGER NOT NULL DEFAULT 0",
            "ALTER TABLE conversations ADD COLUMN draft_parts TEXT",
            "ALTER TABLE conversations ADD COLUMN adapters_model TEXT NOT NULL DEFAULT ''",
            "ALTER TABLE conversations ADD COLUMN other_adapters TEXT NOT NULL DEFAULT '{}'",
            "CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL)",
            """CREATE TABLE blob_uses (
                message TEXT NOT NULL REFERENCES messages (id) ON DELETE CASCADE,
                digest TEXT NOT NULL,
                PRIMARY KEY (message, digest)
            )""",
            "CREATE INDEX blob_uses_by_digest ON blob_uses (digest)",
            """CREATE TRIGGER drop_unused_blob AFTER DELETE ON blob_uses
                WHEN NOT EXISTS (SELECT 1 FROM blob_uses WHERE digest = old.digest)
                BEGIN DELETE FROM blobs WHERE digest = old.digest; END""",
            _tags_to_parts,
        ),
    ),
    (
        "summaries and copies",
        (
            "ALTER TABLE messages ADD COLUMN kind TEXT NOT NULL DEFAULT 'message'",
            "ALTER TABLE messages ADD COLUMN copy_of TEXT",
            _mark_summaries_and_copies,
        ),
    ),
)
