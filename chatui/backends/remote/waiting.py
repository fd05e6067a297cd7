"""Waits for a server that is busy or silent, and says so."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

from chatui.backends.remote.failures import Busy
from chatui.errors import EngineUnavailable

T = TypeVar("T")
Tell = Callable[[str], None]
"""Takes what the user should know, or an empty string once that has passed."""

RETRY_S = 60.0
FIRST_PAUSE_S = 1.0
_LONGEST_PAUSE_S = 8.0
SILENCE_S = 20.0


async def retrying(attempt: Callable[[], Awaitable[T]], place: str, tell: Tell) -> T:
    left = RETRY_S
    pause = FIRST_PAUSE_S
    while True:
        try:
            return await attempt()
        except Busy as busy:
            if (wait := max(pause, _seconds(busy.retry_after))) > left:
                hint = f"It asks for a wait of {wait:,.0f} s." if wait > RETRY_S else busy.hint
                raise type(busy.failure)(busy.cause, hint) from None
            tell(
                f"{place} is busy (HTTP {busy.status}). "
                f"Trying again in {math.ceil(wait)} s, and for up to {math.ceil(left)} s."
            )
        try:
            await asyncio.sleep(wait)
        finally:
            tell("")
        left = left - wait
        pause = min(2 * pause, _LONGEST_PAUSE_S)


def _seconds(retry_after: str) -> float:
    """The header has a number of seconds, or a date."""
    with suppress(ValueError, OverflowError):
        if retry_after.replace(".", "", 1).isdigit():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0.0


@asynccontextmanager
async def minding_silence(limit: int, place: str, tell: Tell) -> AsyncIterator[Callable[[], None]]:
    """Gives a function to call whenever the server is heard from. A `limit` of 0 is none."""
    loop = asyncio.get_running_loop()
    told = False

    def remark() -> None:
        nonlocal told
        told = True
        end = f"after {limit} s" if limit else "only if you stop it, or set server_timeout"
        tell(f"{place} has sent nothing for {SILENCE_S:.0f} s. The wait ends {end}.")

    timer = loop.call_later(SILENCE_S, remark)

    def heard() -> None:
        nonlocal told, timer
        if told:
            tell("")
        timer.cancel()
        told = False
        timer = loop.call_later(SILENCE_S, remark)
        deadline.reschedule(loop.time() + limit if limit else None)

    try:
        async with asyncio.timeout(limit or None) as deadline:
            yield heard
    except TimeoutError:
        hint = "server_timeout sets that limit."
        raise EngineUnavailable(f"{place} sent nothing for {limit} s.", hint) from None
    finally:
        timer.cancel()
