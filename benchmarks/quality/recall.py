"""How often recall brings a question's evidence into the prompt, and what it costs a typed message

The conversations and their questions are LoCoMo's (Maharana and others, ACL 2024). The rule was
tuned on the first two. `unrelated.txt` has messages that should recall nothing; a model wrote them.
"""

import asyncio
import io
import json
import time
from contextlib import closing, redirect_stderr
from pathlib import Path

from benchmarks.report import ratios, row, spread
from benchmarks.typing import typed
from chatui.backends import outcome
from chatui.backends.local.backend import LocalBackend
from chatui.chat.chat import Chat
from chatui.chat.inspection import next_prompt
from chatui.chat.recall import When
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import Document, Text, from_text, recalled
from chatui.conversation.store import ConversationStore
from chatui.protocol.dialogue import Window
from chatui.protocol.messages import Preview, Previewed
from tests.support.chats import loaded_chat
from tests.support.driver import running
from tests.support.rig import Rig
from tests.support.shared import shared

_NAMES = ("locomo-26", "locomo-30", "locomo-41")
_SLOW_RATE = 170  # Tokens a second, as two cores read for the smallest model.
_UNRELATED = Path(__file__).with_name("unrelated.txt").read_text().splitlines()


def load(name: str, conversation: Conversation) -> list[dict]:
    """Adds its messages to the conversation, and gives its questions."""
    data = json.loads(shared(f"recall/{name}.json").read_text())
    conversation.extend(
        Message(role=m["role"], parts=from_text(m["content"])) for m in data["messages"]
    )
    return data["questions"]


async def _sent(chat: Chat, text: str) -> tuple[Message, str]:
    chat.conversation.move_window(Window())
    message, preview = await next_prompt(chat, from_text(text))
    return message, preview.prompt


async def _score(rig: Rig, name: str, budget: int) -> None:
    chat = rig.chat(recall=budget)
    questions, found = load(name, chat.conversation), []
    for question in questions:
        prompt = (await _sent(chat, question["question"]))[1]
        texts = (chat.conversation.messages[at].text.strip() for at in question["evidence"])
        found.append([text in prompt for text in texts])
    needless = [text for text in _UNRELATED if recalled((await _sent(chat, text))[0].parts)]
    some, every = (sum(map(test, found)) / len(found) for test in (any, all))
    row(
        f"{name}, budget {budget}",
        f"evidence: some {some:.2f}, all {every:.2f}, of {len(found)}",
        f"unrelated: {len(needless) / len(_UNRELATED):.2f} of {len(_UNRELATED)}",
    )


async def _score_without_a_pause(rig: Rig, name: str) -> None:
    """The passages are chosen as while typing, a word at a time, but the model reads none."""
    chat = loaded_chat(rig, rig.adapters.model_path, {"recall": 512}, interactive=True)
    questions, found = load(name, chat.conversation), []
    chat.recall._rate = _SLOW_RATE
    await chat.model.load()
    chat.conversation.move_window((await next_prompt(chat, from_text("Hi")))[1].window)
    for question in questions:
        chat.recall.read = []
        words = question["question"].split()
        for count in range(1, len(words) + 1):
            draft = Message(role="user", parts=from_text(" ".join(words[:count])))
            when = When.SENT if count == len(words) else When.TYPING
            plan = await chat.planner.plan_prompt(draft, recall=when)
            chat.recall.read = recalled(plan.question)
        prompt = (await outcome(rig, Preview("preview", plan.dialogue), Previewed)).prompt
        texts = (chat.conversation.messages[at].text.strip() for at in question["evidence"])
        found.append(any(text in prompt for text in texts))
    row(f"{name}, typed without a pause", f"evidence: some {sum(found) / len(found):.2f}")


async def _read_whole(rig: Rig, windows: int) -> float:
    said = (
        m["content"] for m in json.loads(shared(f"recall/{_NAMES[2]}.json").read_text())["messages"]
    )
    tokens = rig.vocabulary.tokenize("\n\n".join(said))[: windows * rig.info.window]
    began = time.perf_counter()
    await rig.chat(max_tokens=1).send(
        (Document("a.txt", rig.text(tokens)), Text("Summarise this."))
    )
    return time.perf_counter() - began


async def _first_token(model: Path, budget: int, number: int, pause_s: float) -> tuple[float, int]:
    conversation = ConversationStore.on_disk().new()
    question = load(_NAMES[2], conversation)[number]["question"]
    flags = {"ctx_size": 2048, "cache_disk": 0, "temp": 0, "max_tokens": 8, "recall": budget}
    with closing(LocalBackend()) as backend:
        async with running(backend, model=model, flags=flags) as user:
            user.workspace.open(user.workspace.store.open(conversation.id))
            await typed(user, "Thanks", 0)
            result = await typed(user, question, pause_s)
            assert bool(recalled(user.pane.chat.conversation.messages[-2].parts)) == bool(budget)
    return result


def run(model: Path, rounds: int) -> None:
    with redirect_stderr(io.StringIO()):  # llama.cpp's log.
        rig = Rig(model, ctx_size=2048, cache_disk=0)
    for budget in (0, 512):
        for name in _NAMES:
            asyncio.run(_score(rig, name, budget))
    asyncio.run(_score_without_a_pause(rig, _NAMES[2]))
    with redirect_stderr(io.StringIO()):
        rig = Rig(model, ctx_size=512, cache_disk=0)
    five, ten = (asyncio.run(_read_whole(rig, windows)) for windows in (5, 10))
    row("Reading 5 and 10 windows whole", f"{five:.0f} s and {ten:.0f} s: {ten / five:.2f} ×")
    for label, pause_s in (("Enter at once", 0), ("Enter after 3 s", 3)):
        trials = [
            [asyncio.run(_first_token(model, budget, number, pause_s)) for budget in (0, 512)]
            for number in range(rounds)
        ]
        off, on = ([trial[side][0] for trial in trials] for side in (0, 1))
        row(f"{label}, off", f"{spread(off, 0)} ms")
        read = spread([trial[1][1] for trial in trials], 0)
        row(
            f"{label}, on",
            f"{spread(on, 0)} ms, {spread(ratios(on, off))} ×",
            f"{read} tokens read",
        )
