"""Importing a made-up ChatGPT export of 10,000 conversations and 1 GB, and one a tenth its size

A chat saves a message ten times a second meanwhile. Words are drawn from 50,000 by Zipf's law.
"""

import json
import os
import random
import string
import subprocess
import time
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from statistics import median

import psutil

from benchmarks.report import row
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from tests.support.exports import BEGAN, chatgpt
from tests.support.program import CHATUI


def _write(path: Path, count: int, words: list[str]) -> None:
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    text = " ".join(random.choices(words, cum_weights=weights, k=3_000_000))
    with path.open("w") as file:
        for number in range(count):
            starts = (random.randrange(len(text) - 5000) for _ in range(40))
            said = [text[at : at + (300, 4250)[n % 2]] for n, at in enumerate(starts)]
            export = chatgpt(str(number), *said, title=said[0][:30], began=BEGAN + number * 5000)
            file.write(("," if number else "[") + json.dumps(export))
        file.write("]")


def _ms(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def _measure(folder: Path, count: int, words: list[str]) -> float:
    os.environ["CHATUI_HOME"] = str(folder / str(count))
    _write(path := folder / f"{count}.json", count, words)
    store = ConversationStore.on_disk()
    store.make_interactive()
    chat, began, peak, late = store.new(), time.perf_counter(), 0, 0
    with psutil.Popen([CHATUI, "import", path], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            chat.append(Message(role="user", parts=from_text("Meanwhile")))
            chat.save(durable=False)
            late += chat.unwritten
            time.sleep(0.1)
    seconds = time.perf_counter() - began
    chat.save()
    kept = len(store.open(chat.id).messages)
    row(
        f"{count:,} conversations, {path.stat().st_size / 1e6:,.0f} MB",
        f"{seconds:.1f} s, {peak / 1e6:.0f} MB at most",
        f"the chat kept {kept:,} of {len(chat.messages):,}; {late} saves were retried",
    )
    typed = [
        word[:end] for word in (*words[:5], *words[500:505]) for end in range(1, len(word) + 1)
    ]
    times = [_ms(lambda text=text: store.search(text, 40)) for text in typed]
    listing = median(_ms(lambda: store.listings(100, archived=False)) for _ in range(9))
    row(
        "",
        f"the list {listing:.1f} ms",
        f"a key in search {median(times):.1f} ms, at most {max(times):.0f}",
    )
    return seconds


def run(model: Path, rounds: int) -> None:
    random.seed(1)
    letters = string.ascii_lowercase
    words = ["".join(random.choices(letters, k=random.randint(3, 8))) for _ in range(50_000)]
    folder = Path(os.environ["CHATUI_HOME"])
    small, large = (_measure(folder, count, words) for count in (1000, 10_000))
    row("ten times the size", f"{large / small:.1f} × the time")
