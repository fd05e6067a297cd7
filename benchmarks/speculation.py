"""The writing rate with speculation, against without

One worker writes each reply both ways, in turns. A small model can't be relied on to do as it is
asked, so each reply is given its first words.
"""

import asyncio
from collections import defaultdict
from pathlib import Path

from benchmarks.cache import worker
from benchmarks.report import ratios, row, spread
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from tests.support.chats import loaded_chat

CODE = '''def merge(left, right):
    """Merge two sorted lists into one sorted list."""
    result = []
    i = j = 0
    while i < len(left) and j < len(right):
        if left[i] <= right[j]:
            result.append(left[i])
            i += 1
        else:
            result.append(right[j])
            j += 1
    result.extend(left[i:])
    result.extend(right[j:])
    return result


def merge_sort(items):
    """Return a new list with the items in ascending order."""
    if len(items) <= 1:
        return list(items)
    middle = len(items) // 2
    return merge(merge_sort(items[:middle]), merge_sort(items[middle:]))
'''
CASES = {
    "editing code": (
        f"Rename the function merge to combine, and give the whole code.\n\n```python\n{CODE}```",
        "```python\ndef combine(left, right):",
        {"temp": 0},
    ),
    "prose": (
        "Write a long story about a lighthouse keeper.",
        "Once upon a time",
        {"seed": 1, "logit_bias": ["2-inf", "0-inf"]},
    ),
}


async def measure(model: Path, rounds: int) -> None:
    with worker(model, 2048, cache_disk=0) as backend:
        for name, (question, opening, flags) in CASES.items():
            chat = loaded_chat(backend, model, flags | {"max_tokens": 170})
            rates = defaultdict(list)
            chat.conversation.append(Message(role="user", parts=from_text(question)))
            for number in range(rounds):
                for speculation in (True, False) if number % 2 else (False, True):
                    chat.settings.shared.flags["speculation"] = speculation
                    usage = (await chat.begin_reply_with(opening)).provenance.usage
                    rates[speculation].append(usage.tokens_per_second)
                    if speculation:
                        guessed = f"{usage.speculated_tokens} of {usage.completion_tokens} guessed"
            gain = f"{spread(ratios(rates[True], rates[False]), 2)} ×"
            row(name, f"{spread(rates[False])} tok/s without", gain, guessed)


def run(model: Path, rounds: int) -> None:
    asyncio.run(measure(model, rounds))
