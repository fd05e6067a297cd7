"""Common words and stems in languages other than English."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import snowballstemmer
import stop_words

from chatui.conversation.database.search import fold

# Where a message could be in several, the earlier is taken.
_LANGUAGES = (
    "spanish", "french", "german", "portuguese", "russian", "italian", "dutch", "polish", "turkish",
    "ukrainian", "indonesian", "arabic", "hindi", "persian", "swedish", "danish", "norwegian",
    "finnish", "czech", "romanian", "hungarian", "greek", "catalan",
)  # fmt: skip
_SHORTEST_STEM = 3


@cache
def common_words(language: str) -> frozenset[str]:
    return frozenset(map(fold, stop_words.get_stop_words(language)))


def language_of(words: Sequence[str], english: frozenset[str]) -> str | None:
    """The one whose common words it has most of, if that is more than of the `english` ones."""
    in_english = sum(word in english for word in words)
    if 2 * in_english > len(words):
        return None
    counts = Counter({each: sum(w in common_words(each) for w in words) for each in _LANGUAGES})
    ((language, count),) = counts.most_common(1)
    return language if count > in_english else None


def stem(word: str, language: str) -> str:
    """What the word's other forms begin with too, without case and accents."""
    stemmed = snowballstemmer.stemmer(language).stemWord(word.lower())
    beginning = fold(stemmed)
    while not fold(word).startswith(beginning):
        beginning = beginning[:-1]
    return beginning if len(beginning) >= _SHORTEST_STEM else ""
