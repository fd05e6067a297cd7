"""Time to the first token after a change of adapters, on a 2,000-token history

The adapters have rank 4 and random weights, on every layer's query and value projections. The cold
read is under the first of them.
"""

import asyncio
import os
from pathlib import Path

from benchmarks.cache import first_token, long_chat, report, worker
from chatui.library.adapters.spec import AdapterSpec
from chatui.library.gguf.header import read_header
from tests.support.weights.adapters import write_peft


def write_adapter(model: Path, name: str, alpha: float) -> str:
    shapes = {}
    for tensor, place in read_header(model).tensors.items():
        match tensor.split("."):
            case ["blk", layer, "attn_q" | "attn_v" as part, "weight"]:
                shapes[f"model.layers.{layer}.self_attn.{part[-1]}_proj"] = place.shape[::-1]
    folder = Path(os.environ["CHATUI_HOME"], name)
    write_peft(folder, shapes, lora_alpha=alpha)
    return str(folder)


async def measure(model: Path) -> dict[str, tuple[float, int]]:
    with worker(model, 4096, cache_disk=0) as backend:
        chat = await long_chat(backend, model)
        a, b, c = (
            chat.model.adapters.choose(AdapterSpec(write_adapter(model, name, alpha)))
            for name, alpha in {"a": 0.1, "b": 0.2, "c": 0.3}.items()
        )
        await chat.adapters.set([a])
        results = {"cold read": await first_token(chat)}
        since = len(chat.conversation.messages)

        await chat.adapters.set([b])
        results["first swap, sent at once"] = await first_token(chat)
        await chat.adapters.set([c])
        await chat.read_ahead.prefill()
        results["first swap, read while typing"] = await first_token(chat)

        chat.conversation.rewind(since)  # So that this case, too, has one new message to read.
        await chat.adapters.set([a])
        results["return, sent at once"] = await first_token(chat)
        return results


def run(model: Path, rounds: int) -> None:
    report([asyncio.run(measure(model)) for _ in range(rounds)])
