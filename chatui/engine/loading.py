"""Loads a model and its context to fit, and smaller still if memory runs out all the same."""

import gc
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from chatui.engine.native import library
from chatui.engine.native.attention import flash_slowdown
from chatui.engine.native.context import Context
from chatui.engine.native.devices import gpus
from chatui.engine.native.library import OutOfMemory
from chatui.engine.native.model import LlamaModel
from chatui.engine.sampling.prediction_head import HEAD_CELLS
from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.files.fingerprints import digest
from chatui.files.text import write_text
from chatui.hardware import fitting, memory
from chatui.hardware.cpus import usable_cores
from chatui.hardware.fitting import MemoryFit
from chatui.protocol.messages import Load

_EVERY_LAYER = 9999
_FLASH_READS_FASTER = 1.1
"""So it may be this much slower at writing, and still be kept."""


class FittedModel(NamedTuple):
    model: LlamaModel
    context: Context | None
    window: int
    explanation: str = ""
    squeezed: bool = False
    """Whether memory has cost it something that the user would notice."""
    draft: Context | None = None
    head: Context | None = None
    """Of the model's own prediction head."""


def load(request: Load, progress: Callable[[float], bool]) -> FittedModel:
    settings = request.settings
    path = Path(os.fsdecode(request.path))

    footprint = request.footprint

    def weights(**placement: Any) -> LlamaModel:
        model = LlamaModel(path, settings, progress, **placement)
        if not model.writes_text:
            raise ChatuiError(
                f"{path} is a {model.architecture} model, which doesn't write token by token.",
                "Choose a chat or instruct model.",
            )
        return model

    if request.vocabulary_only:
        model = weights(vocabulary_only=True)
        return FittedModel(model, None, fitting.full_window(settings, model.trained_context))

    measured = memory.measure(gpus())
    free = fitting.after_shortages(footprint, settings, measured, request.shortages)
    fit = fitting.choose(footprint, settings, free)
    if fit.flash_attn != settings.flash_attn and not _flash_is_slow(
        remember=settings.cache_disk > 0
    ):
        fit = fit._replace(flash_attn=settings.flash_attn)
    planned = fit

    def placed(fit: MemoryFit) -> LlamaModel:
        return weights(
            gpu_layers=fit.gpu_layers,
            cpu_experts=fit.cpu_experts,
            # Repacked weights can only be swapped out, where others are paged from their file.
            repack=fitting.fits(footprint, settings, free, fit),
            prediction_head=footprint.predicts and not request.draft,
        )

    while True:
        try:
            context, fit = _context(placed(fit), request, fit)
            break
        except OutOfMemory:
            if settings.gpu_layers >= 0 or not fit.gpu_layers:
                raise
        gc.collect()  # A model and its vocabulary hold each other, and its memory is needed.
        if settings.n_cpu_moe < 0 and fit.cpu_experts < len(footprint.experts):
            fit = fit._replace(cpu_experts=(fit.cpu_experts + len(footprint.experts) + 1) // 2)
        else:
            fit = fit._replace(gpu_layers=fit.gpu_layers * 2 // 3)

    ideal = fitting.ideal(footprint, settings, free)
    explanation = fitting.explain(footprint, settings, measured, fit)
    too_large = not fitting.fits(footprint, settings, free, fit)
    if fit != planned:
        explanation += " A larger try ran out of memory."
    elif free != measured:
        explanation += " It takes less of the GPU, which failed under it before."
    elif too_large:
        explanation += " That is more than there is room for, so it may be very slow."
    has_less = (fit.window, fit.gpu_layers) != (ideal.window, ideal.gpu_layers)
    squeezed = too_large or has_less or free != measured
    draft = _draft(request, context, fit.window) if request.draft else None
    return FittedModel(
        context.model, context, fit.window, explanation, squeezed, draft, _head(context)
    )


def _flash_is_slow(*, remember: bool) -> bool:
    """Saved state fits only one answer, so a near tie must not go the other way next time."""
    memo = folders.cache() / "attention" / digest(library.version(), library.system_info())
    with suppress(OSError, ValueError):
        return float(memo.read_bytes()) > _FLASH_READS_FASTER
    slowdown = flash_slowdown()
    if remember:
        with suppress(ChatuiError):
            write_text(memo, str(slowdown))
    return slowdown > _FLASH_READS_FASTER


def _head(main: Context) -> Context | None:
    """The model writes the same without it, so it is no loss if this doesn't fit."""
    if main.model.has_prediction_head and main.most_guesses:
        settings = replace(main.settings, parallel=1, window_move="gap")
        with suppress(ChatuiError):
            return Context(
                main.model, settings, cells=HEAD_CELLS, sequences=1, threads=1, head_of=main
            )
    return None


def _draft(request: Load, main: Context, window: int) -> Context:
    settings = replace(main.settings, parallel=1, cache_ram=main.settings.cache_ram // 8)
    path = Path(os.fsdecode(request.draft))
    layers = _EVERY_LAYER * main.model.all_on_gpu
    model = LlamaModel(path, settings, lambda _: True, layers)
    if not (model.writes_text and model.vocabulary.resembles(main.model.vocabulary)):
        raise ChatuiError(
            f"{path.name} can't draft for {request.name}: their vocabularies differ.",
            "Choose a small model of the same family, or set model_draft to none.",
        )
    return Context(model, settings, cells=window, sequences=1, threads=usable_cores())


def _context(model: LlamaModel, request: Load, fit: MemoryFit) -> tuple[Context, MemoryFit]:
    settings = request.settings
    threads = settings.threads or usable_cores()
    smaller = fitting.shrunk(request.footprint, settings, fit)
    while True:
        try:
            sequences = settings.parallel
            return Context(
                model,
                fit.applied_to(settings),
                cells=fit.cells,
                sequences=sequences,
                threads=threads,
                rollback=fit.rollback,
            ), fit
        except OutOfMemory:
            if (following := next(smaller, None)) is None:
                raise
            fit = following
