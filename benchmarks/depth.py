"""Writing with the default settings, by what else is in the KV cache

The default is compared with flash attention on, which is llama.cpp's choice, and at depth also with
llama-cpp-python's `create_chat_completion`.
"""

import asyncio
import time
from pathlib import Path

from benchmarks.cache import ENDLESS, QUESTION, first_token, long_chat, worker
from benchmarks.peers import llama
from benchmarks.report import ratios, row, spread
from chatui.conversation.conversation import Conversation

WINDOW = 8192
EMPTY, DEEP, BESIDE = "an empty context", "2,000 tokens deep", "beside three idle tabs"
TOKENS = {EMPTY: 1100, DEEP: 600, BESIDE: 1100}


async def ours(model: Path, case: str, **flags: str) -> tuple[float, list[dict[str, str]]]:
    """The rate, and the messages that were answered."""
    with worker(model, WINDOW, cache_disk=0, **flags) as backend:
        chat = await long_chat(backend, model)
        for number in range(3 * (case == BESIDE)):
            idle = await long_chat(backend, model)
            idle.conversation.set_setup(system=f"{number} is your name.")
            await first_token(idle)
        if case != DEEP:
            chat = chat.sibling(Conversation("Count."))
        chat.settings.shared.flags |= ENDLESS | {"max_tokens": TOKENS[case]}
        reply = await chat.send(QUESTION)
        messages = [{"role": "system", "content": chat.conversation.system}]
        messages += [{"role": m.role, "content": m.text} for m in chat.conversation.messages[:-1]]
        return reply.provenance.usage.tokens_per_second, messages


def library(model: Path, messages: list[dict[str, str]]) -> float:
    llm = llama(model, WINDOW)

    def seconds(tokens: int) -> float:
        began, bias = time.perf_counter(), {0: -100, 2: -100}
        llm.create_chat_completion(messages, max_tokens=tokens, temperature=0, logit_bias=bias)
        return time.perf_counter() - began

    seconds(1)  # This reads the prompt.
    return TOKENS[DEEP] / seconds(TOKENS[DEEP])


def run(model: Path, rounds: int) -> None:
    for case in TOKENS:
        default, others = [], {"flash attention on": [], "create_chat_completion": []}
        for _ in range(rounds):
            others["flash attention on"].append(asyncio.run(ours(model, case, flash_attn="on"))[0])
            rate, messages = asyncio.run(ours(model, case))
            default.append(rate)
            if case == DEEP:
                others["create_chat_completion"].append(library(model, messages))
        row(case, f"{spread(default)} tok/s")
        for name, rates in others.items():
            if rates:
                ratio = spread(ratios(default, rates), 2)
                row(f"  {name}", f"{spread(rates)} tok/s", f"ours is {ratio} of it")
