"""Times one token's attention on this CPU, with flash attention and without, in ggml itself.

A context can't change between the two, and filling one to compare them would take minutes.
It matters: with AVX2 alone, decoding 2,000 tokens deep was 1.4 times as fast without it, and a
prefill 0.7 to 0.9 times.
"""

import ctypes
import time
from typing import Any

from chatui.engine.native.ggml import function

# One layer of a typical model, in a conversation of typical depth.
_HEAD_SIZE = 128
_HEADS = 32
_KV_HEADS = 8
_DEPTH = 1024
_ROUNDS = 4
_MEMORY = 16 * 2**20
_F32 = 0
_F16 = 1
_pointer = ctypes.c_void_p


class _InitParams(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("buffer", _pointer), ("no_alloc", ctypes.c_bool))


def flash_slowdown() -> float:
    """How many times as long it takes with flash attention. It takes milliseconds to find out."""
    zeros = ctypes.create_string_buffer(_MEMORY)
    params = _InitParams(_MEMORY - 64, ctypes.addressof(zeros) + -ctypes.addressof(zeros) % 64)
    context = _pointer(function("ggml_init", _pointer, _InitParams)(params))

    def call(name: str, *arguments: Any) -> Any:
        kinds = map(type, arguments)
        return _pointer(function(f"ggml_{name}", _pointer, _pointer, *kinds)(context, *arguments))

    def tensor(kind: int, *shape: int) -> Any:
        return call("new_tensor_3d", ctypes.c_int(kind), *map(ctypes.c_int64, shape))

    def seconds(result: Any) -> float:
        graph = call("new_graph")
        function("ggml_build_forward_expand", None, _pointer, _pointer)(graph, result)
        times = []
        for _ in range(_ROUNDS):
            began = time.perf_counter()
            call("graph_compute_with_ctx", graph, ctypes.c_int(1))
            times.append(time.perf_counter() - began)
        return min(times)  # Of short runs in one thread, so that other programs don't count.

    query = tensor(_F32, _HEAD_SIZE, 1, _HEADS)
    keys = tensor(_F16, _HEAD_SIZE, _DEPTH, _KV_HEADS)
    values = tensor(_F16, _HEAD_SIZE, _DEPTH, _KV_HEADS)
    transposed = tensor(_F16, _DEPTH, _HEAD_SIZE, _KV_HEADS)
    plain = call("mul_mat", transposed, call("soft_max", call("mul_mat", keys, query)))
    scale_bias_cap = map(ctypes.c_float, (1, 0, 0))
    flash = call("flash_attn_ext", query, keys, values, _pointer(), *scale_bias_cap)
    slowdown = seconds(flash) / seconds(plain)
    function("ggml_free", None, _pointer)(context)
    return slowdown
