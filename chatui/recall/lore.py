"""Finds the entries of a character's lore whose keywords have just been said."""

import re
from collections.abc import Sequence

from chatui.conversation.database.search import fold
from chatui.conversation.parts import Recalled
from chatui.library.characters import Character, LoreEntry


def lore_for(character: Character, message: str, last_reply: str) -> list[Recalled]:
    """Those that the message brings up come first."""
    entries = [
        *_brought_up(character.lore, message),
        *_brought_up(character.lore, f"{last_reply}\n{message}"),
    ]
    return [Recalled(f"{character.name}'s lore", entry.text) for entry in dict.fromkeys(entries)]


def _brought_up(lore: Sequence[LoreEntry], text: str) -> list[LoreEntry]:
    folded = fold(text)

    def is_said(keys: Sequence[str], entry: LoreEntry) -> bool:
        if entry.case_sensitive:
            return any(_has_word(text, key) for key in keys)
        return any(_has_word(folded, fold(key)) for key in keys)

    return [
        entry
        for entry in lore
        if is_said(entry.keys, entry)
        and (not entry.secondary_keys or is_said(entry.secondary_keys, entry))
    ]


def _has_word(text: str, key: str) -> bool:
    """Or its plural. Only Latin letters continue a word, since other scripts may have no spaces."""
    if not key or key not in text:
        return False
    if not key.isascii():
        return True
    return bool(re.search(rf"(?<![A-Za-z0-9]){re.escape(key)}(e?s)?(?![A-Za-z0-9])", text))
