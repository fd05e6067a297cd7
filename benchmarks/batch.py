"""`chatui batch` with eight sequences against one

Sixteen prompts under one system prompt, with 64 tokens written for each. The time is the command's
own figure: reading included, loading not.
"""

import json
import os
import re
from pathlib import Path

from benchmarks.decode import ENDLESS
from benchmarks.report import ratios, row, spread
from tests.support.program import chatui

SYSTEM = (
    "You write short stories for children. Keep the sentences simple and the endings kind. Give "
    "every animal a name, mention the weather at least once, and never use a word that a child of "
    "six would have to ask about. Do not explain the story or give it a title."
)
PROMPTS, TOKENS = 16, 64


def measure(model: Path, sequences: int) -> tuple[float, int]:
    """Tokens a second, and how many requests read the system prompt."""
    prompts, out = (Path(os.environ["CHATUI_HOME"], name) for name in ("in.jsonl", "out.jsonl"))
    prompts.write_text("".join(f'"Story {number}."\n' for number in range(PROMPTS)))
    out.unlink(missing_ok=True)
    flags = (*ENDLESS, "-n", TOKENS, "-np", sequences, "-sys", SYSTEM)
    seconds = re.search(r"in ([\d.]+) s", chatui("batch", model, prompts, "-o", out, *flags).stderr)
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    return PROMPTS * TOKENS / float(seconds[1]), sum(row["cached_tokens"] < 50 for row in rows)


def run(model: Path, rounds: int) -> None:
    one, eight = zip(*((measure(model, 1), measure(model, 8)) for _ in range(rounds)), strict=True)
    rates = [[rate for rate, _ in results] for results in (one, eight)]
    row("one sequence", f"{spread(rates[0])} tok/s")
    row("eight", f"{spread(rates[1])} tok/s", f"{spread(ratios(rates[1], rates[0]), 2)} ×")
    row("reads of the system prompt", str(max(reads for _, reads in eight)))
