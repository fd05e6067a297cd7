"""The first token from an activated adapter that is new, against a cold read of 2,000 tokens

Each adapter has rank 8 on every linear layer, as `chatui train` makes them, with random weights.
Loading it counts.
"""

import asyncio
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.cache import first_token, long_chat, report, worker
from chatui.library.adapters.spec import AdapterSpec
from chatui.library.convert import INVOCATION_KEY
from chatui.library.gguf.header import read_header
from chatui.protocol.messages import Delta
from tests.support.tiny_models import write_file


def write_adapter(path: Path, model: Path, invocation: tuple[int, ...]) -> Path:
    header = read_header(model)
    random = np.random.default_rng()
    tensors = {}
    for name, tensor in header.tensors.items():
        if name.startswith("blk.") and len(tensor.shape) == 2:
            inputs, outputs = tensor.shape
            for half, shape in (("a", (8, inputs)), ("b", (outputs, 8))):
                tensors[f"{name}.lora_{half}"] = random.normal(0, 0.01, shape).astype(np.float16)
    metadata = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 16.0}
    return write_file(
        path, header.architecture, metadata | {INVOCATION_KEY: [*invocation]}, tensors
    )


async def measure(model: Path, folder: Path) -> dict[str, tuple[float, int]]:
    with worker(model, 2200, cache_disk=0) as backend:
        chat = await long_chat(backend, model)
        cold = await first_token(chat)
        adapter = write_adapter(folder / "new.gguf", model, (await backend.load()).invocation)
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
