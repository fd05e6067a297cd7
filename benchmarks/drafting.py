"""The writing rate with the 135M model as a draft, against no speculation

Give it SmolLM2-1.7B. One worker writes each reply both ways, in turns, and so do two llama-servers.
Each round has another seed, and a reply is given its first words.
"""

import asyncio
import os
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import httpx2

from benchmarks.report import ratios, row, spread
from chatui.backends.local.backend import LocalBackend
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.library.models.locate import locate_model
from tests.support import llama_server
from tests.support.chats import chat_on

TOKENS = 120
_CODE = "Write a Python class for a binary search tree, with insert, search and delete."
_STORY = "Write a long story about a lighthouse keeper."
CASES = {
    "new code": (_CODE, "```python\n", 0.0),
    "prose": (_STORY, "Once upon a time", 0.0),
    "prose at 0.8": (_STORY, "Once upon a time", 0.8),
}


async def _ours(model: Path, draft: Path, rounds: int) -> None:
    flags = {"model_draft": os.fspath(draft), "max_tokens": TOKENS, "ctx_size": 2048}
    first = chat_on(LocalBackend(), model, flags | {"cache_disk": 0})
    with closing(first.app.pool) as models:
        for name, (question, opening, temp) in CASES.items():
            chat, rates = first.sibling(Conversation()), defaultdict(list)
            chat.conversation.append(Message(role="user", parts=from_text(question)))
            for number in range(rounds):
                for drafts in (True, False) if number % 2 else (False, True):
                    models.settings.flags |= {"speculation": drafts, "temp": temp, "seed": number}
                    usage = (await chat.begin_reply_with(opening)).provenance.usage
                    rates[drafts].append(usage.tokens_per_second)
                    if drafts:
                        guessed = f"{usage.speculated_tokens} of {usage.completion_tokens} guessed"
            _report(name, rates, guessed)


def _theirs(model: Path, draft: Path, rounds: int) -> None:
    options = {False: (), True: ("-md", draft, "--spec-type", "draft-simple")}
    with ExitStack() as stack:
        urls = {
            drafts: stack.enter_context(llama_server.llama_server(model, "-c", 2048, *more))[0]
            for drafts, more in options.items()
        }
        for name, (question, opening, temp) in CASES.items():
            turns = {"user": question, "assistant": opening}
            body = {"messages": [{"role": role, "content": text} for role, text in turns.items()]}
            rates = defaultdict(list)
            for number in range(rounds):
                for drafts, url in urls.items():
                    body |= {"max_tokens": TOKENS, "temperature": temp, "seed": number}
                    timings = httpx2.post(
                        f"{url}/v1/chat/completions", json=body, timeout=600, trust_env=False
                    ).json()["timings"]
                    rates[drafts].append(timings["predicted_per_second"])
            guessed = f"{timings.get('draft_n_accepted', 0)} of {timings['predicted_n']} guessed"
            _report(f"llama-server, {name}", rates, guessed)


def _report(name: str, rates: dict[bool, list[float]], guessed: str) -> None:
    gain = f"{spread(ratios(rates[True], rates[False]), 2)} ×"
    row(name, f"{spread(rates[False])} tok/s without", gain, guessed)


def run(model: Path, rounds: int) -> None:
    draft = locate_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    asyncio.run(_ours(model, draft, rounds))
    _theirs(model, draft, rounds) if llama_server.program() else row(llama_server.MISSING)
