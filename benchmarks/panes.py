"""Four panes against one, and the idle app

The TUI runs in tmux at 200×60. Each pane writes a reply of its own, and the time runs from the last
Enter to the end of the last reply, reading included.
"""

import time
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.decode import ENDLESS, TOKENS
from benchmarks.report import ratios, row, spread
from chatui.chat.archive import Archive
from chatui.chat.layout import Layout
from tests.support.program import wait_until
from tests.support.terminal import terminal

IDLE_S = 10


def _usages(archive: Archive) -> list[int]:
    replies = (archive.open(summary.id).path[-1] for summary in archive.summaries())
    return [r.provenance.usage.completion_tokens for r in replies if r.provenance]


def measure(model: Path, panes: int) -> tuple[float, float]:
    """Tokens a second in all, and then both processes' share of a core while nothing happens."""
    with closing(Archive.on_disk()) as archive:
        with terminal("run", model, *ENDLESS, size=(200, 60)) as user:
            user.sees("CPU")
            for pane in range(panes):
                user.press(*["C-\\"] * (pane > 0), f"Tell story number {pane}.")
            user.sees(f"number {panes - 1}.")
            time.sleep(1.5)
            began = time.perf_counter()
            user.press("Enter", *["F9", "Enter"] * (panes - 1))
            time.sleep(2)
            wait_until(lambda: _usages(archive) == [TOKENS] * panes)
            rate = TOKENS * panes / (time.perf_counter() - began)

            time.sleep(2)
            family = psutil.Process(int(user.tmux("display", "-p", "#{pane_pid}"))).children(True)
            for process in family:
                process.cpu_percent()
            time.sleep(IDLE_S)
            idle = sum(process.cpu_percent() for process in family)
            user.press("C-q")
            user.sees("exit 0")
        for summary in archive.summaries():
            archive.delete(archive.open(summary.id))
        archive.layout = Layout()
    return rate, idle


def run(model: Path, rounds: int) -> None:
    one, four = zip(*((measure(model, 1), measure(model, 4)) for _ in range(rounds)), strict=True)
    rates = [[rate for rate, _ in results] for results in (one, four)]
    row("one pane", f"{spread(rates[0])} tok/s")
    row("four panes", f"{spread(rates[1])} tok/s", f"{spread(ratios(rates[1], rates[0]), 2)} ×")
    row("idle, with four panes", f"{spread([idle for _, idle in four], 2)} % of a core")
