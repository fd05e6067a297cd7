"""Chooses the window, cache and GPU layers that the user left open, to fit the free memory."""

import platform
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from chatui.hardware.footprint import ROLLBACK, Footprint, Needs, gigabytes, pool_cells
from chatui.hardware.memory import Memory
from chatui.settings import Loading
from chatui.settings.sections import DEFAULT_CONTEXT_CAP

Verdict = Literal["yes", "tight", "no"]

_UNSTATED_CONTEXT = 4096
_SMALLEST_WINDOW = 1024
_FEW_REPLIES = 4
_WORTH_LAYERS = 4096
"""Down to this window it is better to shrink than to take layers off the GPU."""
_SPARE_RAM = 400_000_000
_SPARE_VRAM = 600_000_000
_SPARE_SHARED = 2**30
"""Metal only warns past its limit, so there no failed allocation would correct the estimate."""


class MemoryFit(NamedTuple):
    window: int
    cells: int
    gpu_layers: int
    """The output layer counts as one, as it does for llama.cpp."""
    cpu_experts: int = 0
    """How many of the first layers keep their experts in RAM."""
    swa_full: bool = False
    flash_attn: Literal["on", "off", "auto"] = "auto"
    rollback: int = 0

    def applied_to(self, settings: Loading) -> Loading:
        return replace(settings, swa_full=self.swa_full, flash_attn=self.flash_attn)

    def needs(self, model: Footprint, settings: Loading) -> Needs:
        return model.needs(self.applied_to(settings), self.cells, self.rollback)


def full_window(settings: Loading, trained: int) -> int:
    if settings.ctx_size > 0:
        return settings.ctx_size
    full = trained or _UNSTATED_CONTEXT
    return full if settings.ctx_size == 0 else min(full, DEFAULT_CONTEXT_CAP)


def ideal(model: Footprint, settings: Loading, memory: Memory) -> MemoryFit:
    """What it would get with memory to spare."""
    window = full_window(settings, model.trained_context)
    every = model.layers + 1
    layers = every if settings.gpu_layers < 0 else min(settings.gpu_layers, every)
    layers *= bool(memory.gpus)
    experts = min(len(model.experts), every if settings.cpu_moe else max(0, settings.n_cpu_moe))
    # A full-size sliding-window cache is only good for shifting.
    shifts = bool(model.sliding_window) and model.shifts and settings.window_move == "auto"
    cells = pool_cells(window, settings)
    flash_attn = "off" if not layers and _is_faster_without_flash(settings) else settings.flash_attn
    rollback = ROLLBACK if model.rolls_back else 0
    return MemoryFit(
        window, cells, layers, experts, settings.swa_full or shifts, flash_attn, rollback
    )


def _is_faster_without_flash(settings: Loading) -> bool:
    """On an x86 CPU, flash attention prefills faster, but decodes much more slowly at depth.

    Without it, every reply in a batch attends over the cells of all, so many replies need it.
    """
    return (
        settings.flash_attn == "auto"
        and settings.cache_type_k == settings.cache_type_v == "f16"
        and settings.parallel <= _FEW_REPLIES
        and platform.machine().lower() in ("x86_64", "amd64")
    )


def shrunk(fit: MemoryFit, settings: Loading) -> Iterator[MemoryFit]:
    """Ever smaller caches, as far as the user has left their size open."""
    if (lean := _lean(fit, settings)) != fit:
        yield (fit := lean)
    keeps_budget = settings.kv_budget != Loading().kv_budget
    if fit.cells > fit.window and not keeps_budget:
        yield fit._replace(cells=fit.window)
    while settings.ctx_size < 0 and (window := fit.window // 2) >= _SMALLEST_WINDOW:
        cells = pool_cells(window, settings) if keeps_budget else window
        yield (fit := fit._replace(window=window, cells=cells))


def _lean(fit: MemoryFit, settings: Loading) -> MemoryFit:
    """Without the memory that was spent by choice, and that costs no window to give up."""
    return fit._replace(swa_full=settings.swa_full, flash_attn=settings.flash_attn, rollback=0)


def choose(model: Footprint, settings: Loading, memory: Memory) -> MemoryFit:
    first = ideal(model, settings, memory)
    options = [first, *shrunk(first, settings)]
    modest = [fit for fit in options if fit.window >= min(first.window, _WORTH_LAYERS)]
    # Where the GPU shares the RAM, taking layers off it helps only with its own, lower limit.
    over_limit = not memory.unified or not _fits_gpu(model, settings, memory, modest[-1])
    if first.gpu_layers and settings.gpu_layers < 0 and over_limit:
        options = [*modest]
        for less in _offloading_less(model, settings, _lean(first, settings), modest[-1]):
            if _fits_gpu(model, settings, memory, less):
                options += [less, *shrunk(less, settings)]
                break
    if found := next((fit for fit in options if fits(model, settings, memory, fit)), None):
        return found
    # The weights alone are too much, so a tiny window would only add to the trouble.
    last = options[-1]
    return modest[-1]._replace(gpu_layers=last.gpu_layers, cpu_experts=last.cpu_experts)


def _offloading_less(
    model: Footprint, settings: Loading, full: MemoryFit, modest: MemoryFit
) -> Iterator[MemoryFit]:
    """Experts leave the GPU first: a token uses few of them, so they cost the least in RAM."""
    if model.experts and settings.n_cpu_moe < 0:
        for experts in range(full.cpu_experts + 1, len(model.experts) + 1):
            yield full._replace(cpu_experts=experts)
        yield (modest := modest._replace(cpu_experts=len(model.experts)))
    for layers in reversed(range(modest.gpu_layers)):
        yield modest._replace(gpu_layers=layers)


def fits(model: Footprint, settings: Loading, memory: Memory, fit: MemoryFit) -> bool:
    in_ram, on_gpu = _split(model, settings, fit)
    if memory.unified:
        in_ram += max(0, on_gpu - memory.reserved)
    return in_ram + _SPARE_RAM <= memory.free and _fits_gpu(model, settings, memory, fit)


def fit_together(models: Sequence[tuple[Footprint, Loading]], memory: Memory) -> bool:
    """Whether the first can have all that it would have alone, while the others stay loaded.

    Their caches are out of the free RAM already. Their weights are mapped, and so count as free.
    """
    in_ram = on_gpu = 0.0
    for is_loaded, (model, settings) in enumerate(models):
        ram, gpu = _split(model, settings, ideal(model, settings, memory))
        in_ram += min(ram, model.weights) if is_loaded else ram + _SPARE_RAM
        on_gpu += gpu + (_SPARE_VRAM if gpu else 0)
    if memory.unified:
        in_ram += on_gpu
    return in_ram <= memory.free and on_gpu <= memory.vram


def verdict(model: Footprint, settings: Loading, memory: Memory) -> Verdict:
    """`tight` where it would fit if other programs gave their memory back."""
    for available, answer in ((memory, "yes"), (memory.emptied(), "tight")):
        if fits(model, settings, available, choose(model, settings, available)):
            return answer  # type: ignore[return-value]
    return "no"


def explain(model: Footprint, settings: Loading, memory: Memory, fit: MemoryFit) -> str:
    """What was chosen, and why."""
    first = ideal(model, settings, memory)
    needs = fit.needs(model, settings)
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
    if fit.gpu_layers and fit.cpu_experts:
        where = f"{where.removeprefix('all ')} but for {fit.cpu_experts} layers' experts"
    free = gigabytes(memory.free)
    free += f" + {gigabytes(memory.vram)} VRAM" if memory.gpus and not memory.unified else ""
    return f"Window {fit.window:,} ({why}), {where}. Needs {gigabytes(needs.total)}; {free} free."


def _split(model: Footprint, settings: Loading, fit: MemoryFit) -> tuple[float, float]:
    """Bytes in RAM and on the GPU. A layer's cache goes where its weights go."""
    needs = fit.needs(model, settings)
    share = fit.gpu_layers / (model.layers + 1)
    dense = needs.weights - model.embeddings - sum(model.experts)
    experts = sum(model.experts[max(fit.cpu_experts, model.layers + 1 - fit.gpu_layers) :])
    on_gpu = (dense + needs.cache) * share + experts + (needs.scratch if share else 0)
    return needs.total - on_gpu, on_gpu


def _fits_gpu(model: Footprint, settings: Loading, memory: Memory, fit: MemoryFit) -> bool:
    spare = _SPARE_SHARED if memory.unified else _SPARE_VRAM * len(memory.gpus)
    return not fit.gpu_layers or _split(model, settings, fit)[1] + spare <= memory.vram
