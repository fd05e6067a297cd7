"""`batch --each-lora` with three adapters, against three runs

Six prompts with expected answers, and 16 tokens written for each. Whole processes are timed.
"""

import os
import time
from pathlib import Path

from benchmarks.adapters import write_adapter
from benchmarks.report import ratios, row, spread
from tests.support.exports import as_lines
from tests.support.program import chatui
from tests.support.voices import VOICES, examples


def run(model: Path, rounds: int) -> None:
    prompts, out = (Path(os.environ["CHATUI_HOME"], name) for name in ("in.jsonl", "out.jsonl"))
    prompts.write_text(as_lines(*(line for voice in VOICES for line in examples(voice))))
    adapters = [write_adapter(model, f"step-{n}", n / 10) for n in (1, 2, 3)]

    def timed(*flags: str) -> float:
        out.unlink(missing_ok=True)
        began = time.perf_counter()
        assert not chatui("batch", model, prompts, "-o", out, "-n", 16, *flags).returncode
        return time.perf_counter() - began

    each = [f"--each-lora={adapter}" for adapter in adapters]
    timed(*each)  # Converts them.
    pairs = [(timed(*each), sum(timed("--lora", a) for a in adapters)) for _ in range(rounds)]
    one, three = zip(*pairs, strict=True)
    row("three runs", f"{spread(three)} s")
    row("one", f"{spread(one)} s", f"{spread(ratios(one, three), 2)} ×")
