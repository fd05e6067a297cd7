"""Chooses the window and the GPU layers that the user left open, to fit the free memory."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from chatui.hardware.footprint import Footprint, gigabytes, pool_cells
from chatui.hardware.memory import Memory
from chatui.settings import Loading
from chatui.settings.sections import DEFAULT_CONTEXT_CAP

Verdict = Literal["yes", "tight", "no"]

_UNSTATED_CONTEXT = 4096
_SMALLEST_WINDOW = 1024
_WORTH_LAYERS = 4096
"""Down to this window it is better to shrink than to take layers off the GPU."""
_SPARE_RAM, _SPARE_VRAM = 400_000_000, 600_000_000


class Fit(NamedTuple):
    window: int
    cells: int
    gpu_layers: int
    """The output layer counts as one, as it does for llama.cpp."""


def full_window(settings: Loading, trained: int) -> int:
    if settings.ctx_size > 0:
        return settings.ctx_size
    full = trained or _UNSTATED_CONTEXT
    return full if settings.ctx_size == 0 else min(full, DEFAULT_CONTEXT_CAP)


def ideal(model: Footprint, settings: Loading, memory: Memory) -> Fit:
    """What it would get with memory to spare."""
    window, every = full_window(settings, model.trained_context), model.layers + 1
    layers = every if settings.gpu_layers < 0 else min(settings.gpu_layers, every)
    return Fit(window, pool_cells(window, settings), layers if memory.gpus else 0)


def shrunk(start: Fit, settings: Loading) -> Iterator[Fit]:
    """Ever smaller caches, as far as the user has left their size open."""
    window, cells, layers = start
    if cells > window and settings.kv_budget == Loading().kv_budget:
        yield Fit(window, window, layers)
    while settings.ctx_size < 0 and window // 2 >= _SMALLEST_WINDOW:
        window //= 2
        keeps_budget = settings.kv_budget != Loading().kv_budget
        yield Fit(window, pool_cells(window, settings) if keeps_budget else window, layers)


def choose(model: Footprint, settings: Loading, memory: Memory) -> Fit:
    first = ideal(model, settings, memory)
    options = [first, *shrunk(first, settings)]
    modest = [fit for fit in options if fit.window >= min(first.window, _WORTH_LAYERS)]
    # Where the GPU shares the RAM, taking layers off it helps only with its own, lower limit.
    over_limit = not memory.unified or not _fits_gpu(model, settings, memory, modest[-1])
    if first.gpu_layers and settings.gpu_layers < 0 and over_limit:
        options = [*modest]
        for layers in reversed(range(first.gpu_layers)):
            if _fits_gpu(model, settings, memory, fewer := modest[-1]._replace(gpu_layers=layers)):
                options += [fewer, *shrunk(fewer, settings)]
                break
    if found := next((fit for fit in options if fits(model, settings, memory, fit)), None):
        return found
    # The weights alone are too much, so a tiny window would only add to the trouble.
    return modest[-1]._replace(gpu_layers=options[-1].gpu_layers)


def fits(model: Footprint, settings: Loading, memory: Memory, fit: Fit) -> bool:
    in_ram, on_gpu = _split(model, settings, fit)
    in_ram += on_gpu * memory.unified
    return in_ram + _SPARE_RAM <= memory.free and _fits_gpu(model, settings, memory, fit)


def verdict(model: Footprint, settings: Loading, memory: Memory) -> Verdict:
    """`tight` where it would fit if other programs gave their memory back."""
    for available, answer in ((memory, "yes"), (memory.emptied(), "tight")):
        if fits(model, settings, available, choose(model, settings, available)):
            return answer  # type: ignore[return-value]
    return "no"


def explain(model: Footprint, settings: Loading, memory: Memory, fit: Fit) -> str:
    """What was chosen, and why."""
    first, needs = ideal(model, settings, memory), model.needs(settings, fit.cells)
    if settings.ctx_size >= 0:
        why = "as you set it"
    elif fit.window < first.window:
        why = f"{first.window:,} doesn't fit"
    else:
        why = "its full size" if fit.window == model.trained_context else "the default"
    where = "on the CPU"
    if fit.gpu_layers > model.layers:
        where = "all on the GPU"
    elif fit.gpu_layers or first.gpu_layers:
        reason = "" if settings.gpu_layers >= 0 else " (as many as fit)"
        where = f"{fit.gpu_layers} of {model.layers + 1} layers on the GPU{reason}"
    free = gigabytes(memory.free)
    free += f" + {gigabytes(memory.vram)} VRAM" if memory.gpus and not memory.unified else ""
    return f"Window {fit.window:,} ({why}), {where}. Needs {gigabytes(needs.total)}; {free} free."


def _split(model: Footprint, settings: Loading, fit: Fit) -> tuple[float, float]:
    """Bytes in RAM and on the GPU. A layer's cache goes where its weights go."""
    needs, share = model.needs(settings, fit.cells), fit.gpu_layers / (model.layers + 1)
    on_gpu = (needs.weights - model.embeddings + needs.cache) * share + needs.scratch * bool(share)
    return needs.total - on_gpu, on_gpu


def _fits_gpu(model: Footprint, settings: Loading, memory: Memory, fit: Fit) -> bool:
    spare = 0 if memory.unified else _SPARE_VRAM * len(memory.gpus)
    return not fit.gpu_layers or _split(model, settings, fit)[1] + spare <= memory.vram
