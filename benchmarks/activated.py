"""The first token from an activated adapter that is new, against a cold read of 2,000 tokens

Each adapter has rank 8 on every linear layer, as `chatui train` makes them, with random weights.
Loading it counts.
"""

import asyncio
import tempfile
import time
from pathlib import Path

from benchmarks.cache import first_token, long_chat, report, worker
from chatui.library.adapters.spec import AdapterSpec
from chatui.protocol.messages import Delta
from tests.support.weights.adapters import write_faint_activated


async def measure(model: Path, folder: Path) -> dict[str, tuple[float, int]]:
    with worker(model, 2200, cache_disk=0) as backend:
        chat = await long_chat(backend, model)
        cold = await first_token(chat)
        adapter = write_faint_activated(
            folder / "new.gguf", model, (await backend.load()).invocation
        )
        arrivals = []
        chat.events.subscribe(
            lambda event: isinstance(event, Delta) and arrivals.append(time.perf_counter())
        )
        began = time.perf_counter()
        await chat.adapters.use(AdapterSpec(str(adapter)))
        usage = (await chat.regenerate()).provenance.usage
        swap = ((arrivals[0] - began) * 1000, usage.prompt_tokens - usage.cached_tokens)
        return {"cold read": cold, "a swap, then regenerate": swap}


def run(model: Path, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        report([asyncio.run(measure(model, Path(folder))) for _ in range(rounds)])
