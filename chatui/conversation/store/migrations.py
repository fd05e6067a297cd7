"""The database's format. Its version is the number of migrations applied.

The list only ever grows: a release must open whatever an earlier one stored.
"""

MIGRATIONS: tuple[tuple[str, tuple[str, ...]], ...] = (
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
)
