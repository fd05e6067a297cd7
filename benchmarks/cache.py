"""Time to the first token, against a cold read of a 2,000-token history

Every case adds about 20 new tokens, the template's included, and goes through the real worker.
"""

import asyncio
import os
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from benchmarks.report import ratios, row, spread
from chatui.backends.local.backend import LocalBackend
from chatui.chat.chat import Chat
from chatui.conversation.context_window import window_start
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.protocol.messages import Delta, Load, Progress
from chatui.settings import Loading
from tests.support.chats import current_prompt, loaded_chat, watched

HISTORY = 2000
QUESTION = "What is the capital of France, please?"
FLAGS = {"temp": 0, "max_tokens": 1}
ENDLESS = {"temp": 0, "logit_bias": ["0-inf", "2-inf"], "speculation": False}


def worker(model: Path, window: int, **flags: int | str) -> closing[LocalBackend]:
    backend, settings = LocalBackend(), Loading(ctx_size=window, keep_alive="0", **flags)
    backend.start(Load("load", os.fsencode(model), settings, flags=tuple(flags)))
    return closing(backend)


async def long_chat(backend: LocalBackend, model: Path, tokens: int = HISTORY) -> Chat:
    chat = loaded_chat(backend, model, FLAGS, Conversation("You are a helpful assistant."))
    while not chat.conversation.messages or len((await current_prompt(chat)).tokens) < tokens - 20:
        number = len(chat.conversation.messages)
        chat.conversation.append(Message(role="user", parts=from_text(f"What follows {number}?")))
        chat.conversation.append(
            Message(role="assistant", parts=from_text(f"The number {number + 1} does."))
        )
    return chat


async def first_token(chat: Chat) -> tuple[float, int]:
    """Milliseconds from the send, and how many tokens were read in them."""
    began, arrivals = time.perf_counter(), []
    chat.events.subscribe(
        lambda event: isinstance(event, Delta) and arrivals.append(time.perf_counter())
    )
    reply = await chat.send(QUESTION)
    usage = reply.provenance.usage
    return (arrivals[0] - began) * 1000, usage.prompt_tokens - usage.cached_tokens


async def stop_while_reading(chat: Chat) -> float:
    asked = []

    def stop() -> None:
        asked.append(time.perf_counter())
        chat.stop_reply()

    def observe(event: object) -> None:
        if isinstance(event, Progress) and event.done == 256:
            asyncio.get_running_loop().call_later(0.05, stop)

    chat.conversation.set_setup(system="Another system prompt, so that all is read again.")
    await watched(chat, observe, chat.send(QUESTION))
    return (time.perf_counter() - asked[0]) * 1000


async def measure(model: Path) -> tuple[dict[str, tuple[float, int]], float]:
    with worker(model, 2200, cache_disk=0) as backend:
        chat = await long_chat(backend, model)
        results = {"cold read": await first_token(chat), "next turn": await first_token(chat)}
        while not window_start(chat.conversation):
            results["turn that overflows"] = await first_token(chat)
        return results, await stop_while_reading(chat)


def report(rounds: list[dict[str, tuple[float, int]]]) -> None:
    times = defaultdict(list)
    for results in rounds:
        for name, (milliseconds, _) in results.items():
            times[name].append(milliseconds)
    for name, values in times.items():
        sooner = f"{spread(ratios(times['cold read'], values))} × sooner"
        row(name, f"{spread(values, 0)} ms", sooner, f"{rounds[-1][name][1]} tokens read")


def run(model: Path, rounds: int) -> None:
    measured = [asyncio.run(measure(model)) for _ in range(rounds)]
    report([results for results, _ in measured])
    row("a stop during a read", f"{spread([stop for _, stop in measured], 0)} ms")
