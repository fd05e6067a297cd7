"""What chatui itself costs: at launch, in memory, and for each turn

Launch is from starting the process to seeing a typed key on a terminal, against a Textual app that
has one input and nothing else.
"""

import compileall
import io
import os
import pty
import re
import select
import subprocess
import sys
import time
from contextlib import redirect_stderr
from pathlib import Path

import psutil

from benchmarks.decode import ENDLESS
from benchmarks.report import ratios, row, spread
from chatui.backends.local.worker import log_path
from chatui.chat.chat import Chat
from chatui.conversation.store import ConversationStore
from tests.support.chats import finish, loaded_chat
from tests.support.conversations import stored
from tests.support.program import CHATUI, wait_until
from tests.support.rig import Rig
from tests.support.shared import ROOT
from tests.support.terminal import terminal

_EMPTY_APP = """
from textual.app import App
from textual.widgets import Input
class Empty(App):
    def compose(self):
        yield Input(placeholder="Message")
Empty().run()
"""


def _launch_ms(*command: object) -> float:
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm-256color", "COLUMNS": "80", "LINES": "24"}
    began = time.perf_counter()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(list(map(str, command)), env=env, **streams) as process:
        for wanted, reply in ((b"essage", "¤".encode()), ("¤".encode(), b"\x15\x11")):
            seen = b""
            while wanted not in seen:
                seen += os.read(ours, 65536)
            elapsed = time.perf_counter() - began
            os.write(ours, reply)
        while process.poll() is None:
            if select.select([ours], [], [], 0.05)[0]:
                os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    return elapsed * 1000


def _memory_mb(model: Path) -> tuple[float, float]:
    """Resident, after a reply: the interface's, and the worker's less what llama.cpp reports."""
    log_path().unlink(missing_ok=True)
    with terminal("run", model, *ENDLESS, "-n", "100") as user:
        user.sees("CPU")
        user.say("Write some Python code in a fenced block.")
        user.sees("Writing")
        wait_until(lambda: "Esc stops" not in user.screen)
        shell = psutil.Process(int(user.tmux("display", "-p", "#{pane_pid}")))
        interface, worker = (p.memory_info().rss for p in shell.children(recursive=True))
    # The compute buffer is only partly touched, so it isn't taken off.
    buffers = re.findall(r"(?:model|KV) buffer size = +([\d.]+) MiB", log_path().read_text())
    return interface / 1e6, (worker - sum(map(float, buffers)) * 2**20) / 1e6


def _turn_ms(chat: Chat) -> float:
    """CPU time from the send until reading begins: the store, template, tokens and plan."""
    began, accepted = time.thread_time(), []
    rig, decode = chat.model.backend, chat.model.backend.context.decode

    def timed_decode(*arguments: object) -> bool:
        accepted.append(time.thread_time())
        return decode(*arguments)

    rig.context.decode = timed_decode
    finish(chat.send, "And then?")
    del rig.context.decode
    return (accepted[0] - began) * 1000


def run(model: Path, rounds: int) -> None:
    compileall.compile_dir(ROOT / "chatui", quiet=1)  # As pip does, for Textual too.
    launches = [
        (_launch_ms(sys.executable, "-c", _EMPTY_APP), _launch_ms(CHATUI, "run", model))
        for _ in range(2 * rounds + 1)
    ]
    empty, ours = zip(*launches[1:], strict=True)
    row("launch, an empty app", f"{spread(empty, 0)} ms")
    row("launch, chatui", f"{spread(ours, 0)} ms", f"{spread(ratios(ours, empty), 2)} ×")

    interface, worker = _memory_mb(model)
    row(
        "memory beyond weights and cache",
        f"{interface + worker:.0f} MB",
        f"the worker's is {worker:.0f}",
    )

    with redirect_stderr(io.StringIO()):  # llama.cpp's log.
        _compare_turns(model, rounds)


def _compare_turns(model: Path, rounds: int) -> None:
    rig, store = Rig(model, ctx_size=1024, parallel=2, cache_disk=0), ConversationStore.on_disk()
    first = loaded_chat(rig, model, {"temp": 0, "max_tokens": 1})
    lines = [f"This is message number {n}, which has a few more words." for n in range(2000)]
    chats = [first.sibling(stored(*lines[-count:], store=store)) for count in (200, 2000)]
    # The first of each pair of turns also swaps the other conversation's KV cache out.
    _, short, swapping, long = zip(
        *([_turn_ms(chat) for chat in chats for _ in range(2)] for _ in range(2 * rounds + 1)),
        strict=True,
    )
    row("a turn's Python, 200 messages", f"{spread(short[1:])} ms")
    row(
        "a turn's Python, 2,000 messages",
        f"{spread(long[1:])} ms",
        f"{spread(ratios(long[1:], short[1:]), 2)} ×",
    )
    row("the same, after another's turn", f"{spread(swapping[1:])} ms")
