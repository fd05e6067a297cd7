"""A 10,000-message conversation against a 20-message one, and search over 100,000 messages

The app runs headless at 120×40 with a scripted backend, so only the interface and the store are
timed. Messages have 10 to 150 words, drawn with Zipf's law from 30,000.
"""

import asyncio
import itertools
import random
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from benchmarks.report import ratios, row, spread
from chatui.conversation.database.search import SearchHit
from chatui.conversation.store import ConversationStore
from chatui.protocol.dialogue import Window
from chatui.tui.commands.layout import open_hit
from tests.support.conversations import stored
from tests.support.driver import Driver, running
from tests.support.scripted import Scripted

_CHANCE = random.Random(0)
_WORDS = [
    "".join(_CHANCE.choices("etaoinshrdlucmfwypvbg", k=min(10, 2 + rank.bit_length() // 2)))
    for rank in range(30_000)
]
_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def _texts(count: int) -> list[str]:
    lengths = (_CHANCE.randint(10, 150) for _ in range(count))
    return [" ".join(_CHANCE.choices(_WORDS, cum_weights=_WEIGHTS, k=k)) for k in lengths]


async def _cpu_ms(user: Driver, step: Callable[[], object], times: int = 1) -> float:
    """For one step and the frame that it causes."""
    began = time.process_time()
    for _ in range(times):
        step()
        await user.pilot.pause(0.07)
    return (time.process_time() - began) * 1000 / times


async def _measure(conversation: str) -> dict[str, float]:
    backend = Scripted()
    async with running(backend, size=(120, 40)) as user:
        await user.pilot.pause(0.5)
        hit = SearchHit(conversation, "")
        results = {"open": await _cpu_ms(user, lambda: open_hit(user.main.ui, hit, ""))}
        await user.pilot.pause(0.5)
        results["scroll"] = await _cpu_ms(user, lambda: user.pane.transcript.move(-3), 20)
        await user.enter("Go on")
        results["stream"] = await _cpu_ms(user, lambda: backend.put("some more **words** "), 30)
        backend.end()
        await user.until(lambda: not user.pane.chat.busy)
        for _ in range(2):
            user.pane.chat.conversation.retract()
    return results


def run(_model: Path, rounds: int) -> None:
    store, ending, ids = ConversationStore.on_disk(), _texts(20), []
    for texts in (ending, _texts(9980) + ending):
        conversation = stored(*texts, store=store)
        conversation.move_window(Window(1024, conversation.messages[-10].id))
        conversation.save()
        ids.append(conversation.id)
    for _ in range(180):
        stored(*_texts(500), store=store)

    times = defaultdict(list)
    for _, (size, conversation) in itertools.product(range(rounds), enumerate(ids)):
        for name, value in asyncio.run(_measure(conversation)).items():
            times[name, size].append(value)
    row("ms of CPU", "20 messages", "10,000 messages", "ratio")
    for name in ("open", "scroll", "stream"):
        short, long = times[name, 0], times[name, 1]
        row(name, spread(short), spread(long), spread(ratios(long, short), 2))

    keystrokes = []
    for rank in (0, 3, 30, 300, 3000, 29_000):
        query = f"{_WORDS[rank]} {_WORDS[rank + 1]}"
        for end in range(1, len(query) + 1):
            began = time.perf_counter()
            store.search(query[:end], 40)
            keystrokes.append((time.perf_counter() - began) * 1000)
    row("search, for each key typed", f"{spread(keystrokes)} ms")
