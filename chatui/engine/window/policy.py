"""How much has to leave a full context window."""

from bisect import bisect_left
from collections.abc import Callable


def reply_reserve(size: int) -> int:
    """The least space that a prompt must leave. A longer reply moves the window as it goes."""
    return max(8, min(size // 16, 128))


def exchanges_to_drop(size: int, droppable: int, length_without: Callable[[int], int]) -> int:
    """How many of the oldest exchanges leave, given the window's length without that many.

    A quarter of the window is freed at a time, so that the next turns only append. The latest
    exchange, which the next message is most likely about, stays if it can.
    """

    def fewest_for(limit: int) -> int:
        return bisect_left(range(droppable), True, key=lambda n: length_without(n) <= limit)

    count = fewest_for(size - size // 4)
    if count == droppable > 0 and length_without(count - 1) <= size - reply_reserve(size):
        return count - 1
    return count


def reply_tokens_to_drop(size: int, held: int) -> int:
    """How many of its `held` tokens a reply gives up once nothing older is left to drop."""
    return max(1, min(size // 4, held // 2))
