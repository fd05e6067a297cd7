"""Enter to the first token of a typed 60-token message, after a 2,000-token history

The real app runs headless on the real worker, and the time ends when the token is in the reply.
Keys come 0.12 s apart, which is 100 words a minute. The cold read is of the same prompt.
"""

import asyncio
import time
from contextlib import closing
from pathlib import Path

from benchmarks.cache import FLAGS, long_chat, report
from chatui.backends.local.backend import LocalBackend
from chatui.conversation.detached import ConversationTree
from chatui.conversation.store import ConversationStore
from tests.support.driver import Driver, running

MESSAGE = (
    "I am planning a trip for next spring with two friends who like old towns, long walks and good "
    "food, but we do not want to spend much or sit on a bus all day. Which three cities in Spain "
    "or Italy would you pick for us, and in what order should we see them?"
)
_KEY_S = 0.12


async def _enter(user: Driver) -> tuple[float, int]:
    path, length = (
        user.pane.chat.conversation.messages,
        len(user.pane.chat.conversation.messages),
    )
    began = time.perf_counter()
    user.key("enter")
    while len(path) < length + 2 or not path[-1].text:
        await asyncio.sleep(0.004)
    elapsed = time.perf_counter() - began
    await user.until(lambda: not user.pane.chat.busy)
    usage = path[-1].provenance.usage
    return elapsed * 1000, usage.prompt_tokens - usage.cached_tokens


async def typed(user: Driver, message: str, pause_s: float) -> tuple[float, int]:
    await asyncio.sleep(2)
    for character in message:
        user.key(character)
        await asyncio.sleep(_KEY_S)
    await asyncio.sleep(pause_s)
    return await _enter(user)


async def measure(model: Path) -> dict[str, tuple[float, int]]:
    store, flags = (
        ConversationStore.on_disk(),
        FLAGS | {"ctx_size": 4096, "cache_disk": 0, "recall": 0},
    )
    with closing(LocalBackend()) as backend:
        async with running(backend, model=model, flags=flags) as user:
            settings = user.pane.chat.settings.shared
            settings.flags["read_ahead"] = False
            (added,) = store.add(
                [ConversationTree.of((await long_chat(backend, model)).conversation)]
            )
            user.workspace.open(user.workspace.store.open(added.id))
            await user.paste(MESSAGE)
            results = {"cold read": await _enter(user)}
            await user.paste(MESSAGE)
            results["without reading ahead"] = await _enter(user)
            settings.flags["read_ahead"] = True
            results["Enter as the next key"] = await typed(user, MESSAGE, 0)
            results["Enter a second later"] = await typed(user, MESSAGE, 1)
    return results


def run(model: Path, rounds: int) -> None:
    report([asyncio.run(measure(model)) for _ in range(rounds)])
