"""What a front is told about a loaded model, and the window chosen for it."""

import contextlib

from chatui.engine.batching import prefill_chunk
from chatui.engine.loading import FittedModel
from chatui.engine.native import library
from chatui.engine.native.devices import devices, gpus
from chatui.engine.native.model import LlamaModel
from chatui.engine.prompt.template import CHATML, ChatTemplate
from chatui.errors import UsageError
from chatui.files.shards import without_quantisation
from chatui.hardware.cpus import logical_cpus, usable_cores
from chatui.hardware.gpu_build import gpu_backend, missing_runtime
from chatui.protocol.messages import Build, Load, ModelInfo
from chatui.settings import Loading, Sampling, schema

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


def describe_build(request: str) -> Build:
    library.initialise()
    backends = library.system_info()
    (_, cpu) = min(devices(), key=lambda each: each[0])
    features = tuple(feature for each in backends.values() for feature in each)
    threads = usable_cores()
    usable = tuple(gpus())
    # Vulkan has no features to list, and so isn't among those.
    names = tuple(backends) if len(backends) > 1 else (*backends, *filter(None, [gpu_backend()]))
    return Build(request, library.version(), names, cpu.description, features, threads, usable)


def describe(fitted: FittedModel, request: Load, template: ChatTemplate) -> ModelInfo:
    model = fitted.model
    window = fitted.window
    settings = request.settings
    notices = [fitted.explanation] if fitted.squeezed else []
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
    finds_no_gpu = not gpus()
    if fitted.context and finds_no_gpu and (why := _why_on_the_cpu(settings)):
        notices.append(why)
    threads = settings.threads or usable_cores()
    move = fitted.context.memory.move if fitted.context else "shift"
    if move == "gap" and fitted.context and window >= fitted.context.position_limit:
        move = "reread"  # There are no positions to spare for a gap.
    chosen = fitted.context.settings if fitted.context else settings
    return ModelInfo(
        name=without_quantisation(request.name),
        quantisation=request.quantisation,
        device="GPU" if model.on_gpu else "CPU",
        window=window,
        parameters=model.parameters,
        threads=threads,
        logical_cpus=logical_cpus(),
        batch_size=prefill_chunk(settings.batch_size, on_gpu=model.on_gpu),
        flash_attn=chosen.flash_attn,
        cache_type_v=chosen.cache_type_v,
        finds_no_gpu=finds_no_gpu,
        takes_every_core=not model.on_gpu and threads >= logical_cpus(),
        window_move=move,
        switches_thinking=template.switches_thinking,
        takes=request.takes,
        knows_tools=template.knows_tools,
        sampling=_recommended_sampling(model),
        fitting=fitted.explanation,
        notices=tuple(notices),
    )


def _why_on_the_cpu(settings: Loading) -> str:
    """Nothing, where nobody can have expected a GPU."""
    if settings.gpu_layers and (backend := gpu_backend()):
        lack = f"needs {missing}" if (missing := missing_runtime()) else "finds no device"
        return f"The model runs on the CPU: this {backend} build {lack}. -ngl 0 hides this line."
    if settings.gpu_layers > 0:
        return (
            "--gpu-layers has no effect: this build of llama.cpp has no GPU. See `chatui doctor`."
        )
    return ""


def _recommended_sampling(model: LlamaModel) -> dict[str, float]:
    values = {}
    for key, name in _SAMPLING_KEYS.items():
        if (value := model.metadata(f"general.sampling.{key}")) is not None:
            with contextlib.suppress(UsageError):  # A bad recommendation leaves the default.
                values[name] = schema(Sampling)[name].parse(value)
    return values
