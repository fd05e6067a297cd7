"""The device that trains, and the base model in PyTorch."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import torch
import transformers

from chatui.errors import ChatuiError
from chatui.files.shards import shards_of
from chatui.hardware import memory
from chatui.library.hub.cache import cached_files
from chatui.library.hub.repository import Repository, Unreachable
from chatui.library.progress import unreported
from chatui.training.job import TrainingJob

_NAME_THEM = "Name its original weights, as a folder or owner/name: chatui train --base NAME"
_SIDE = 1024


class TorchDevice(NamedTuple):
    kind: str
    name: str
    free: int
    dtype: torch.dtype

    @classmethod
    def best(cls) -> "TorchDevice":
        if torch.cuda.is_available():
            dtype = torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float32
            return cls("cuda", torch.cuda.get_device_name(), torch.cuda.mem_get_info()[0], dtype)
        free = memory.measure().free
        if torch.backends.mps.is_available():
            return cls("mps", "GPU", min(free, torch.mps.recommended_max_memory()), torch.bfloat16)
        return cls("cpu", "CPU", free, torch.float32)

    def operations_per_second(self) -> float:
        matrix = torch.ones(_SIDE, _SIDE, dtype=self.dtype, device=self.kind)
        times = []
        for _ in range(8):
            began = time.perf_counter()
            (matrix @ matrix)[0, 0].item()
            times.append(time.perf_counter() - began)
        return 2 * _SIDE**3 / sorted(times)[len(times) // 2]


def load_model(job: TrainingJob, device: TorchDevice, remark: Callable[[str], None]) -> Any:
    path = Path(job.model)
    load = transformers.AutoModelForCausalLM.from_pretrained
    placement = {"dtype": device.dtype, "device_map": device.kind}
    if not job.needs_original and _can_load(path):
        remark(f"Loading {path.name}…")
        whole = transformers.GgufConfig(dequantize=True)
        return load(path.parent, gguf_file=path.name, quantization_config=whole, **placement)
    if not job.original:
        raise ChatuiError(f"transformers can't train on {path.name} itself.", _NAME_THEM)
    remark(f"Loading the original weights, {job.original}…")
    try:
        model = load(_folder_of(job.original), use_safetensors=True, **placement)
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise ChatuiError(f"Can't load {job.original}: {reason}", _NAME_THEM) from None
    if not _is_original(model, path):
        raise ChatuiError(f"{path.name} wasn't made from {job.original}.", _NAME_THEM)
    return model


def _can_load(path: Path) -> bool:
    with suppress(ValueError):
        transformers.AutoConfig.from_pretrained(path.parent, gguf_file=path.name)
        return len(shards_of(path.name)) == 1
    return False


def _folder_of(original: str) -> Path:
    if os.path.isdir(original):
        return Path(original)
    repository = Repository(original)
    try:
        files = [name for name in repository.files() if name.startswith(("config.", "model"))]
    except Unreachable:
        if not (config := cached_files(original).get("config.json")):
            raise
        return config.parent
    wanted = [name for name in files if name.endswith((".json", ".safetensors"))]
    return repository.download(wanted or ["config.json"], unreported)[0].parent


def _is_original(model: Any, path: Path) -> bool:
    """A norm is never quantised, and differs between fine-tunes. Some are stored with 1 added."""
    last_norms = ("output_norm.weight", "token_embd_norm.weight")
    shards = (gguf.GGUFReader(path.with_name(name)) for name in shards_of(path.name))
    stored = next(t.data for shard in shards for t in shard.tensors if t.name in last_norms)
    theirs = torch.tensor(stored)
    norms = (p.detach().float().cpu() for p in model.parameters() if p.shape == theirs.shape)
    return any(torch.allclose(own + added, theirs, atol=1e-3) for own in norms for added in (0, 1))
