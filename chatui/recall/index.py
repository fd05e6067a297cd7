"""A full-text index of passages, in SQLite."""

import heapq
import re
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from chatui.conversation.database.search import fold, index_words
from chatui.conversation.parts import Recalled
from chatui.errors import ChatuiError
from chatui.files import index_folder
from chatui.recall.passages import Passage
from chatui.recall.relevance import Query, is_rare, score_passages

_VERSION = 2
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    DROP TABLE IF EXISTS sources;
    DROP TABLE IF EXISTS passages;
    CREATE TABLE sources (name PRIMARY KEY, version, size, problem, first, last) WITHOUT ROWID;
    CREATE VIRTUAL TABLE passages USING fts5 (
        words, source UNINDEXED, part UNINDEXED, columnsize = 0,
        tokenize = "porter unicode61 remove_diacritics 0 categories 'L* N* M*'"
    );
    PRAGMA user_version = {_VERSION};
    COMMIT;
"""
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_MOST_HITS = 24
_IN_MID_SENTENCE = re.compile(r"(?<=[\w,] )\w+")
_IRREGULAR = """
    begin/began/begun break/broke/broken bring/brought build/built buy/bought catch/caught
    choose/chose/chosen come/came draw/drew/drawn drink/drank drive/drove/driven eat/ate/eaten
    fall/fell/fallen feel/felt find/found fly/flew/flown forget/forgot/forgotten grow/grew/grown
    hear/heard hold/held leave/left lose/lost meet/met pay/paid ride/rode run/ran see/saw/seen
    sell/sold send/sent sing/sang sleep/slept speak/spoke/spoken spend/spent swim/swam
    take/took/taken teach/taught wear/wore/worn child/children/kid person/people man/men woman/women
"""
_FORMS = {form: word.split("/") for word in _IRREGULAR.split() for form in word.split("/")}
"""The English words that no stemmer can join."""

Name = int | bytes


class IndexedSource(NamedTuple):
    """An exchange or a file, as it was when it was indexed."""

    name: Name
    version: str
    size: int = 0
    problem: str = ""


class PassageHit(NamedTuple):
    score: float
    order: int
    source: Name
    part: Recalled


class Index:
    """With no path it lives in memory. A file is a cache, and may be deleted at any time."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._memory = None if path else sqlite3.connect(":memory:", check_same_thread=False)

    def __del__(self) -> None:
        if self._memory:
            self._memory.close()

    def sources(self, *, last: int = -1) -> list[IndexedSource]:
        """In the order of their names."""
        sql = "SELECT name, version, size, problem FROM sources ORDER BY name DESC LIMIT ?"
        with self._open() as database:
            return [IndexedSource(*row) for row in database.execute(sql, (last,))][::-1]

    def versions(self, names: Iterable[Name]) -> dict[Name, str]:
        sql = "SELECT name, version FROM sources WHERE name = ?"
        with self._open() as database:
            return dict(row for name in names for row in database.execute(sql, (name,)))

    def update(
        self,
        added: Iterable[tuple[IndexedSource, Iterable[Passage]]] = (),
        removed: Iterable[Name] = (),
    ) -> None:
        """A source that is added replaces one of its name."""
        rows = {
            source: [
                (index_words(each.words), source.name, msgspec.msgpack.encode(each.part))
                for each in passages
            ]
            for source, passages in added
        }
        with self._open() as database, database:
            database.execute("BEGIN IMMEDIATE")
            for name in (*removed, *(source.name for source in rows)):
                sql = "SELECT first, last FROM sources WHERE name = ?"
                for span in database.execute(sql, (name,)).fetchall():
                    database.execute("DELETE FROM passages WHERE rowid BETWEEN ? AND ?", span)
                    database.execute("DELETE FROM sources WHERE name = ?", (name,))
            last = _last_row(database)
            for source, own in rows.items():
                database.executemany(
                    "INSERT INTO passages (rowid, words, source, part) VALUES (?, ?, ?, ?)",
                    [(last + number, *row) for number, row in enumerate(own, 1)],
                )
                span = (last + 1, last + len(own))
                last = last + len(own)
                database.execute("INSERT INTO sources VALUES (?, ?, ?, ?, ?, ?)", (*source, *span))

    def search(self, query: Query, *, chosen: bool = False) -> list[PassageHit]:
        """The best passages, or none if none is about the query. The user has `chosen` a file."""
        with self._open() as database:
            total = _last_row(database)
            having = {k: _having(database, k, is_stem=k in query.stems) for k in query.keywords}
            rare = {keyword: min(rows) for keyword, rows in having.items() if is_rare(rows, total)}
            names = {keyword for keyword, row in rare.items() if _has_name(database, row, keyword)}
            query = replace(query, names=query.names | names)
            scores = score_passages(query, having, total, chosen=chosen)
            sql = "SELECT source, part FROM passages WHERE rowid = ?"
            hits = []
            for row in heapq.nlargest(2 * _MOST_HITS, scores, key=scores.__getitem__):
                for source, stored in database.execute(sql, (row,)):
                    part = msgspec.msgpack.decode(stored, type=Recalled)
                    hits.append(PassageHit(scores[row], row, source, part))
        return sorted(hits, key=lambda hit: (-hit.score, len(hit.part.text)))[:_MOST_HITS]

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._connect() as database:
                if database.execute("PRAGMA user_version").fetchone() != (_VERSION,):
                    database.executescript(_SCHEMA)
                yield database
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if self._path and (code in _DAMAGE or isinstance(error, msgspec.DecodeError)):
                index_folder.remove(self._path)
                raise ChatuiError("An index was damaged, and will be built again.") from None
            raise ChatuiError(f"Can't use the index {self._path}: {error}.") from None

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        if self._memory:
            yield self._memory
        elif self._path:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=10)) as database:
                database.executescript("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON")
                yield database


def _having(database: sqlite3.Connection, keyword: str, *, is_stem: bool) -> set[int]:
    """Quoted, a keyword is never an operator."""
    forms = (index_words(form).replace('"', '""') for form in _FORMS.get(keyword, [keyword]))
    phrase = " OR ".join(f'"{form}"*' if is_stem else f'"{form}"' for form in forms)
    sql = "SELECT json_group_array(rowid) FROM passages WHERE passages MATCH ?"
    return msgspec.json.decode(database.execute(sql, (phrase,)).fetchone()[0], type=set[int])


def _has_name(database: sqlite3.Connection, row: int, keyword: str) -> bool:
    """Whether the passage gives it a capital in mid-sentence, even if the message doesn't."""
    for (stored,) in database.execute("SELECT part FROM passages WHERE rowid = ?", (row,)):
        text = msgspec.msgpack.decode(stored, type=Recalled).text
        return any(
            fold(word) == keyword for word in _IN_MID_SENTENCE.findall(text) if word.istitle()
        )
    return False


def _last_row(database: sqlite3.Connection) -> int:
    rows = database.execute("SELECT rowid FROM passages ORDER BY rowid DESC LIMIT 1")
    return next((int(row) for (row,) in rows), 0)
