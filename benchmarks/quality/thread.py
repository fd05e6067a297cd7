"""How often a reply uses what the user said three and ten windows earlier

The chats are in `thread.toml`. Each is scored by a pattern, against the same chat in a window that
holds everything. Use a model of 1.7B parameters or more: on two cores that takes over an hour.
"""

import asyncio
import re
import tomllib
from collections.abc import Iterable
from contextlib import closing, nullcontext
from itertools import cycle, islice
from pathlib import Path
from statistics import mean
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.report import row
from chatui.backends.local.backend import LocalBackend
from chatui.chat.chat import Chat
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.protocol.dialogue import Turn
from tests.support.chats import chat_on

DATA = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
WINDOW = 384
_TOKENS_PER_EXCHANGE = 82
_REPLY_TOKENS = 48


class Way(NamedTuple):
    window: int = WINDOW
    is_typed: bool = False
    """Whether the model reads each turn as it comes, or else only the last prompt."""
    summary: str = "off"
    has_notes: bool = True


WAYS = {
    "A window that holds everything": Way(window=12 * WINDOW),
    "Imported": Way(),
    "Turn by turn": Way(is_typed=True),
    "Turn by turn, with summaries": Way(is_typed=True, summary="on"),
    "Without notes, as in 0.2.0": Way(has_notes=False),
}


class Result(NamedTuple):
    opening: int
    windows: int
    reply: str
    uses_it: bool


def is_held_out(opening: int) -> bool:
    return opening % 3 == 2


def history(opening: int, windows: int) -> list[list[str]]:
    """Its exchanges. The opening is the first, second, third or fourth of them."""
    start = opening * 13
    count = round(windows * WINDOW / _TOKENS_PER_EXCHANGE)
    exchanges = list(islice(cycle(DATA["small_talk"]), start, start + count))
    thanks = DATA["acknowledgements"]
    exchange = [DATA["openings"][opening]["says"], thanks[opening // 3 % len(thanks)]]
    exchanges.insert(opening % 4, exchange)
    return exchanges


async def _add(chat: Chat, question: str, reply: str, way: Way) -> None:
    if way.is_typed:
        chat.settings.shared.flags["max_tokens"] = 0
        await chat.start_reply(lambda exchange: _dictate(exchange, question, reply))
        chat.settings.shared.flags["max_tokens"] = _REPLY_TOKENS
        if way.summary == "on" and chat.summary.is_due:
            await chat.summary.write()
    else:
        chat.conversation.append(Message(role="user", parts=from_text(question)))
        chat.conversation.append(Message(role="assistant", parts=from_text(reply)))


async def _dictate(exchange, question: str, reply: str) -> Message:
    exchange.begin()
    exchange.chat.conversation.append(Message(role="user", parts=from_text(question)))
    return await exchange.answer(Turn("", "assistant", reply))


async def results(model: Path, way: Way, openings: Iterable[int], lengths=(3, 10)):
    flags = {"ctx_size": way.window, "temp": 0, "max_tokens": _REPLY_TOKENS, "parallel": 1}
    flags |= {"cache_disk": 0, "cache_ram": 0, "flash_attn": "on", "recall": -1}
    flags["summary"] = way.summary
    without_notes = patch("chatui.conversation.notes._weighed", return_value=[])
    with closing(LocalBackend()) as backend, nullcontext() if way.has_notes else without_notes:
        first = chat_on(backend, model, flags)
        for opening in openings:
            chat, added = first.sibling(Conversation()), 0
            for windows in lengths:
                for question, reply in history(opening, windows)[added:]:
                    await _add(chat, question, reply, way)
                    added += 1
                length = len(chat.conversation.messages)
                for message, pattern in DATA["openings"][opening]["endings"]:
                    text = (await chat.send(message)).text
                    yield Result(opening, windows, text, bool(re.search(pattern, text, re.I)))
                    chat.conversation.rewind(length)


async def _report(model: Path) -> None:
    whole = {}
    for name, way in WAYS.items():
        every = [each async for each in results(model, way, range(len(DATA["openings"])))]
        for windows in (3, 10):
            own = [each for each in every if each.windows == windows]
            score = sum(each.uses_it for each in own)
            held_out = sum(each.uses_it for each in own if is_held_out(each.opening))
            row(
                f"{name}, {windows}",
                f"{score} of {len(own)}: {score / (whole.setdefault(windows, score) or 1):.2f}",
                f"held out: {held_out} of {len(own) // 3}",
                f"{mean(len(each.reply.split()) for each in own):.0f} words",
                f"{sum(bool(re.search(DATA['strays'], e.reply, re.I)) for e in own)} stray",
            )


def run(model: Path, _rounds: int) -> None:
    asyncio.run(_report(model))
