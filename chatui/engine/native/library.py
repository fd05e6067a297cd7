"""The library as a whole: start-up, its log and what the build can do."""

import re
import sys
from collections import deque
from functools import cache
from typing import Any

import llama_cpp

from chatui.errors import ChatuiError

# The binding's annotations don't describe what ctypes passes, so calls go through an untyped name.
lib: Any = llama_cpp

_DEBUG = 1
_ERROR = 4
_CONTINUED = 5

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


log_callback = lib.llama_log_callback(_log)


@cache
def initialise() -> None:
    lib.llama_log_set(log_callback, None)
    lib.llama_backend_init()


class OutOfMemory(ChatuiError):
    pass


class DeviceFailed(BaseException):
    """A GPU has failed a decode, and Metal would fail every later one. It ends the worker."""


def ran_out_of_memory() -> bool:
    """Whether that is why the last call failed."""
    return any(re.search(r"alloc|out of (device )?memory", line, re.IGNORECASE) for line in _errors)


def system_info() -> dict[str, list[str]]:
    """Each backend that is built in, with the features that it uses."""
    backends: dict[str, list[str]] = {}
    features: list[str] = []
    for entry in lib.llama_print_system_info().decode().split("|"):
        *names, feature = (part.strip() for part in entry.split(" : "))
        for name in names:
            features = backends.setdefault(name, [])
        if feature and not feature.endswith("= 0"):
            features.append(feature.removesuffix(" = 1").replace(" ", ""))
    return backends


def model_params(*, repack: bool = True) -> Any:
    """The defaults, but never with AMX, whose set-up GCC 12.2 and others miscompile into a crash.

    A build doesn't say what compiled it, and AMX goes off only with all repacking of weights.
    """
    params = lib.llama_model_default_params()
    params.use_extra_bufts = repack and "AMX_INT8" not in system_info().get("CPU", [])
    return params


def take_error() -> str:
    """Why the last call failed, which llama.cpp says only in its log."""
    first = _errors[0] if _errors else "llama.cpp gave no reason"
    _errors.clear()
    function, _, rest = first.partition(": ")
    return (rest if rest and " " not in function else first).rstrip(".")


def forget_errors() -> None:
    _errors.clear()


def version() -> str:
    return f"llama-cpp-python {lib.__version__}, llama.cpp {lib.llama_version().decode()}"
