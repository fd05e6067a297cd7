"""`python -m benchmarks [NAME ...] [--model MODEL] [--rounds N]`; see docs/performance.md."""

import argparse
import importlib
import os
import tempfile

from chatui.library.models.locate import locate_model
from chatui.settings.config import Config

NAMES = (
    "decode", "speculation", "typing", "cache", "adapters", "activated", "reopen", "overhead",
    "store", "batch", "scaling", "recall", "indexing", "warm",
)  # fmt: skip
QUALITY = ("recall", "tools", "thread", "summaries", "training")
# These need a model of their own, gigabytes, or many minutes.
BY_NAME_ONLY = ("tools", "importing", "thread", "summaries", "agent", "training")

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument(
    "names", nargs="*", metavar="NAME", help=f"any of: {', '.join(NAMES + BY_NAME_ONLY)}"
)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--rounds", type=int, default=5)
arguments = parser.parse_args()
if unknown := set(arguments.names) - {*NAMES, *BY_NAME_ONLY}:
    parser.error(f"there is no benchmark called {unknown.pop()}")

model = locate_model(arguments.model)
for name in arguments.names or NAMES:
    with tempfile.TemporaryDirectory() as home:
        os.environ["CHATUI_HOME"] = home
        if name != "warm":  # The others measure cold reads in new processes.
            Config().change((), {"keep_alive": "0"})
        package = "benchmarks.quality" if name in QUALITY else "benchmarks"
        benchmark = importlib.import_module(f"{package}.{name}")
        print(f"\n{benchmark.__doc__.splitlines()[0]} ({model.name})")
        benchmark.run(model, arguments.rounds)
