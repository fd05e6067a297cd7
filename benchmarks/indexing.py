"""Finding passages among 100,000 messages and 10,000 files, against decoding five tokens

The text is LoCoMo's sentences in a random order, so each of a question's words is in many passages,
which is the slow case. Finding is all that a message waits for: the fit, the search and the counts.
"""

import asyncio
import json
import random
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import median, quantiles

from benchmarks.decode import ENDLESS
from benchmarks.report import row
from chatui.backends.local.backend import LocalBackend
from chatui.chat.chat import Chat
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.files import folders
from tests.support.chats import chat_on
from tests.support.conversations import stored
from tests.support.program import chatui_json
from tests.support.shared import shared

_INDEX = """
import re, sys, time
from chatui.recall.knowledge import folder_at
peak = lambda: int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
before, began = peak(), time.perf_counter()
folder_at(sys.argv[1], on_disk=True).update()
print(time.perf_counter() - began, before, peak())
"""


def _folder(count: int, sentences: list[str]) -> Path:
    root, size = folders.data() / f"notes-{count}", 0
    for number in range(count):
        (path := root / str(number // 100) / f"{number}.md").parent.mkdir(
            parents=True, exist_ok=True
        )
        size += path.write_text("\n\n".join(random.choices(sentences, k=30)))
    output = subprocess.check_output([sys.executable, "-c", _INDEX, root])
    seconds, before, peak = map(float, output.split())
    rate = f"{count / seconds:,.0f} files a second, {size / seconds / 1e6:.1f} MB/s"
    row(f"indexing {count:,} files", rate, f"peak {peak:.0f} MiB, from {before:.0f}")
    return root


async def _find(label: str, chat: Chat, questions: list[str], model: Path) -> None:
    times = []
    for question in questions:
        began = time.perf_counter()
        await chat.planner.plan_prompt(Message(role="user", parts=from_text(question)), recall=True)
        times.append((time.perf_counter() - began) * 1000)
    first, usual, slow = times[0], median(times[1:]), quantiles(times[1:], n=20)[-1]
    rate = chatui_json("ask", model, "Hi", *ENDLESS, "-n", "100", "--json")["tokens_per_second"]
    five = 5000 / rate
    row(
        label,
        f"{usual:.0f} ms, {usual / five:.2f} × five tokens",
        f"95th percentile {slow:.0f} ms, {slow / five:.2f} ×",
        f"the first {first:,.0f} ms",
    )


async def _measure(model: Path) -> None:
    data = json.loads(shared("recall/locomo-41.json").read_text())
    sentences = [message["content"] for message in data["messages"]]
    questions = [question["question"] for question in data["questions"]]
    random.seed(1)
    _folder(1000, sentences)
    root, store = _folder(10_000, sentences), ConversationStore.on_disk()
    long = stored(*random.choices(sentences, k=100_000), store=store).id
    with closing(LocalBackend()) as backend:
        chat = chat_on(backend, model, {"ctx_size": 2048, "recall": 512})
        await chat.model.load()
        await _find("100,000 messages", chat.sibling(store.open(long)), questions, model)
        await _find("the same, reopened", chat.sibling(store.open(long)), questions, model)
        chat.settings.shared.flags["knowledge"] = [str(root)]
        await _find("10,000 files", chat.sibling(store.new()), questions, model)


def run(model: Path, rounds: int) -> None:
    asyncio.run(_measure(model))
