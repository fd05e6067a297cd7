"""Four panes against one, and the idle app

The TUI runs in tmux at 200×60. Each pane writes a reply of its own, and the time runs from the
first Enter to the end of the last reply, reading included.
"""

import time
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.decode import ENDLESS
from benchmarks.report import ratios, row, spread
from chatui.conversation.layout import WorkspaceLayout
from chatui.conversation.store import ConversationStore
from tests.support.program import wait_until
from tests.support.terminal import terminal

IDLE_S = 10
LENGTHS = (128, 300)


def _usages(store: ConversationStore) -> list[int]:
    replies = (store.open(summary.id).messages[-1] for summary in store.listings())
    return [r.provenance.usage.completion_tokens for r in replies if r.provenance]


def measure(model: Path, panes: int, tokens: int, *, idle_s: float = 0) -> tuple[float, float]:
    """Tokens a second in all, and then both processes' share of a core while nothing happens."""
    with closing(ConversationStore.on_disk()) as store:
        with terminal("run", model, *ENDLESS, "-n", tokens, size=(200, 60)) as user:
            user.sees("CPU")
            for pane in range(panes):
                user.press(*["C-\\"] * (pane > 0), f"Tell story number {pane}.")
            user.sees(f"number {panes - 1}.")
            time.sleep(1.5)
            began = time.perf_counter()
            user.press("Enter", *["F9", "Enter"] * (panes - 1))
            time.sleep(1)
            wait_until(lambda: _usages(store) == [tokens] * panes)
            rate = tokens * panes / (time.perf_counter() - began)

            time.sleep(2 * bool(idle_s))
            family = psutil.Process(int(user.tmux("display", "-p", "#{pane_pid}"))).children(True)
            for process in family:
                process.cpu_percent()
            time.sleep(idle_s)
            idle = sum(process.cpu_percent() for process in family)
            user.press("C-q")
            user.sees("exit 0")
        for summary in store.listings():
            store.delete(store.open(summary.id))
        store.layout = WorkspaceLayout()
    return rate, idle


def run(model: Path, rounds: int) -> None:
    for tokens in LENGTHS:
        one, four = zip(
            *([measure(model, n, tokens)[0] for n in (1, 4)] for _ in range(rounds)), strict=True
        )
        row(f"{tokens} tokens, one pane", f"{spread(one)} tok/s")
        row(
            f"{tokens} tokens, four panes",
            f"{spread(four)} tok/s",
            f"{spread(ratios(four, one), 2)} ×",
        )
    row(
        "idle, with four panes",
        f"{measure(model, 4, LENGTHS[0], idle_s=IDLE_S)[1]:.1f} % of a core",
    )
