"""The index of what has left a conversation's window, on the branch that is shown."""

import asyncio
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.files import index_folder
from chatui.recall.index import Index, IndexedSource, PassageHit
from chatui.recall.passages import of_exchange
from chatui.recall.relevance import Query

T = TypeVar("T")

_BATCH = 500
_THREAD = ThreadPoolExecutor(1)  # So that work which was given up on ends before the next begins.


class History:
    """Each exchange is a source, named by the number of messages up to its end.

    Between deletions a message's id stands for all before it. So if the last source is still on the
    branch, they all are, and nothing older has to be loaded.
    """

    def __init__(self, conversation: Conversation, *, on_disk: bool) -> None:
        self.conversation = conversation
        self._index = Index(index_folder.path_for(conversation.id) if on_disk else None)

    async def update(self, end: int, report: Callable[[int], None] = lambda _: None) -> None:
        """Have it hold the messages before `end`. `report` is told how many a long update has."""
        done = await self._trim(end)
        shown = self.conversation.messages
        for at in range(end - 1, done, -_BATCH):  # They load from the end, and keys go on working.
            shown[at : at + 1]
            await asyncio.sleep(0)
        messages = shown[done:end]
        batch = []
        first = 0
        for count, following in enumerate([*messages[1:], None][: len(messages)], 1):
            if following is None or following.role == "user":
                source = IndexedSource(done + count, self._version(messages[count - 1]))
                batch.append((source, of_exchange(messages[first:count])))
                first = count
            if batch and (following is None or len(batch) == _BATCH):
                await _in_thread(partial(self._index.update, batch))
                batch = []
                if following:
                    report(done + count)

    async def search(self, query: Query, end: int) -> list[PassageHit]:
        hits = await _in_thread(partial(self._index.search, query))
        # Another chatui may have the conversation open on another branch.
        last = await _in_thread(partial(self._index.sources, last=1))
        return hits if last and self._holds(last[0], end) else []

    async def _trim(self, end: int) -> int:
        """Returns how many messages it then has."""
        sources = await _in_thread(partial(self._index.sources, last=1))
        if sources and not self._holds(sources[-1], end):
            sources = await _in_thread(self._index.sources)
            step = 1  # From the end, since the messages load from there.
            while step < len(sources) and not self._holds(sources[-step], end):
                step *= 2
            low = max(0, len(sources) - step)
            kept = bisect_left(sources, True, low, key=lambda each: not self._holds(each, end))
            await _in_thread(partial(self._index.update, (), [s.name for s in sources[kept:]]))
            del sources[kept:]
        return int(sources[-1].name) if sources else 0

    def _holds(self, source: IndexedSource, end: int) -> bool:
        count = int(source.name)
        shown = self.conversation.messages
        return count <= min(end, len(shown)) and self._version(shown[count - 1]) == source.version

    def _version(self, last: Message) -> str:
        return f"{self.conversation.revision} {last.id}"


async def _in_thread(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREAD, work)
