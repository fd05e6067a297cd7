"""The rule for whether a message is about any passage, and for which are the best.

A passage's share is how much of the message's keywords it has, with rare ones weighing more. A
keyword that no passage has weighs most, so a new subject leaves every share small.
"""

import heapq
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

_SHARE_OF_TWO = 1 / 5
_SHARE_OF_ONE = 1 / 3
_FROM_NEIGHBOURS = 0.5
"""What a keyword counts if only the passage before or after has it."""
_PRIOR = 20
"""Passages that are imagined to lack every keyword, so that rarity means something among a few."""
_RARE = 3
_PLENTY = 2000
_MOST_SCORED = 200

Having = Mapping[str, set[int]]
"""For each keyword, the numbers of the passages that have it. Neighbours' numbers differ by one."""


@dataclass(frozen=True)
class Query:
    keywords: tuple[str, ...]
    identifiers: frozenset[str] = frozenset()
    asks: bool = False
    """Whether it is a question, or asks to be told something."""
    personal: bool = False
    """Whether it speaks of the user's own things, or of what was said."""
    borrowed: frozenset[str] = frozenset()
    """The keywords that a follow-up has from the turn before."""
    stems: frozenset[str] = frozenset()
    """The keywords that stand for every word that begins so. The index stems English itself."""
    names: frozenset[str] = frozenset()
    """The keywords that are written as names are."""


def is_rare(rows: set[int], total: int) -> bool:
    return 0 < len(rows) <= max(_RARE, total // 100)


def score_passages(query: Query, having: Having, total: int, *, chosen: bool) -> dict[int, float]:
    """Nothing if the query is about none. `chosen` passages are from files that the user named."""
    weights = {word: math.log((total + _PRIOR) / (len(rows) + 1)) for word, rows in having.items()}
    borrowed = sum(weights[word] for word in query.borrowed)
    own = sum(weight for word, weight in weights.items() if word not in query.borrowed)
    if 0 < own < borrowed:  # Else the old subject would drown what is now being asked.
        weights |= {word: weights[word] * own / borrowed for word in query.borrowed}
    whole = sum(weights.values())

    def share(words: Iterable[str]) -> float:
        return sum(weights[word] for word in words) / whole

    groups = _by_keywords(having)
    has_rare_name = any(is_rare(having.get(name, set()), total) for name in query.names)
    if not (has_rare_name or any(_is_about(query, w, share(w), chosen) for w in groups)):
        return {}
    scores: dict[int, float] = {}
    for words in sorted(groups, key=share, reverse=True):
        lacking = [word for word in having if word not in words]
        for row in heapq.nlargest(_MOST_SCORED - len(scores), groups[words]):
            near = (word for word in lacking if not having[word].isdisjoint((row - 1, row + 1)))
            scores[row] = share(words) + _FROM_NEIGHBOURS * share(near)
    return scores


def _is_about(query: Query, matched: tuple[str, ...], share: float, chosen: bool) -> bool:
    """One shared word is usually chance, so it takes two, or a reason to trust the one."""
    if all(word.isdigit() and len(word) < 3 for word in matched):
        return False
    if query.identifiers.intersection(matched):
        return True
    if len(matched) > 1:
        return share >= _SHARE_OF_TWO
    is_wanted = chosen or (query.asks and (query.personal or len(query.keywords) == 1))
    return is_wanted and share >= _SHARE_OF_ONE


def _by_keywords(having: Having) -> dict[tuple[str, ...], set[int]]:
    """Passages by the keywords that they have. Once rare ones find plenty, others find no more."""
    groups: dict[tuple[str, ...], set[int]] = {}
    found: set[int] = set()
    for word in sorted(having, key=lambda word: len(having[word])):
        for words, rows in list(groups.items()):
            if both := rows & having[word]:
                groups[(*words, word)] = both
                rows -= both
        if len(found) < _PLENTY:
            groups[(word,)] = having[word] - found
            found |= having[word]
    return {words: rows for words, rows in groups.items() if rows}
