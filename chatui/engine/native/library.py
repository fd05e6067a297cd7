"""The library as a whole: start-up, its log and what the build can do."""

import sys
from collections import deque
from functools import cache
from typing import Any

import llama_cpp

# The binding's annotations don't describe what ctypes passes, so calls go through an untyped name.
lib: Any = llama_cpp

_DEBUG, _ERROR, _CONTINUED = 1, 4, 5

_errors: deque[str] = deque(maxlen=8)
_level = _DEBUG


def _log(level: int, text: bytes, _: object) -> None:
    global _level
    if level != _CONTINUED:
        _level = level
    if _level == _DEBUG:
        return
    line = text.decode(errors="replace")
    sys.stderr.write(line)
    if level == _ERROR:
        _errors.append(line.strip())


_log_callback = lib.llama_log_callback(_log)


@cache
def initialise() -> None:
    lib.llama_log_set(_log_callback, None)
    lib.llama_backend_init()


def take_error() -> str:
    """Why the last call failed, which llama.cpp says only in its log."""
    first = _errors[0] if _errors else "llama.cpp gave no reason"
    _errors.clear()
    function, _, rest = first.partition(": ")
    return (rest if rest and " " not in function else first).rstrip(".")


def forget_errors() -> None:
    _errors.clear()


def version() -> str:
    return f"{lib.__version__} {lib.llama_version().decode()}"


def has_gpu() -> bool:
    """Whether this build has a GPU backend and found a device for it."""
    return bool(lib.llama_supports_gpu_offload())
