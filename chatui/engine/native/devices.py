"""The GPUs that this build can use."""

import ctypes
from collections.abc import Sequence

from chatui.engine.native import library
from chatui.engine.native.ggml import function
from chatui.hardware.memory import Device

_DEDICATED = 1
_INTEGRATED = 2


def devices() -> list[tuple[int, Device]]:
    """Each with its type, the CPU too."""
    library.initialise()
    handle = ctypes.c_void_p
    size = ctypes.c_size_t
    found = []
    for index in range(function("ggml_backend_dev_count", size)()):
        device = function("ggml_backend_dev_get", handle, size)(index)
        kind = function("ggml_backend_dev_type", ctypes.c_int, handle)(device)
        name, description = (
            function(f"ggml_backend_dev_{part}", ctypes.c_char_p, handle)(device).decode(
                errors="replace"
            )
            for part in ("name", "description")
        )
        free = size()
        total = size()
        measure = function("ggml_backend_dev_memory", None, handle, handle, handle)
        measure(device, ctypes.byref(free), ctypes.byref(total))
        shares_ram = kind == _INTEGRATED or description.startswith(("Apple", "llvmpipe"))
        found.append((kind, Device(name, description.strip(), free.value, total.value, shares_ram)))
    return found


class _Override(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


def kept_in_ram(patterns: Sequence[str]) -> "ctypes.Array[_Override]":
    """A model's `tensor_buft_overrides` for the tensors whose names match. A null entry ends it."""
    cpu = function("ggml_backend_cpu_buffer_type", ctypes.c_void_p)()
    return (_Override * (len(patterns) + 1))(*(_Override(each.encode(), cpu) for each in patterns))


def gpus() -> list[Device]:
    """As llama.cpp chooses them: an integrated one only where there is no other."""
    every = devices()
    dedicated = [device for kind, device in every if kind == _DEDICATED]
    return dedicated or [device for kind, device in every if kind == _INTEGRATED]
