"""Calls that the binding lacks, which go to the libraries themselves."""

import ctypes
from functools import cache
from typing import Any

from llama_cpp import _ggml, llama_cpp


class _PoolParams(ctypes.Structure):
    _fields_ = (
        ("cpumask", ctypes.c_bool * 512),
        ("n_threads", ctypes.c_int),
        ("prio", ctypes.c_int),
        ("poll", ctypes.c_uint32),
        ("strict_cpu", ctypes.c_bool),
        ("paused", ctypes.c_bool),
    )


@cache  # On Windows, each load of a library makes PATH longer.
def function(name: str, result: Any, *arguments: Any) -> Any:
    """Windows doesn't look into a library's dependencies, so there each is loaded in turn."""
    library = llama_cpp._lib
    for part in ("ggml", "ggml-base", "ggml-cpu"):
        if not hasattr(library, name):
            library = _ggml.ctypes_ext.load_shared_library(part, _ggml.libggml_base_path)  # type: ignore[attr-defined]
    found = getattr(library, name)
    found.restype = result
    found.argtypes = arguments
    return found


def attach_threads(context: Any, count: int) -> None:
    """Without a pool, a build that lacks OpenMP starts its threads anew for each graph."""
    pointer = ctypes.c_void_p
    function("llama_attach_threadpool", None, pointer, pointer, pointer)(
        context, _thread_pool(count), None
    )


@cache  # Contexts take turns, so they share it, and it lasts as long as the process.
def _thread_pool(count: int) -> int:
    # At llama.cpp's own `poll` of 50, idle threads keep their cores busy long after a reply.
    params = _PoolParams(n_threads=count, poll=1)
    new = function("ggml_threadpool_new", ctypes.c_void_p, ctypes.POINTER(_PoolParams))
    return int(new(params))
