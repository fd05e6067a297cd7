"""One conversation for many turns in a 512-token window, with stops, swaps and restarts.

    make soak ARGS="[TURNS] [SEED]"

It drives the whole app, headless, with its worker and SmolLM2-135M. The questions have known
answers. So small a model gets some wrong, and those are asked again with no cache: a cache that had
gone wrong would show as answers that only the cold read gets right.
"""

import asyncio
import gc
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from chatui.backends import outcome
from chatui.backends.local.backend import LocalBackend
from chatui.conversation.context_window import dropped_count
from chatui.conversation.message import new_id
from chatui.conversation.store import ConversationStore
from chatui.library.models.locate import locate_model
from chatui.protocol.messages import Delta, Finished, Forget, Generate
from chatui.settings import Sampling
from chatui.settings.config import MODELS, Config
from tests.stress import features
from tests.support.driver import running
from tests.support.shared import SMALL_MODEL, SMALL_REPLY_OPENING
from tests.support.weights.adapters import write_faint_activated, write_vector

CAPITALS = {
    "France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid", "Germany": "Berlin",
    "Russia": "Moscow", "China": "Beijing", "Egypt": "Cairo", "Greece": "Athens",
}  # fmt: skip


class Turn(NamedTuple):
    """`right` is None for a reply that was stopped."""

    right: bool | None
    right_only_cold: bool
    milliseconds: float
    read: int
    app_mb: float
    worker_mb: float
    descriptors: int


def _adapters(model):
    """One of each kind."""
    folder = Path(os.environ["CHATUI_HOME"])
    vector = write_vector(folder / "vector.gguf", [10], width=576)
    activated = write_faint_activated(folder / "activated.gguf", model, SMALL_REPLY_OPENING)
    return ["pirate", activated, f"{vector}:0.1", "butler", "none"]


def _descriptors(process):
    return process.num_handles() if sys.platform == "win32" else process.num_fds()


async def _cold_reply(chat):
    dialogue = (await chat.planner.plan_prompt(None, without_last=True)).dialogue
    apart = replace(dialogue, conversation=new_id(), is_persistent=False)
    request = Generate(new_id(), apart, chat.settings.get(Sampling), use_cache=False)
    events = [event async for event in chat.model.backend.request(request)]
    # Its cells would be parked, and count as memory that grows.
    await outcome(chat.model.backend, Forget(new_id(), apart.conversation), Finished)
    return "".join(event.text for event in events if isinstance(event, Delta))


async def _ask(user, backend, chance, *, stop):
    country, capital = chance.choice(list(CAPITALS.items()))
    question = f"Tell me all about {country}." if stop else f"What is the capital of {country}?"
    chat, length = user.pane.chat, len(user.pane.chat.conversation.messages)
    await user.paste(question)
    began = time.perf_counter()
    user.key("enter")
    await user.until(lambda: len(chat.conversation.messages) == length + 2)
    reply = chat.conversation.messages[-1]
    if stop:
        words = chance.randrange(3)  # With none, it is stopped while it reads.
        await user.until(lambda: len(reply.text.split()) >= words or not user.pane.chat.busy)
        user.key("escape")
    await user.until(lambda: not user.pane.chat.busy)
    if len(chat.conversation.messages) == length:  # It was stopped before the engine had it.
        await user.until(lambda: user.pane.composer.text == question)
        await user.press("ctrl+u")
        return await _ask(user, backend, chance, stop=stop)
    elapsed, usage = time.perf_counter() - began, reply.provenance.usage
    processes = [psutil.Process(), psutil.Process(backend.worker.pid)]
    is_right = capital in reply.text
    if stop and reply.text and reply.is_unfinished:  # Else the model would imitate its brevity.
        await features.use(user, ["/continue"])
    return Turn(
        None if stop else is_right,
        not (stop or is_right) and capital in await _cold_reply(chat),
        elapsed * 1000 / max(1, usage.completion_tokens),
        usage.prompt_tokens - usage.cached_tokens,
        *(process.memory_info().rss / 1e6 for process in processes),
        sum(map(_descriptors, processes)),
    )


async def _use_a_feature(user, model, steps):
    """In a pane and on a model of its own, so that the answers beside it can still be judged."""
    await features.use(
        user, ("/split", f"/model {model}", "Hello.", "And again.", *steps, "/close")
    )


async def _soak(model, able, count, chance, window, restarts):
    turns, events, choices = [], Counter(), _adapters(model)
    # With no shared engine, each restart has to go on from a snapshot.
    flags = {"keep_alive": 0, "max_tokens": 24, "temp": 0}
    # So small a model may copy a recalled passage, and that would count as a wrong answer.
    Config().change((MODELS, model.stem), {"ctx_size": window, "recall": 0})
    for leg in range(restarts + 1):
        with closing(LocalBackend()) as backend, closing(ConversationStore.on_disk()) as store:
            conversation = store.named("soak", create=True)
            conversation.set_setup(system="You are a helpful assistant.")
            assert len(conversation.messages) == 2 * len(turns)
            async with running(
                backend, conversation, (80, 24), model, store, flags, others=LocalBackend
            ) as user:
                while len(turns) < count * (leg + 1) // (restarts + 1):
                    number = len(turns)
                    if number % 25 == 6:
                        await user.enter(f"/lora {choices[events['swaps'] % len(choices)]}")
                        events["swaps"] += 1
                    if number % 20 == 9:
                        name = list(features.FEATURES)[number // 20 % len(features.FEATURES)]
                        await _use_a_feature(user, able, features.FEATURES[name])
                        events[name] += 1
                    if number % 400 == 330:
                        psutil.Process(backend.worker.pid).kill()
                        await user.until(lambda: backend.worker is None)
                        events["workers killed"] += 1
                    turns.append(await _ask(user, backend, chance, stop=number % 10 == 4))
                    assert not user.pane.notice.display, user.screen
            events["messages out of the window"] = dropped_count(conversation)
        gc.collect()
    return turns, events


def run(model, count, seed=0, *, window=512, restarts=2):
    with features.prepared() as able:
        return asyncio.run(_soak(model, able, count, random.Random(seed), window, restarts))


def _report(turns):
    print("turns      right  only cold  ms/token  tokens read  app MB  worker MB  descriptors")
    step = max(1, len(turns) // 10)
    for start in range(0, len(turns), step):
        part = [turn for turn in turns[start : start + step] if turn.right is not None]
        right, only_cold, *figures = zip(*part, strict=True)
        columns = zip(map(median, figures), (10, 13, 8, 11, 13), strict=True)
        label = f"{start + 1}-{start + step}"
        counts = f"{label:<9}{sum(right):>4}/{len(right)}{sum(only_cold):>11}"
        print(counts + "".join(f"{value:{width}.0f}" for value, width in columns))


if __name__ == "__main__":
    count, seed = map(int, [*sys.argv[1:], *("1000", "0")[len(sys.argv) - 1 :]])
    path = locate_model(SMALL_MODEL)
    with tempfile.TemporaryDirectory() as os.environ["CHATUI_HOME"]:
        turns, events = run(path, count, seed)
    _report(turns)
    print(dict(events), f"{sum(turn.right is None for turn in turns)} stops")
