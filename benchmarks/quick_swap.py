"""How far a quick swap is from a fresh read, and how much sooner it answers

It always uses the starter model, with the two example adapters. The history was written with no
adapter. The exact reply is written greedily; the quick one is then made to say the same tokens, and
the two distributions are compared at each.
"""

import asyncio
from pathlib import Path

import numpy as np

from benchmarks.cache import first_token, long_chat, worker
from benchmarks.report import ratios, row, spread
from chatui.library.adapters.spec import AdapterSpec
from chatui.library.models.locate import locate_model
from tests.support.rig import Rig
from tests.support.shared import ROOT

QUESTIONS = ("What do bees make?", "Why is the sky blue?", "Name a river.", "How do I boil an egg?")
ADAPTERS = [AdapterSpec(str(path)) for path in sorted(ROOT.glob("examples/adapters/*.gguf"))]


def _replies(rig: Rig, chat, scripts: list[list[int]] | None) -> list[np.ndarray]:
    """The log-probabilities at each token of the reply to each question."""
    found, length = [], len(chat.conversation.messages)
    for number, question in enumerate(QUESTIONS):
        rig.script(scripts[number] if scripts else [])
        rig.say(chat, question)
        logits = np.array([logits for _, logits, _ in rig.samples], dtype=np.float64)
        found.append(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        chat.conversation.rewind(length)
    return found


def _fidelity(model: Path, history: int) -> None:
    rig = Rig(model, ctx_size=4096, cache_disk=0)
    chat = asyncio.run(long_chat(rig, model, history))
    flags = chat.settings.shared.flags = chat.settings.shared.flags | {"max_tokens": 24}
    flags["speculation"] = False
    asyncio.run(chat.read_ahead.prefill())
    for spec in ADAPTERS:
        # A scale that differs in the fourth place keeps the exact cache from being found.
        near = spec._replace(scale=1.0001)
        chat.conversation.set_setup(adapters=(rig.adapters.choose(near),))
        flags["quick_swap"] = False
        exact = _replies(rig, chat, None)
        chat.conversation.set_setup(adapters=())
        asyncio.run(chat.read_ahead.prefill())
        chat.conversation.set_setup(adapters=(rig.adapters.choose(spec),))
        flags["quick_swap"] = True
        quick = _replies(rig, chat, [each.argmax(axis=1).tolist() for each in exact])
        p, q = np.concatenate(exact), np.concatenate(quick)
        divergence = (np.exp(p) * (p - q)).sum(axis=1)
        agreement = (p.argmax(axis=1) == q.argmax(axis=1)).mean()
        row(
            f"{Path(spec.source).stem}, {history:,} tokens",
            f"KL {divergence.mean():.3f} (at most {divergence.max():.2f})",
            f"{agreement:.2f} of {len(p)} greedy tokens agree",
        )


async def _waits(model: Path, rounds: int) -> None:
    times = {True: [], False: []}
    with worker(model, 4096, cache_disk=0) as backend:
        chat = await long_chat(backend, model)
        await first_token(chat)
        for number in range(rounds):
            spec = ADAPTERS[0]._replace(scale=1 - number / 100)
            chat.conversation.set_setup(adapters=(chat.model.adapters.choose(spec),))
            for quick, waits in times.items():
                chat.settings.shared.flags["quick_swap"] = quick
                waits.append((await first_token(chat))[0])
    sooner = f"{spread(ratios(times[False], times[True]))} × sooner"
    row("first token", *(f"{spread(waits, 0)} ms" for waits in times.values()), sooner)


def run(_model: Path, rounds: int) -> None:
    model = locate_model("HuggingFaceTB/SmolLM2-360M-Instruct")
    asyncio.run(_waits(model, rounds))
    for history in (500, 2000):
        _fidelity(model, history)
