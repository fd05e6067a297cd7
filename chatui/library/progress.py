"""How slow work on files reports its progress."""

from collections.abc import Callable

Report = Callable[[str, int, int], None]
"""Takes what is being done, the bytes done and the bytes in all. It may raise to stop the work."""


def unreported(_task: str, _done: int, _total: int) -> None:
    pass
