"""Positions in a list of tokens."""

from collections.abc import Sequence
from typing import NamedTuple

_ID_BITS = 30


class Span(NamedTuple):
    start: int
    end: int


def common_prefix(a: Sequence[object], b: Sequence[object]) -> int:
    for index, (left, right) in enumerate(zip(a, b, strict=False)):
        if left != right:
            return index
    return min(len(a), len(b))


def whole_tiles(tokens: Sequence[int], length: int) -> int:
    """The length, or less if it would end inside a tile: a run of one negative id."""
    while 0 < length < len(tokens) and tokens[length - 1] == tokens[length] < 0:
        length -= 1
    return length


def last_occurrence(tokens: Sequence[int], wanted: Sequence[int]) -> int | None:
    """Where it starts."""
    for start in range(len(tokens) - len(wanted), -1, -1) if wanted else ():
        if tokens[start] == wanted[0] and list(tokens[start : start + len(wanted)]) == list(wanted):
            return start
    return None


def marked(token: int, mark: int) -> int:
    """An id that no token has. A tile's stays as it is."""
    return token | (mark | 1) << _ID_BITS if token >= 0 else token


def unmarked(token: int) -> int:
    return token % 2**_ID_BITS if token >= 0 else token
