"""The first token of a question about a picture, and of the next one in a new process

It needs a vision model with its projector beside it.
"""

import os
from pathlib import Path

from benchmarks.report import ratios, row, spread
from tests.models.test_pictures import QUESTION, circle
from tests.support.program import chatui_json


def run(model: Path, rounds: int) -> None:
    firsts, seconds = [], []
    for number in range(rounds):
        path = circle(Path(os.environ["CHATUI_HOME"], "a.png"), f"#ff00{number:02x}")
        ask = ("ask", model, "--chat", number, "-n", 8, "--json")
        firsts.append(chatui_json(*ask, QUESTION, "-a", path)["first_token_ms"])
        path.unlink()
        seconds.append(chatui_json(*ask, "What shape is it?")["first_token_ms"])
    row("with the picture", f"{spread(firsts, 0)} ms")
    row(
        "the next question",
        f"{spread(seconds, 0)} ms",
        f"{spread(ratios(firsts, seconds))} × sooner",
    )
