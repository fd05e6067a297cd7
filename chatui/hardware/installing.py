"""Commands that install something beside chatui, as the user's own shell spells them."""

import shlex
import sys
from importlib.util import find_spec

LIBRARY = "llama-cpp-python==0.3.38"


def pip_install(arguments: str, cmake: str = "") -> str:
    """On Windows it is for PowerShell. An environment that uv has made has no pip."""
    if sys.platform == "win32":
        setting = f'$env:CMAKE_ARGS="{cmake}"; '
        python = f'"{sys.executable}"'
        call = "& "
    else:
        setting = f'CMAKE_ARGS="{cmake}" '
        python = shlex.quote(sys.executable)
        call = ""
    start = f"{call}{python} -m pip install" if find_spec("pip") else f"uv pip install -p {python}"
    return f"{setting}{start} {arguments}" if cmake else f"{start} {arguments}"


def rebuild_command(backend: str = "") -> str:
    """Compiles llama.cpp for this machine, with a GPU backend such as CUDA if one is named."""
    cmake = f"-DGGML_{backend.upper()}=on" if backend else ""
    return pip_install(f"--force-reinstall --no-cache-dir --no-deps {LIBRARY}", cmake)
