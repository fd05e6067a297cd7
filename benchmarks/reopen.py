"""Time to the first token after reopening a 2,000-token conversation

Each turn is a new `chatui ask --chat` process. The time is the engine's, without loading.
"""

import asyncio
from contextlib import closing
from pathlib import Path

from benchmarks.cache import QUESTION, long_chat, report, worker
from chatui.conversation.detached import ConversationTree
from chatui.conversation.store import ConversationStore
from chatui.files import kv_folder
from tests.support.program import chatui_json


async def history(model: Path) -> ConversationTree:
    with worker(model, 4096, cache_disk=0) as backend:
        return ConversationTree.of((await long_chat(backend, model)).conversation)


def run(model: Path, rounds: int) -> None:
    whole, measured = asyncio.run(history(model)), []

    def turn() -> tuple[float, int]:
        flags = ("--chat", whole.record.name, "--json", "-n", "1", "--temp", "0")
        reply = chatui_json("ask", model, QUESTION, *flags)
        return reply["first_token_ms"], reply["prompt_tokens"] - reply["cached_tokens"]

    for _ in range(rounds):
        with closing(ConversationStore.on_disk()) as store:
            kv_folder.trim(0)
            store.add([whole])
            measured.append({"cold read": turn(), "reopened": turn()})
            store.delete(store.open(whole.record.id))
    report(measured)
