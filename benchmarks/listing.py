"""`chatui models` over 200 models, against the same command over none

Each is the model's real header in a sparse file. The times are the whole process's.
"""

import os
import time
from pathlib import Path

from benchmarks.report import row, spread
from chatui.files import folders
from tests.support.program import chatui_json

_HEADER_BYTES = 8_000_000


def _seconds(expected: int) -> float:
    began = time.perf_counter()
    assert len(chatui_json("models", "--json")) >= expected
    return time.perf_counter() - began


def run(model: Path, rounds: int) -> None:
    _seconds(0)
    empty = [_seconds(0) for _ in range(rounds)]
    with model.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    for number in range(200):
        path = folders.data() / "models" / f"owner-{number % 20}" / f"model-{number}.gguf"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(header)
        os.truncate(path, model.stat().st_size)
    row("no models", f"{spread(empty, 2)} s")
    row("200, the first time", f"{_seconds(200):.2f} s")
    row("200, once indexed", f"{spread([_seconds(200) for _ in range(rounds)], 2)} s")
