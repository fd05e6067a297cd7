"""A reader for each format of document. They run in the process that `extract` starts."""

from collections import Counter

import msgspec

from chatui.errors import UsageError
from chatui.phrases import plural


class Extracted(msgspec.Struct):
    text: str = ""
    left_out: list[str] = []
    """What a person would find in the file and the text doesn't have, such as "2 pictures"."""
    scans: dict[int, bytes] = {}
    """Pictures of the pages that have no text, by their numbers."""
    refusal: str = ""


class Unreadable(UsageError):
    """Its cause goes on from the file's name, as "is encrypted" does."""


def encrypted() -> Unreadable:
    return Unreadable("is encrypted. Save a copy of it without a password")


def counted(things: Counter[str]) -> list[str]:
    return [plural(count, noun) for noun, count in things.items() if count]


def page_range(pages: str, count: int) -> range:
    """The numbers that `3-5`, `3-` or `3` stands for, or all of them."""
    first, dash, last = pages.partition("-")
    start = int(first or 1)
    end = int(last or (first if first and not dash else count))
    if not 1 <= start <= min(end, count):
        raise Unreadable(f"has no page {pages or 1}: its last is {count:,}")
    return range(start, min(end, count) + 1)
