"""Which GPU the installed llama.cpp was built for, without importing it."""

import ctypes
import importlib.util
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

_BACKENDS = {"cuda": "CUDA", "hip": "HIP", "metal": "Metal", "sycl": "SYCL", "vulkan": "Vulkan"}
_NO_BACKEND = "".join(
    f"void *ggml_backend_{name}_reg(void) {{ return 0; }}" for name in ("cuda", "sycl", "vk")
)


def _libraries() -> dict[str, Path]:
    spec = importlib.util.find_spec("llama_cpp")
    folder = Path(spec.origin).with_name("lib") if spec and spec.origin else None
    return {
        name: path
        for part, name in _BACKENDS.items()
        for pattern in (f"*ggml-{part}.*", f"libggml-{part}.so.?")  # The last is its soname.
        for path in (folder.glob(pattern) if folder else ())
    }


def gpu_backend() -> str:
    """Such as CUDA, or empty for a build that has only the CPU."""
    return next(iter(_libraries()), "")


@cache
def missing_runtime() -> str:
    """The library that a GPU build needs and the machine lacks, if there is one.

    All of llama.cpp would fail to load then. So on Linux an empty backend is compiled and loaded
    under the real one's name, which leaves the CPU's to work. Call it before the import.
    """
    for path in _libraries().values() if sys.platform == "linux" else ():
        try:
            ctypes.CDLL(str(path))
        except OSError as error:
            with suppress(OSError, subprocess.CalledProcessError):  # The import then fails.
                _load_empty_backend(path.name)
            return str(error).partition(": cannot open")[0]
    return ""


def _load_empty_backend(soname: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        empty = f"{folder}/empty.so"
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{soname}", "-o", empty, "-xc", "-"]
        subprocess.run(command, input=_NO_BACKEND, text=True, check=True)
        ctypes.CDLL(empty)
