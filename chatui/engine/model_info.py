"""What a front is told about a loaded model, and the window chosen for it."""

import contextlib
import os
import re

from chatui.engine.cpus import has_spare_cpu, usable_cores
from chatui.engine.native.model import Model
from chatui.engine.template import CHATML, ChatTemplate
from chatui.errors import UsageError
from chatui.protocol import ModelInfo
from chatui.settings import Loading, Sampling, schema
from chatui.settings.sections import DEFAULT_CONTEXT_CAP

_UNSTATED_CONTEXT = 4096
_SAMPLING_KEYS = {
    "temp": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "xtc_probability": "xtc_probability",
    "xtc_threshold": "xtc_threshold",
    "penalty_last_n": "repeat_last_n",
    "penalty_repeat": "repeat_penalty",
    "mirostat": "mirostat",
    "mirostat_tau": "mirostat_ent",
    "mirostat_eta": "mirostat_lr",
}
_FILE_SUFFIXES = re.compile(
    r"([-._](I?Q\d\w*|B?F16|F32))?(-\d{5}-of-\d{5})?(\.gguf)?$", re.IGNORECASE
)


def choose_window(requested: int, trained: int) -> int:
    if requested > 0:
        return requested
    full = trained or _UNSTATED_CONTEXT
    return full if requested == 0 else min(full, DEFAULT_CONTEXT_CAP)


def describe(model: Model, settings: Loading, template: ChatTemplate) -> ModelInfo:
    window = choose_window(settings.ctx_size, model.trained_context)
    notices = []
    if template.source is CHATML:
        notices.append(
            "This model has no chat template, so ChatML is used. If its replies look wrong, "
            "give the right one with --chat-template-file."
        )
    if window > model.trained_context > 0:
        notices.append(
            f"This model was trained on {model.trained_context:,} tokens of context. "
            f"Replies may fall apart before the {window:,}-token window is full."
        )
    if settings.gpu_layers > 0 and not model.on_gpu:
        notices.append("--gpu-layers has no effect: this build of llama.cpp found no GPU.")
    return ModelInfo(
        name=_name(model),
        quantisation=model.quantisation,
        device="GPU" if model.on_gpu else "CPU",
        window=window,
        takes_every_core=not (model.on_gpu or has_spare_cpu(settings.threads or usable_cores())),
        switches_thinking=template.switches_thinking,
        sampling=_recommended_sampling(model),
        notices=tuple(notices),
    )


def _name(model: Model) -> str:
    """The file's name, which is what users know a model by, unless that says nothing."""
    stem = _FILE_SUFFIXES.sub("", os.fsencode(model.path.name).decode(errors="replace"))
    if stem in ("", "model", "ggml-model") or stem.startswith("sha256-"):
        return model.metadata("general.name") or stem or "model"
    return stem


def _recommended_sampling(model: Model) -> dict[str, float]:
    values = {}
    for key, name in _SAMPLING_KEYS.items():
        if (value := model.metadata(f"general.sampling.{key}")) is not None:
            with contextlib.suppress(UsageError):  # A bad recommendation leaves the default.
                values[name] = schema(Sampling)[name].parse(value)
    return values
