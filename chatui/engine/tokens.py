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
