"""The default thread count against the best fixed one

Each reply is written for ten seconds, in a small window so that all are equally deep. Busy loops
take half of the cores, from the start or from the third second.
"""

import asyncio
import subprocess
import sys
from pathlib import Path

from benchmarks.cache import ENDLESS, worker
from benchmarks.report import ratios, row, spread
from chatui.hardware.cpus import usable_cores
from tests.support.chats import loaded_chat

SECONDS = 10
BUSY_FROM = {"a quiet machine": None, "beside busy processes": 0, "which start in mid-reply": 3}


async def rate(model: Path, busy_from: int | None, **flags: int) -> float:
    loop, busy = asyncio.get_running_loop(), []

    def start_busy() -> None:
        command = [sys.executable, "-c", "while True: pass"]
        busy.extend(subprocess.Popen(command) for _ in range(max(1, usable_cores() // 2)))

    with worker(model, 256, cache_disk=0, **flags) as backend:
        chat = loaded_chat(backend, model, ENDLESS)
        await chat.model.load()
        if busy_from is not None:
            loop.call_later(busy_from, start_busy)
        loop.call_later(SECONDS + 0.5, chat.stop_reply)
        try:
            return (await chat.send("Count.")).provenance.usage.tokens_per_second
        finally:
            for process in busy:
                process.kill()
                process.wait()


def run(model: Path, rounds: int) -> None:
    cores = usable_cores()
    counts = sorted({cores, cores - 1, cores // 2, 1} - {0})
    for name, busy_from in BUSY_FROM.items():
        fixed, default = {count: [] for count in counts}, []
        for _ in range(rounds):
            for count, rates in fixed.items():
                rates.append(asyncio.run(rate(model, busy_from, threads=count)))
            default.append(asyncio.run(rate(model, busy_from)))
        best = max(fixed.values(), key=sum)
        row(name, f"{spread(default)} tok/s", f"{spread(ratios(default, best), 2)} of the best")
        for count, rates in fixed.items():
            row(f"  -t {count}", f"{spread(rates)} tok/s")
