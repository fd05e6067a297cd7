"""Finds a module's alpha in PEFT's alpha_pattern, whose keys are a stranger's expressions."""

import re
import time

import regex

from chatui.library.convert.lora import BadConfig, is_positive

SECONDS = 10.0
_LONGEST = 2_000
_MOST_UNROLLED = 1_000
_SMALL_COUNT = re.compile(r"\{\d?(,\d?)?\}")
_TOO_COMPLEX = "alpha_pattern is too complex to match"


class AlphaPattern:
    """All its compiling and matching shares one time limit."""

    def __init__(self, alphas: object, default: float) -> None:
        if not isinstance(alphas, dict) or not all(map(is_positive, alphas.values())):
            raise BadConfig("alpha_pattern must give each pattern a positive number")
        self._default = default
        self._deadline = time.monotonic() + SECONDS
        self._alphas: list[tuple[regex.Pattern[str], float]] = []
        for key, alpha in alphas.items():
            self._seconds_left()
            self._alphas.append((_compile(key), alpha))

    def alpha(self, name: str) -> float:
        """That of the first pattern to match the name's last parts."""
        try:
            for pattern, alpha in self._alphas:
                if pattern.match(name, timeout=self._seconds_left()):
                    return alpha
        except (TimeoutError, MemoryError):
            raise BadConfig(_TOO_COMPLEX) from None
        return self._default

    def _seconds_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise BadConfig(_TOO_COMPLEX)
        return left


def _compile(key: str) -> regex.Pattern[str]:
    # Compiling has no time limit, and it unrolls repeats, which multiply when they are nested.
    if len(key) > _LONGEST or "{" in _SMALL_COUNT.sub("", key):
        raise BadConfig(_TOO_COMPLEX)
    if 2 ** key.count("+") * 10 ** key.count("{") > _MOST_UNROLLED:
        raise BadConfig(_TOO_COMPLEX)
    expression = rf"(?:.*\.)?(?:{key})$"
    try:
        re.compile(expression)  # PEFT uses re, so it can't have used what only regex accepts.
        return regex.compile(expression, cache_pattern=False)
    except (re.error, regex.error, RecursionError):
        raise BadConfig(f"alpha_pattern's {key} is not a regular expression") from None
