"""Lets the scripts that share a saved conversation take their turns one after another."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from chatui.conversation.conversation import Conversation
from chatui.conversation.database.connection import StoreError
from chatui.errors import CancelledBeforeStart
from chatui.files import folders
from chatui.files.fingerprints import digest

_LOOK_EVERY_S = 0.02
_LOOKS_BEFORE_TELLING = 100


@asynccontextmanager
async def locked(
    conversation: Conversation,
    tell: Callable[[str], None],
    is_cancelled: Callable[[], bool],
    *,
    interactive: bool,
) -> AsyncIterator[None]:
    """On entry the conversation has the turns of all who came before.

    The lock goes by name, since processes that each start a conversation give it different ids.
    A user's chat waits for nobody, and catches up with the store while it is idle.
    """
    if interactive or not conversation.is_persistent or conversation.comparison_entry():
        yield
        return
    from filelock import FileLock, Timeout

    lock = FileLock(folders.data() / "locks" / digest(conversation.name), thread_local=False)
    for looks in itertools.count():
        try:
            lock.acquire(blocking=False)
            break
        except Timeout:
            if is_cancelled():
                raise CancelledBeforeStart from None
            if looks == _LOOKS_BEFORE_TELLING:
                tell(f'Waiting for another reply in "{conversation.name}" to end.')
            await asyncio.sleep(_LOOK_EVERY_S)
        except OSError:  # Then the store can't be written either, which saving reports.
            break
    try:
        with suppress(StoreError):
            conversation.reload()
        yield
    finally:
        lock.release()
