"""Right tool calls on a seeded sample of BFCL, with and without the grammar, and from llama-server

Each round is five cases from each set. The data is the Berkeley Function Calling Leaderboard's, and
the scorer is a simpler one of our own, so the results are unofficial.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
import zipfile
from itertools import permutations
from pathlib import Path
from typing import Any

import httpx2

from benchmarks.report import row
from tests.support.servers.llama_server import llama_server
from tests.support.servers.serving import serving

SETS = ("simple_python", "multiple", "parallel", "irrelevance")
TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
Json = dict[str, Any]


def sample(count: int) -> dict[str, list[tuple[Json, list[Json]]]]:
    """For each set, cases with the calls that they expect."""
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder]
        subprocess.run([*pip, "bfcl-eval==2026.3.23"], check=True, capture_output=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:

            def read(name: str) -> list[Json]:
                return list(map(json.loads, wheel.read(f"bfcl_eval/data/{name}.json").splitlines()))

            answers = {
                each["id"]: each["ground_truth"]
                for name in SETS[:-1]
                for each in read(f"possible_answer/BFCL_v4_{name}")
            }
            cases = {name: random.Random(0).sample(read(f"BFCL_v4_{name}"), count) for name in SETS}
    return {name: [(c, answers.get(c["id"], [])) for c in cases[name]] for name in SETS}


def as_schema(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        key: TYPES.get(each, each) if key == "type" and isinstance(each, str) else as_schema(each)
        for key, each in value.items()
    }


def is_same(given: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):  # Each key has a list of accepted values; "" allows none.
        return (
            isinstance(given, dict)
            and given.keys() <= wanted.keys()
            and all(any(is_same(given.get(k, ""), one) for one in wanted[k]) for k in wanted)
        )
    if isinstance(wanted, list):
        return (
            isinstance(given, list)
            and len(given) == len(wanted)
            and all(map(is_same, given, wanted))
        )
    if isinstance(wanted, str) and isinstance(given, str):
        return len({re.sub(r"[ ,./\-_*^]", "", text).lower() for text in (given, wanted)}) == 1
    return bool(given == wanted)


def is_right(url: str, case: Json, expected: list[Json], extra: Json) -> bool:
    tools = [{"type": "function", "function": as_schema(each)} for each in case["function"]]
    body = {"messages": case["question"][0], "tools": tools, "parallel_tool_calls": True}
    body |= {"temperature": 0, "max_tokens": 300} | extra
    reply = httpx2.post(f"{url}/chat/completions", json=body, timeout=600, trust_env=False)
    try:
        made = reply.json()["choices"][0]["message"].get("tool_calls") or []
        calls = [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in made]
    except (KeyError, ValueError):
        return False
    return len(calls) == len(expected) and any(
        all(n in one and is_same(v, one[n]) for (n, v), one in zip(calls, order, strict=True))
        for order in permutations(expected)
    )


def run(model: Path, rounds: int) -> None:
    cases = sample(5 * rounds)

    def score(name: str, url: str, **extra: object) -> None:
        right = [sum(is_right(url, *each, extra) for each in cases[name]) for name in SETS]
        row(name, ", ".join(map(str, right)), f"{sum(right)} of {5 * rounds * len(SETS)}")

    row("", ", ".join(SETS))
    with serving(model, "-c", 4096, "--no-cache") as server:
        score("with the grammar", server.url)
        score("without it", server.url, tool_grammar=False)
    with llama_server(model, "-c", 4096, "--jinja", "-np", 1) as (url, _):
        score("llama-server", f"{url}/v1")
