"""Decode rate against a bare loop on the same library

Each round runs `ask` streaming into a pipe, and the TUI in tmux at two sizes, all on one greedy
reply that is a list, a table and code. A shared machine's speed drifts, so each is compared with
the mean of the bare runs just before and after it. The bare loop has whichever setting of flash
attention is faster at that depth.
"""

import itertools
import json
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks.report import ratios, row, spread
from chatui.hardware.cpus import usable_cores
from tests.support.program import CHATUI, chatui_json
from tests.support.terminal import terminal

TOKENS = 300
ENDLESS = [
    *f"-n {TOKENS} -c 8192 --no-cache --no-speculation --temp 0".split(),
    *("--logit-bias", "2-inf", "--logit-bias", "0-inf"),
]
SAMPLE = (
    "## Sorting\n\n- **Bubble sort** swaps neighbours.\n- **Merge sort** splits and `merges`.\n"
    "- **Quicksort** picks a *pivot*.\n\n| Name | Time | Stable |\n|---|---|---|\n"
    "| Bubble | n^2 | yes |\n| Merge | n log n | yes |\n| Quick | n log n | no |\n\n"
    "```python\ndef bubble(items):\n    for end in range(len(items), 1, -1):\n"
    "        for i in range(end - 1):\n            if items[i] > items[i + 1]:\n"
    "                items[i], items[i + 1] = items[i + 1], items[i]\n    return items\n```\n"
)
PROMPT = "Go on."
# A small model can't be asked for Markdown reliably, but it does carry on a pattern.
SHALLOW, DEEP = 2, 12
"""How often the sample is in the prompt."""


def flags(samples: int = SHALLOW) -> tuple[str, ...]:
    template = Path(os.environ["CHATUI_HOME"], "template.jinja")
    template.write_text("{{ messages[-1].content }}\n\n" + f"{SAMPLE}\n" * samples + "\n")
    return ("--chat-template-file", str(template), *ENDLESS)


def bare(model: Path, prompt: list[int], flash_attn: int) -> float:
    command = [sys.executable, "-m", "benchmarks.bare_loop", model, usable_cores(), TOKENS]
    result = subprocess.run(
        list(map(str, [*command, flash_attn])),
        input=json.dumps(prompt),
        capture_output=True,
        text=True,
        check=True,
    )
    return float(result.stdout)


def ask(model: Path, samples: int) -> tuple[float, str]:
    """Timed from outside, between the first and the last text to come out of the pipe."""
    command = [CHATUI, "ask", model, PROMPT, *flags(samples)]
    arrivals, reply = [], b""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        while chunk := os.read(process.stdout.fileno(), 4096):
            arrivals.append(time.perf_counter())
            reply += chunk
    return (TOKENS - 1) / (arrivals[-1] - arrivals[0]), reply.decode()


def tui(model: Path, size: tuple[int, int], expected_s: float) -> tuple[float, float]:
    """The rate in the status bar, and the interface's share of a core."""
    with terminal("run", model, *flags(), size=size) as user:
        user.sees("CPU")
        shell = psutil.Process(int(user.tmux("display", "-p", "#{pane_pid}")))
        (interface,) = shell.children()
        user.say(PROMPT)
        user.sees("Writing")
        interface.cpu_percent()
        time.sleep(expected_s * 0.9)  # Reading the screen would itself take CPU from the model.
        load = interface.cpu_percent()
        while "Esc stops" in user.screen:
            time.sleep(0.5)
        return float(re.findall(r"([\d.]+) tok/s", user.screen)[-1]), load


def run(model: Path, rounds: int) -> None:
    compare(model, rounds, SHALLOW, (None, (80, 24), (200, 60)))
    compare(model, rounds, DEEP, (None,))


def compare(model: Path, rounds: int, samples: int, sizes: tuple) -> None:
    prompt = chatui_json("ask", model, PROMPT, *flags(samples), "--dry-run")["tokens"]
    trials = [[bare(model, prompt, flash) for flash in (0, 1)] for _ in range(2)]
    off, on = map(sum, zip(*trials, strict=True))
    row(f"{len(prompt):,} tokens deep", f"flash attention on is {on / off:.2f} of off")
    rates, limits, loads = defaultdict(list), defaultdict(list), defaultdict(list)
    bare_rates = [bare(model, prompt, int(on > off))]
    for _, size in itertools.product(range(rounds), sizes):
        name = f"TUI, {size[0]}×{size[1]}" if size else "ask"
        if size:
            rate, load = tui(model, size, TOKENS / bare_rates[-1])
            loads[name].append(load)
        else:
            rate, reply = ask(model, samples)
        bare_rates.append(bare(model, prompt, int(on > off)))
        rates[name].append(rate)
        limits[name].append(sum(bare_rates[-2:]) / 2)

    marks = {"list items": r"^- ", "table rows": r"^\|", "fences": r"^```"}
    row("the reply", ", ".join(f"{len(re.findall(p, reply, re.M))} {n}" for n, p in marks.items()))
    row("bare loop", f"{spread(bare_rates)} tok/s")
    for name, values in rates.items():
        cells = [f"{spread(values)} tok/s", f"{spread(ratios(values, limits[name]), 2)} ×"]
        row(name, *cells, *([f"{spread(loads[name], 0)} % of a core"] if name in loads else []))
