"""An activated adapter against an ordinary one, and a run's estimates against what it took

Both get the defaults. One task is a style. In the other, every word of the reply must be found in
the question, which an activated adapter sees only as the base model has read it.
"""

import json
import random
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.report import row
from chatui.training.job import RunState
from tests.models.convert import trainer
from tests.support.styles import CAPITALS, PLAIN, styled

THINGS = ("lamp", "chair", "kettle", "bicycle", "violin", "ladder", "mirror", "carpet", "clock")


def reversals() -> dict[str, str]:
    words = [*THINGS, *CAPITALS, *CAPITALS.values()]
    lists = (random.Random(seed).sample(words, 5) for seed in range(64))
    return {" ".join(each): " ".join(reversed(each)) for each in lists}


def measure(model: Path, data: Path, *flags: str) -> list[str]:
    folder = data.with_suffix(f".{len(flags)}")
    command = [*trainer(), "train", model, data, "-o", folder, *flags]
    began, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                peak = max([peak, *(child.memory_info().rss for child in run.children())])
            time.sleep(0.1)
        estimate = re.search(r"about .* GB", run.stderr.read())[0]
    state = RunState.of(folder)
    loss = f"held out {state.held_out[0]:.2f} to {state.held_out[state.best_step]:.2f}"
    return [loss, f"{time.perf_counter() - began:.0f} s and {peak / 1e9:.1f} GB", estimate]


def run(model: Path, rounds: int) -> None:
    tasks = {"style": {asked: styled(said) for asked, said in PLAIN.items()}, "order": reversals()}
    with tempfile.TemporaryDirectory() as folder:
        for name, answers in tasks.items():
            data = Path(folder, f"{name}.jsonl")
            records = ({"prompt": asked, "completion": said} for asked, said in answers.items())
            data.write_text("\n".join(map(json.dumps, records)))
            row(f"{name}, activated", *measure(model, data))
            row(f"{name}, always on", *measure(model, data, "--always-on"))
