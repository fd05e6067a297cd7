"""Finds which cells to take out of a cache, so that it follows a move of the window."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from chatui.engine.tokens import Span, common_prefix

_NO_COINCIDENCE = 4
"""A shorter run of tokens may be anywhere, and going there could pass what is needed next."""
_LONGEST_WORD = 4


@dataclass(frozen=True)
class Shift:
    """The window moved: the prompt is `before` without the ascending spans in `removals`.

    Where two parts are newly joined, a cell of the old text may stand in for the line break, and a
    word may keep the cells that it had with a space before it.
    """

    before: Sequence[int]
    removals: tuple[Span, ...]


def find_shift(
    before: Sequence[int], after: Sequence[int], stretches: Sequence[int] = ()
) -> Shift | None:
    """What to take out of `before`, so that it starts as `after` does for as long as possible.

    `stretches` has the line breaks at which `after` may go on from another place, and last where
    its unbroken rest begins. The first token always stays: attention leans on it, and a cache
    without it writes nonsense.
    """
    kept: list[Span] = []
    at = done = 0
    for end in (each for each in stretches if each < len(after)):
        spans = _cells_for(after[done:end], before, at) if end > done else []
        kept += spans
        at = spans[-1].end if spans else at
        done += sum(span.end - span.start for span in spans)
        if done < end:
            break
    else:
        shared = common_prefix(before[at:], after[done:])
        place, length = _longest_run(before, at + shared, after[done + shared :])
        kept += [Span(at, at + shared), Span(place, place + length)]
        done += shared + length
    kept = [span for span in kept if span.end > span.start]
    removals = tuple(Span(a.end, b.start) for a, b in pairwise(kept) if a.end < b.start)
    if not removals or kept[0].start > 0:
        return None
    return Shift([*before[: kept[-1].end], *after[done:]], removals)


def _cells_for(line: Sequence[int], before: Sequence[int], start: int) -> list[Span]:
    """The first from `start` on that spell it, or as much of it as they do."""
    if start and (spans := _whole_line(line, before, start)):
        return spans
    # A template without line breaks has several parts in a line.
    length = common_prefix(before[start : start + len(line)], line)
    if start and not length and min([line[0], *before[start : start + 1]]) >= 0:
        length = min(1, len(before) - start)
    spans = [Span(start, start + length)]
    while line := line[length:]:
        place, length = _longest_run(before, spans[-1].end, line)
        if length < min(_NO_COINCIDENCE, len(line)):
            break
        spans.append(Span(place, place + length))
    return spans


def _whole_line(line: Sequence[int], before: Sequence[int], start: int) -> list[Span]:
    for first_word in range(min(_LONGEST_WORD + 1, max(1, len(line) - _NO_COINCIDENCE))):
        rest = line[1 + first_word :]
        place, length = _longest_run(before, start + 1 + first_word, rest)
        words = place - first_word
        if length < len(rest) or place + length > len(before):
            continue
        gap = range(words - 1, start - 1, -1)
        joint = next((at for at in gap if before[at] == line[0]), words - 1)
        if min(before[joint], *before[words:place], *line[: 1 + first_word]) >= 0:  # No picture's.
            return [Span(joint, joint + 1), Span(words, place + length)]
    return []


def _longest_run(tokens: Sequence[int], start: int, wanted: Sequence[int]) -> tuple[int, int]:
    """The first place from `start` on that has the most of how `wanted` begins, and how much."""
    best_place, best = start, 0
    place = start
    with suppress(ValueError):
        while best < min(len(wanted), len(tokens) - place):
            place = tokens.index(wanted[0], place)
            if tokens[place : place + best + 1] == wanted[: best + 1]:
                best_place = place
                best = common_prefix(tokens[place : place + len(wanted)], wanted)
            place += 1
    return best_place, best
