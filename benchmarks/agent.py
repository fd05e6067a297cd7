"""An agent's 20 rounds, with all that disturbs a cache, beside llama-server

Both get the same template and requests, through the Messages API. The model really writes each
call, and the client sends its arguments back in another order. A request's new tokens are all that
follow its thread's last prompt and reply. The figures are counts, so there is one round.
"""

import os
import random
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import anthropic
import gguf

from benchmarks.report import row
from tests.support.servers.llama_server import llama_server, program
from tests.support.servers.serving import counts_in, serving
from tests.support.templates import CALLS_IN_JSON
from tests.support.weights import tiny_models

WORDS = ("file", "line", "test", "build", "error", "value", "name", "path", "change", "open")
CHOICES = {"path": {"enum": ["main.py", "setup.py"]}, "mode": {"enum": ["quick", "full"]}}
SCHEMA = {"type": "object", "properties": CHOICES, "required": list(CHOICES)}
STRAY = re.compile("<0x[89A-F].>|</?think>|<unk>|<s>|<.im_start.>")
DISTURBANCES = {
    4: "after a side request",
    8: "after a subagent",
    12: "after a restart",
    16: "given up, then retried",
}
Start = Callable[[], AbstractContextManager[str]]


def prose(seed: object, words: int) -> str:
    return " ".join(random.Random(str(seed)).choices(WORDS, k=words))


class Thread:
    """One conversation of the agent's. Its stamp is new in each request."""

    def __init__(self, name: str, words: int) -> None:
        self._system = prose(name, words)
        self._tools = [
            {"name": tool, "description": prose(name + tool, words // 8), "input_schema": SCHEMA}
            for tool in ("read", "edit", "search", "run")
        ]
        self._messages = [{"role": "user", "content": f"Do the {name} task."}]
        self.known = 0

    def _request(self) -> dict:
        stamp = f"x-anthropic-billing-header: cc_version=2.1; cch={os.urandom(3).hex()[:5]};"
        return {
            "model": "m",
            "system": [{"type": "text", "text": text} for text in (stamp, self._system)],
            "messages": self._messages,
            "tools": self._tools,
            "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
            "max_tokens": 100,
            "extra_body": {"temperature": 0},
        }

    def round(self, client: anthropic.Anthropic, result_words: int) -> Counter[str]:
        reply = client.messages.create(**self._request())
        usage = reply.usage
        prompt = usage.input_tokens + usage.cache_read_input_tokens
        counts = Counter(read=usage.input_tokens, new=prompt - self.known)
        self.known = prompt + usage.output_tokens
        blocks = [block.model_dump(exclude_none=True) for block in reply.content]
        text = prose(len(self._messages), result_words)
        results = []
        for call in (block for block in blocks if block["type"] == "tool_use"):
            call["input"] = dict(reversed(call["input"].items()))
            results.append({"type": "tool_result", "tool_use_id": call["id"], "content": text})
        counts["calls"] = len(results)
        self._messages.append({"role": "assistant", "content": blocks or "None."})
        self._messages.append({"role": "user", "content": results or text})
        return counts

    def give_up(self, client: anthropic.Anthropic, seconds: float) -> None:
        try:
            client.with_options(timeout=seconds).messages.create(**self._request())
        except anthropic.APITimeoutError:
            return
        raise RuntimeError("It answered before the client could give up.")


def replay(start: Start) -> dict[str, Counter[str]]:
    totals = {name: Counter[str]() for name in ("first", "plain", *DISTURBANCES.values(), "others")}
    main = Thread("main", 1200)
    with ExitStack() as running:

        def connect() -> anthropic.Anthropic:
            running.close()
            return anthropic.Anthropic(
                base_url=running.enter_context(start()), api_key="none", max_retries=0, timeout=600
            )

        client = connect()
        began = time.perf_counter()
        totals["first"] += main.round(client, 100)
        first_s = time.perf_counter() - began
        for number in range(2, 21):
            if number == 4:
                totals["others"] += Thread("title", 30).round(client, 10)
            elif number == 8:
                subagent = Thread("subagent", 600)
                for _ in range(3):
                    totals["others"] += subagent.round(client, 100)
            elif number == 12:
                client = connect()
            elif number == 16:
                main.give_up(client, first_s / 3)
            counts = main.round(client, 2000 if number == 15 else 100)
            totals[DISTURBANCES.get(number, "plain")] += counts
    return totals


def compare(model: Path, *flags: object) -> None:
    log: list[str] = []

    @contextmanager
    def chatui() -> Iterator[str]:
        with serving(model, *flags) as server:
            yield server.root
        log.extend(server.log)

    @contextmanager
    def theirs() -> Iterator[str]:
        with llama_server(model, *flags, "--jinja") as (url, _):
            yield url

    runs = {"chatui": replay(chatui)} | ({"llama-server": replay(theirs)} if program() else {})
    row(model.stem, *runs)
    cell = "{read:,} read of {new:,} new".format_map
    for name in runs["chatui"]:
        row(f"  {name}", *(cell(totals[name]) for totals in runs.values()))
    sums = [sum(totals.values(), Counter()) for totals in runs.values()]
    # Only our log has what was read for the request that was given up.
    sums[0]["read"] = sum(read for _, read, _ in counts_in("".join(log)))
    row(
        "  in all", *(f"{each['read'] / each['new']:.2f} ×, {each['calls']} calls" for each in sums)
    )


def tiny_hybrid(folder: Path) -> Path:
    """It writes no stray bytes or tags, since llama-server fails on those before a call."""
    long = {"lfm2.context_length": 32768}
    path = tiny_models.write(folder / "tiny hybrid.gguf", "hybrid", metadata=long)
    stray = [n for n, (text, _) in enumerate(tiny_models.TOKENS) if STRAY.fullmatch(text)]
    embeddings = gguf.GGUFReader(path, "r+").tensors[0].data
    embeddings[stray] = 0
    embeddings.flush()
    return path


def run(model: Path, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        template = Path(folder, "template")
        template.write_text(CALLS_IN_JSON)
        compare(tiny_hybrid(Path(folder)), "-c", 32768, "--chat-template-file", template)
        compare(model, "-c", 8192, "--chat-template-file", template)
