"""Full-text search that ignores case and accents, and finds words in scripts without spaces."""

import re
import unicodedata
from bisect import bisect_left
from itertools import islice
from typing import Any, NamedTuple

from chatui.conversation.database.connection import Database
from chatui.conversation.database.rows import message_from
from chatui.files.text import valid_unicode

# Latin accents, the vowel marks of Hebrew and Arabic, and the mark that makes an emoji.
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u0652\u0670\ufe0f]")
_EMOJI = "\u2300-\u23ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff"
# Thai to Khmer, kana, ideographs, Hangul and emoji: each character is indexed as a word.
_UNSPACED = (
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    f"{_EMOJI}\U00020000-\U0003ffff])"
)
_WORD = re.compile(rf"[^\W_]|[{_EMOJI}]")
_STROKED = str.maketrans("łøđħıŧ", "lodhit")  # Unicode doesn't take these apart.
_SPACE = re.compile(r"\s")
_BEFORE = 20
_AROUND = 160
_COPIES = 4


class SearchHit(NamedTuple):
    """`message` is None where it is the conversation's name that matches."""

    conversation: str
    name: str
    message: str | None = None
    excerpt: str = ""


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text)).casefold()
    return unicodedata.normalize("NFC", bare).translate(_STROKED)


def index_words(text: str) -> str:
    return fold(text) if text.isascii() else re.sub(_UNSPACED, r" \1 ", fold(text))


def tag_pattern(tag: str) -> str:
    """What the JSON of a conversation's tags has in it, if it has this one. Any has no tag."""
    return f'"{tag}"' if tag else "["


def search(database: Database, text: str, limit: int = -1, tag: str = "") -> list[SearchHit]:
    """Names, then the newest messages, that have every word of `text` or a word that starts so."""
    words = [
        word for word in fold(valid_unicode(text).replace("\0", " ")).split() if _WORD.search(word)
    ]
    if not words:
        return []
    names = database.query(  # Of thousands, only those that may match are folded.
        """SELECT id, name FROM conversations WHERE rowid IN (
            SELECT rowid FROM conversations
            WHERE instr(lower(name), ?) OR length(name) < length(CAST(name AS BLOB))
        ) AND instr(tags, ?) ORDER BY updated DESC""",
        max(words, key=len),
        tag_pattern(tag),
    )
    hits = [SearchHit(*row) for row in names if all(word in fold(row["name"]) for word in words)]
    # Quoted, a word is never an operator.
    query = " ".join('"' + index_words(word).replace('"', '""') + '"*' for word in words)
    rows = database.query(
        """SELECT c.name, m.* FROM search
        CROSS JOIN messages AS m ON m.number = search.rowid
        CROSS JOIN conversations AS c ON c.id = m.conversation
        WHERE search MATCH ? AND instr(c.tags, ?) ORDER BY search.rowid DESC LIMIT ?""",
        query,
        tag_pattern(tag),
        limit * _COPIES,
    )
    originals: dict[object, Any] = {}
    for row in rows:
        originals.setdefault((row["conversation"], row["copy_of"] or row["id"]), row)
    most = limit if limit >= 0 else None
    hits = hits[:most]
    with database.explained():
        for row in islice(originals.values(), most):
            found = message_from(row, lambda _: b"").searchable
            hits.append(
                SearchHit(row["conversation"], row["name"], row["id"], _excerpt(found, words[0]))
            )
    return hits


def spans(text: str, query: str) -> list[tuple[int, int]]:
    """Where each of the query's words first starts a word of `text`, or else first occurs."""
    folded = fold(text)

    def unfolded(at: int) -> int:
        if len(folded) == len(text):
            return at
        return bisect_left(range(len(text)), at, key=lambda end: len(fold(text[:end])))

    matches = (
        re.search(rf"\b{word}", folded) or re.search(word, folded)
        for word in map(re.escape, fold(query).split())
    )
    return [(unfolded(match.start()), unfolded(match.end())) for match in matches if match]


def _excerpt(text: str, word: str) -> str:
    at = min(spans(text, word), default=(0, 0))[0]
    start = max(0, at - _BEFORE)
    if start and (space := _SPACE.search(text, start - 1, at)):
        start = space.end()
    return ("…" if start else "") + " ".join(text[start : start + _AROUND].split())
