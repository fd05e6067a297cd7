"""Positions in a list of tokens."""

from collections.abc import Sequence
from typing import NamedTuple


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
