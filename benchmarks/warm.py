"""A warm model, beside Ollama

Both run the same GGUF with the same prompts, greedily, and are timed as whole commands. Ollama gets
a port on loopback and a folder of its own. Without `ollama` on the PATH, only chatui is timed.
"""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.report import ratios, row, spread
from tests.support.program import CHATUI, chatui_json, wait_until
from tests.support.servers.ollama import QUIET, free_port, running_ollama
from tests.support.terminal import terminal

COUNTRIES = ("France", "Italy", "Japan", "Spain", "Egypt", "Peru", "Kenya", "Cuba", "Norway")
SHORT = "Answer with one word."
LONG = " ".join(f"Rule {n}: keep every answer short." for n in range(100)) + f" {SHORT}"
MODELFILE = """FROM {model}
SYSTEM "{system}"
PARAMETER temperature 0
PARAMETER num_predict 3
PARAMETER stop "<|im_end|>"
TEMPLATE "<|im_start|>system
{{{{ .System }}}}<|im_end|>
<|im_start|>user
{{{{ .Prompt }}}}<|im_end|>
<|im_start|>assistant
"
"""
Command = Callable[..., float]


def seconds(*command: object, env: dict[str, str] | None = None) -> float:
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), env=env, check=True, **QUIET)
    return time.perf_counter() - began


@contextmanager
def ollama_with(model: Path) -> Iterator[Command]:
    with running_ollama(Path(os.environ["CHATUI_HOME"], "ollama")) as ollama:
        for name, system in (("short", SHORT), ("long", LONG)):
            ollama.create(name, MODELFILE.format(model=model, system=system))
        yield lambda *arguments: seconds("ollama", *arguments, env=ollama.env)


def question(number: int) -> str:
    return f"What is the capital of {COUNTRIES[number % len(COUNTRIES)]}?"


def compare(model: Path, rounds: int, ollama: Command | None, *, stopped: bool) -> None:
    name, system = ("long", LONG) if stopped else ("short", SHORT)
    ours, theirs = [], []
    for number in range(rounds + 1):
        flags = ("--system-prompt", system, "--temp", 0, "-n", 3)
        ours.append(seconds(CHATUI, "ask", model, question(number), *flags))
        if stopped:
            seconds(CHATUI, "stop")
        if ollama:
            theirs.append(ollama("run", name, question(number)))
        if ollama and stopped:
            ollama("stop", name)
        time.sleep(1.5)  # Neither is still saving or unloading.
    cells = [f"{spread(ours[1:], 2)} s"]
    if ollama:
        cells += [f"Ollama {spread(theirs[1:], 2)} s", f"{spread(ratios(ours, theirs)[1:], 2)} ×"]
    row("stopped, a long system prompt" if stopped else "warm, a one-word answer", *cells)


def copies_of(model: Path) -> int:
    count = 0
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            count += any(each.path == str(model.resolve()) for each in process.memory_maps())
    return count


def crowd(model: Path) -> None:
    with ExitStack() as stack:
        stack.enter_context(terminal("run", model)).sees("CPU")
        server = subprocess.Popen([CHATUI, "serve", model, "--port", str(free_port())], **QUIET)
        stack.enter_context(server)
        stack.callback(server.terminate)
        wait_until(lambda: chatui_json("ps", "--json")[0]["clients"] == 2)
        endless = ("-n", "40", "--logit-bias", "2-inf")
        asks = [
            subprocess.Popen([CHATUI, "ask", model, question(number), *endless], **QUIET)
            for number in range(8)
        ]
        wait_until(lambda: chatui_json("ps", "--json")[0]["clients"] > 6)
        copies = copies_of(model)
        failed = sum(ask.wait() != 0 for ask in asks)
        row("a chat, serve and eight asks", f"copies of the weights: {copies}", f"{failed} failed")


def run(model: Path, rounds: int) -> None:
    with ExitStack() as stack:
        ollama = stack.enter_context(ollama_with(model)) if shutil.which("ollama") else None
        compare(model, rounds, ollama, stopped=False)
        compare(model, rounds, ollama, stopped=True)
    crowd(model)
    seconds(CHATUI, "stop")
