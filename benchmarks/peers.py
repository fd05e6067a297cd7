"""The same conversation through chatui, `create_chat_completion` and llama-server

They take turns in each round, with their own defaults. The history has 2,000 tokens; then comes a
short message, and then one after the oldest quarter has had to go. The peers don't drop turns, so
that is done for them. conda-forge's llama-server is a slower build than the one that pip compiles,
so compare the tokens that it reads, and not its times.
"""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import httpx2
from llama_cpp import Llama

from benchmarks.cache import first_token, long_chat, worker
from benchmarks.report import ratios, row, spread
from chatui.conversation.context_window import window_start
from chatui.engine.native.library import model_params
from chatui.hardware.cpus import usable_cores
from tests.support import llama_server

WINDOW, WRITTEN = 2200, 60
Messages = list[dict[str, str]]
Results = dict[str, tuple[float, int]]


async def _chatui(model: Path) -> tuple[Results, dict[str, Messages], float]:
    """Also gives what the model saw at each step, for the peers."""
    with worker(model, WINDOW, cache_disk=0) as backend:
        chat, results, prompts = await long_chat(backend, model), {}, {}
        conversation = chat.conversation
        for step in ("cold read", "next turn", "overflow"):
            results[step] = await first_token(chat)
            while step == "overflow" and not window_start(conversation):
                results[step] = await first_token(chat)
            seen = conversation.messages[window_start(conversation) : -1]
            prompts[step] = [{"role": "system", "content": conversation.system}]
            prompts[step] += [{"role": message.role, "content": message.text} for message in seen]
        chat.settings.shared.flags |= {
            "max_tokens": WRITTEN,
            "logit_bias": ["2-inf"],
            "speculation": False,
        }
        reply = await chat.regenerate()
        return results, prompts, reply.provenance.usage.tokens_per_second


def llama(model: Path, window: int) -> Llama:
    """With its own defaults, but for the one that can crash it."""
    threads = dict.fromkeys(("n_threads", "n_threads_batch"), usable_cores())
    with patch("llama_cpp.llama_cpp.llama_model_default_params", model_params):
        return Llama(os.fspath(model), n_ctx=window, verbose=False, **threads)


def _library(model: Path) -> Callable[[Messages, int], int]:
    llm = llama(model, WINDOW)
    evaluate, counts = llm.eval, []
    llm.eval = lambda tokens: (counts.append(len(tokens)), evaluate(tokens))

    def complete(messages: Messages, tokens: int) -> int:
        counts.clear()
        llm.create_chat_completion(messages, max_tokens=tokens, temperature=0, logit_bias={2: -100})
        return counts[0] if counts else 0

    return complete


def _server(url: str) -> Callable[[Messages, int], int]:
    def complete(messages: Messages, tokens: int) -> int:
        body = {"messages": messages, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        reply = httpx2.post(f"{url}/v1/chat/completions", json=body, timeout=600, trust_env=False)
        return reply.json()["timings"]["prompt_n"]

    return complete


def _peer(
    complete: Callable[[Messages, int], int], prompts: dict[str, Messages]
) -> tuple[Results, float]:
    def timed(messages: Messages, tokens: int) -> tuple[float, int]:
        began = time.perf_counter()
        count = complete(messages, tokens)
        return (time.perf_counter() - began) * 1000, count

    results = {step: timed(messages, 1) for step, messages in prompts.items()}
    one, many = (timed(prompts["overflow"], tokens)[0] for tokens in (1, WRITTEN))
    return results, (WRITTEN - 1) * 1000 / (many - one)


def run(model: Path, rounds: int) -> None:
    measured = defaultdict(list)
    for _ in range(rounds):
        results, prompts, rate = asyncio.run(_chatui(model))
        measured["chatui"].append((results, rate))
        measured["create_chat_completion"].append(_peer(_library(model), prompts))
        with ExitStack() as stack:
            if llama_server.program():
                url, _ = stack.enter_context(llama_server.llama_server(model, "-c", WINDOW))
                measured["llama-server"].append(_peer(_server(url), prompts))
    if not llama_server.program():
        row(llama_server.MISSING)
    for step in prompts:
        print(f"  {step}")
        ours = [results[step][0] for results, _ in measured["chatui"]]
        for name, runs in measured.items():
            times, read = [results[step][0] for results, _ in runs], runs[-1][0][step][1]
            row(
                f"  {name}",
                f"{spread(times, 0)} ms",
                f"{spread(ratios(times, ours), 2)} × ours",
                f"{read} read",
            )
    print("  writing, 1,600 tokens deep")
    for name, runs in measured.items():
        row(f"  {name}", f"{spread([rate for _, rate in runs])} tok/s")
