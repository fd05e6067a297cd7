"""Chooses the window, cache and GPU layers that the user left open, to fit the free memory."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from chatui.hardware.footprint import ROLLBACK, Footprint, Needs, gigabytes, pool_cells
from chatui.hardware.memory import Memory
from chatui.settings import Loading
from chatui.settings.sections import DEFAULT_CONTEXT_CAP, UNCAPPED

Verdict = Literal["yes", "tight", "no"]

_UNSTATED_CONTEXT = 4096
_SMALLEST_WINDOW = 1024
_FEW_REPLIES = 4
_WORTH_LAYERS = 4096
"""Down to this window it is better to shrink than to take layers off the GPU."""
_ENOUGH_FOR_AGENTS = 65_536
"""No weights leave the GPU for the sake of a larger window than this."""
_SPARE_RAM = 400_000_000
_SPARE_VRAM = 600_000_000
_SPARE_SHARED = 2**30
"""Metal only warns past its limit, so there no failed allocation would correct the estimate."""
_AFTER_SHORTAGE = 0.85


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
    cache_type: Literal["f16", "q8_0"] = "f16"
    """For the keys and the values, where the user has left that open."""

    def applied_to(self, settings: Loading) -> Loading:
        return replace(
            settings,
            swa_full=self.swa_full,
            flash_attn=self.flash_attn,
            cache_type_k=settings.cache_type_k.replace("auto", self.cache_type),
            cache_type_v=settings.cache_type_v.replace("auto", self.cache_type),
        )

    def needs(self, model: Footprint, settings: Loading) -> Needs:
        return model.needs(self.applied_to(settings), self.cells, self.rollback)


def full_window(settings: Loading, trained: int) -> int:
    if settings.ctx_size > 0:
        return settings.ctx_size
    full = trained or _UNSTATED_CONTEXT
    return full if settings.ctx_size in (0, UNCAPPED) else min(full, DEFAULT_CONTEXT_CAP)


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
    is_off = not layers and _may_be_faster_without_flash(settings)
    flash_attn = "off" if is_off else settings.flash_attn
    rollback = ROLLBACK if model.rolls_back else 0
    return MemoryFit(
        window, cells, layers, experts, settings.swa_full or shifts, flash_attn, rollback
    )


def _may_be_faster_without_flash(settings: Loading) -> bool:
    """On some CPUs flash attention decodes much more slowly at depth, which the engine measures.

    Without it, every reply in a batch attends over the cells of all, so many replies need it.
    """
    return (
        settings.flash_attn == "auto"
        and {settings.cache_type_k, settings.cache_type_v} <= {"auto", "f16"}
        and settings.parallel <= _FEW_REPLIES
    )


def shrunk(model: Footprint, settings: Loading, fit: MemoryFit) -> Iterator[MemoryFit]:
    """Ever smaller caches, as far as the user has left their size open."""
    for lean in _leaner(model, settings, fit):
        if lean != fit:
            yield (fit := lean)
    keeps_budget = settings.kv_budget != Loading().kv_budget
    if fit.cells > fit.window and not keeps_budget:
        yield fit._replace(cells=fit.window)
    while settings.ctx_size < 0 and (window := fit.window // 2) >= _SMALLEST_WINDOW:
        cells = pool_cells(window, settings) if keeps_budget else window
        yield (fit := fit._replace(window=window, cells=cells))


def _leaner(model: Footprint, settings: Loading, fit: MemoryFit) -> list[MemoryFit]:
    """The savings that cost no window: what was spent by choice, and then the cache's precision."""
    lean = fit._replace(swa_full=settings.swa_full, flash_attn=settings.flash_attn, rollback=0)
    is_open = settings.cache_type_k == settings.cache_type_v == "auto"
    can_quantise = model.quantises and (model.draft or model).quantises and model.keys
    if is_open and can_quantise and settings.flash_attn != "off":
        return [lean, lean._replace(cache_type="q8_0")]
    return [lean]


def choose(model: Footprint, settings: Loading, memory: Memory) -> MemoryFit:
    first = ideal(model, settings, memory)
    options = [first, *shrunk(model, settings, first)]
    whole = [fit for fit in options if fit.window >= min(first.window, _ENOUGH_FOR_AGENTS)]
    modest = [fit for fit in options if fit.window >= min(first.window, _WORTH_LAYERS)]
    # If the weights alone are too much, a tiny window would only add to the trouble.
    last_resort = modest[-1]
    # Where the GPU shares the RAM, taking layers off it helps only with its own, lower limit.
    over_limit = not memory.unified or not _fits_gpu(model, settings, memory, last_resort)
    if first.gpu_layers and settings.gpu_layers < 0 and over_limit:
        # Once weights have to leave the GPU, the whole window costs only a few more of them.
        partly = [_offloaded(model, settings, memory, fit) for fit in options[len(whole) - 1 :]]
        # Experts cost little in RAM, since a token uses few, so they leave before the window does.
        options = [*(whole if _moves_experts(model, settings) else modest), *partly]
        last_resort = _offloaded(model, settings, memory, last_resort)
    return next((fit for fit in options if fits(model, settings, memory, fit)), last_resort)


def _moves_experts(model: Footprint, settings: Loading) -> bool:
    return bool(model.experts) and settings.n_cpu_moe < 0


def _offloaded(model: Footprint, settings: Loading, memory: Memory, fit: MemoryFit) -> MemoryFit:
    """With as much on the GPU as it has room for."""
    while not _fits_gpu(model, settings, memory, fit):
        if _moves_experts(model, settings) and fit.cpu_experts < len(model.experts):
            fit = fit._replace(cpu_experts=fit.cpu_experts + 1)
        else:
            fit = fit._replace(gpu_layers=fit.gpu_layers - 1)
    return fit


def after_shortages(model: Footprint, settings: Loading, memory: Memory, count: int) -> Memory:
    """With less VRAM than the model had, for each time that it has run out of that."""
    if not (count and (used := _split(model, settings, choose(model, settings, memory))[1])):
        return memory
    share = min(1, (used * _AFTER_SHORTAGE**count + _spare_vram(memory)) / max(1, memory.vram))
    gpus = tuple(replace(gpu, free=int(gpu.free * share)) for gpu in memory.gpus)
    return replace(memory, gpus=gpus)


def fits(model: Footprint, settings: Loading, memory: Memory, fit: MemoryFit) -> bool:
    in_ram, on_gpu = _split(model, settings, fit)
    if memory.unified:
        in_ram += max(0, on_gpu - memory.reserved)
    return in_ram + _SPARE_RAM <= memory.free and _fits_gpu(model, settings, memory, fit)


def fit_together(models: Sequence[tuple[Footprint, Loading]], memory: Memory) -> bool:
    """Whether the first can have all that it would have alone, while the others stay loaded.

    Their caches are out of the free RAM already. So are their repacked weights, but the others are
    mapped from a file, and count as free.
    """
    in_ram = on_gpu = 0.0
    for is_loaded, (model, settings) in enumerate(models):
        ram, gpu = _split(model, settings, ideal(model, settings, memory))
        mapped = min(ram, model.weights) * (1 - model.repacked / max(1, model.weights))
        in_ram += mapped if is_loaded else ram + _SPARE_RAM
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
    why += "" if fit.cache_type == first.cache_type else f"; {fit.cache_type} cache"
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
    on_gpu = _split(model, settings, fit)[1]
    return not fit.gpu_layers or on_gpu + _spare_vram(memory) <= memory.vram


def _spare_vram(memory: Memory) -> int:
    return _SPARE_SHARED if memory.unified else _SPARE_VRAM * len(memory.gpus)
