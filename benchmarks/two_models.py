"""Two models writing at once, against one after the other

The model and a copy of it each write 300 tokens, in workers of their own.
"""

import asyncio
import os
import shutil
import time
from pathlib import Path

from benchmarks.cache import ENDLESS, worker
from benchmarks.report import ratios, row, spread
from tests.support.chats import loaded_chat


async def measure(model: Path, rounds: int) -> None:
    copy, apart, together = Path(shutil.copy(model, os.environ["CHATUI_HOME"])), [], []
    with worker(model, 1024, cache_disk=0) as one, worker(copy, 1024, cache_disk=0) as other:
        flags = ENDLESS | {"max_tokens": 300}
        chats = [loaded_chat(one, model, flags), loaded_chat(other, copy, flags)]
        for chat in chats:
            await chat.send("Tell a story.")
        for _ in range(rounds):
            began = time.perf_counter()
            for chat in chats:
                await chat.regenerate()
            apart.append((middle := time.perf_counter()) - began)
            await asyncio.gather(*(chat.regenerate() for chat in chats))
            together.append(time.perf_counter() - middle)
    row("one after the other", f"{spread(apart)} s")
    row("at once", f"{spread(together)} s", f"{spread(ratios(together, apart), 2)} ×")


def run(model: Path, rounds: int) -> None:
    asyncio.run(measure(model, rounds))
