"""Chooses among the passages that were found, within a budget of tokens."""

import math
from collections.abc import Awaitable, Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from chatui.conversation.database.search import fold
from chatui.conversation.parts import AFTER_PASSAGES, Recalled, render_passages
from chatui.recall.index import PassageHit
from chatui.recall.passages import split

CountTokens = Callable[[Sequence[str]], Awaitable[Sequence[int]]]

_OF_THE_BEST = 0.3
"""A passage with less than this part of the best one's score would mostly distract."""
_NEARLY_THE_BEST = 0.8
_SMALLEST = 64  # In bytes.


class Haste(NamedTuple):
    """For a message whose passages are read while it is typed."""

    read: Sequence[Recalled] = ()
    """Those that the cache has, in their order. They stay, since dropping one costs time too."""
    tokens: float = math.inf
    """How many more there is time to read. One of the best passages is added in any case."""
    drops_stale: bool = False


def as_in_prompt(passages: Sequence[Recalled]) -> str:
    return f"{render_passages(passages)}\n\n" if passages else ""


async def select(
    found: Sequence[Sequence[PassageHit]],
    budget: int,
    count: CountTokens,
    *,
    in_window: Callable[[Recalled], bool],
    keywords: Sequence[str],
    haste: Haste,
) -> list[Recalled]:
    """The best of several indexes' hits, each index's in its own order.

    One that is `in_window` isn't added, but takes its share of the budget: a worse passage is no
    substitute for it.
    """
    ranked = sorted(
        ((hit, number) for number, hits in enumerate(found) for hit in hits),
        key=lambda each: -each[0].score,
    )
    places: dict[Recalled, tuple[int, int]] = {}
    best = []
    for hit, number in ranked:
        is_new = all(hit.part.text != other.text for other in places)
        if is_new and hit.score >= _OF_THE_BEST * ranked[0][0].score:
            places[hit.part] = (number, hit.order)
            if hit.score >= _NEARLY_THE_BEST * ranked[0][0].score:
                best.append(hit.part)
    if not places:
        return []
    texts = [text for part in places for text in (f"{part.as_prose}\n", part.heading)]
    wrapper, *costs = await count([f"\n{AFTER_PASSAGES}\n\n", *texts])
    chosen = list[Recalled]()
    left = budget - wrapper
    for part, text, label in zip(places, costs[::2], costs[1::2], strict=True):
        has_label = any(part.source == other.source for other in chosen)
        cost = text if has_label else text + label
        if cost <= left:
            chosen.append(part)
            left -= cost
        elif not (chosen or in_window(part)):
            shorter = await _shrunk(part, budget, count, keywords)
            if not any(map(in_window, shorter)):
                return shorter
    chosen = [part for part in chosen if not in_window(part)]
    if not chosen:
        return []

    read = list(takewhile(chosen.__contains__, haste.read) if haste.drops_stale else haste.read)
    cost_of = dict(zip(places, costs[::2], strict=True))
    time_left = haste.tokens
    new = []
    for part in (part for part in chosen if part not in read):
        is_needed = part is chosen[0] and set(best).isdisjoint(read)
        if is_needed or cost_of[part] <= time_left:
            new.append(part)
            time_left -= cost_of[part]
    while passages := [*read, *sorted(new, key=places.__getitem__)]:
        if (await count([as_in_prompt(passages)]))[0] <= budget:  # Joined, they may have more.
            break
        if stale := [part for part in read if part not in chosen]:
            read.remove(stale[-1])
        else:
            (new or read).pop()
    return passages


async def _shrunk(
    part: Recalled, budget: int, count: CountTokens, keywords: Sequence[str]
) -> list[Recalled]:
    """The piece of it that has the most keywords."""
    size = len(part.text.encode())
    while (size := size * 3 // 4) >= _SMALLEST:
        best = max(split(part.text, size), key=lambda t: sum(word in fold(t) for word in keywords))
        shorter = [replace(part, text=best.strip())]
        if (await count([as_in_prompt(shorter)]))[0] <= budget:
            return shorter
    return []
