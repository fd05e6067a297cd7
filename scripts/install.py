"""Makes the environment that `make` uses: `python -m scripts.install FOLDER [MODEL]`.

llama.cpp comes as its makers' prebuilt wheel if one loads here, and is compiled otherwise. Nothing
is installed yet, so whatever this imports may need only the standard library.
"""

import ctypes
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
import urllib.request
import venv
from contextlib import suppress
from pathlib import Path

from chatui.hardware.gpus import gpu_vendors
from chatui.hardware.installing import LIBRARY

ROOT = Path(__file__).parents[1]
INDEX = "https://abetlen.github.io/llama-cpp-python/whl"
_PATIENCE_S = 5
_CUDA_KINDS = (118, 121, 122, 123, 124, 125, 130, 132)
_OLDEST_FOR_CUDA_13 = 7.5
_LOAD = (
    "import llama_cpp, sys; llama_cpp.llama_backend_init();"
    "print(llama_cpp.llama_supports_gpu_offload(), llama_cpp.llama_print_system_info().decode());"
    f"sys.exit(llama_cpp.__version__ != {LIBRARY.partition('==')[2]!r})"
)
# What llama.cpp calls each feature of an x86 processor, and what Linux does.
_FEATURES = {
    "AVX": "avx", "AVX2": "avx2", "F16C": "f16c", "FMA": "fma", "BMI2": "bmi2",
    "AVX_VNNI": "avx_vnni", "AVX512": "avx512f", "AVX512_VBMI": "avx512vbmi",
    "AVX512_VNNI": "avx512_vnni", "AVX512_BF16": "avx512_bf16", "AMX_INT8": "amx_int8",
}  # fmt: skip
# By package manager: its command, and its name for each thing that may be missing.
_PACKAGES = {
    "apt-get": ("sudo apt install", {"c++": "build-essential", "venv": "python{}.{}-venv"}),
    "dnf": ("sudo dnf install", {"c++": "gcc-c++", "venv": "python3-pip"}),
    "zypper": ("sudo zypper install", {"c++": "gcc-c++", "venv": "python3-pip"}),
    "pacman": ("sudo pacman -S", {"c++": "base-devel", "venv": "python-pip"}),
    "apk": ("sudo apk add", {"c++": "build-base", "venv": "py3-pip"}),
    "brew": ("brew install", {"venv": "python"}),
}


def say(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def missing(what: str, tool: str) -> SystemExit:
    command = "your system's package manager"
    if tool == "c++" and sys.platform == "darwin":
        command = "xcode-select --install"
    elif manager := next(filter(shutil.which, _PACKAGES), None):
        start, names = _PACKAGES[manager]
        command = f"{start} {names.get(tool, tool).format(*sys.version_info)}"
    return SystemExit(f"{what} is missing. Install it with: {command}")


def pip(python: Path, *arguments: str | Path) -> list[str | Path]:
    return [python, "-m", "pip", "--disable-pip-version-check", *arguments]


def succeeds(command: list[str | Path]) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def nvidia_smi(*arguments: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(["nvidia-smi", *arguments], text=True, timeout=20)
    return ""


def loads(library: str) -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL(library))
    return False


def cuda_kinds() -> list[str]:
    """The wheels that the driver and the card can run, and whose runtime is installed."""
    if not (found := re.search(r"CUDA.*Version: *(\d+)\.(\d)", nvidia_smi())):
        return []
    latest = {kind // 10: f"cu{kind}" for kind in _CUDA_KINDS if kind <= int(found[1] + found[2])}
    cards = re.findall(r"\d+\.\d", nvidia_smi("--query-gpu=compute_cap", "--format=csv"))
    if any(float(card) < _OLDEST_FOR_CUDA_13 for card in cards):
        latest.pop(13, None)
    kinds = [
        kind
        for major, kind in reversed(latest.items())
        if loads(f"libcudart.so.{major}") and loads(f"libcublas.so.{major}")
    ]
    if latest and not kinds:
        say(f"CUDA {max(latest)}'s libcudart and libcublas are missing, so Vulkan is tried first.")
    return kinds


def wheel_kinds(vendors: set[str]) -> list[str]:
    """The best first."""
    if "Apple" in vendors:
        return ["metal", "cpu"]
    return [*cuda_kinds(), "vulkan", "cpu"] if vendors else ["cpu"]


def cpu_flags() -> set[str]:
    with suppress(OSError):
        if found := re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return set(found[1].split())
    return set()


def fault_of_build(python: Path, kind: str) -> str:
    """A wheel that was compiled for a newer processor loads, and crashes at its first token."""
    result = subprocess.run([python, "-c", _LOAD], capture_output=True, text=True, check=False)
    if result.returncode:
        return "It doesn't load on this machine."
    used = re.findall(r"(\w+) = 1", result.stdout)
    flags = cpu_flags()
    if flags and (lacking := [n for n in used if n in _FEATURES and _FEATURES[n] not in flags]):
        return f"It needs {', '.join(lacking)}, which this processor lacks."
    return "" if kind == "cpu" or result.stdout.startswith("True") else "It finds no GPU."


def answers(address: str) -> bool:
    """In a thread, since looking a name up has no time limit."""
    answered = threading.Event()

    def ask() -> None:
        with suppress(OSError, ValueError), urllib.request.urlopen(address):
            answered.set()

    (thread := threading.Thread(target=ask, daemon=True)).start()
    thread.join(_PATIENCE_S)
    return answered.is_set()


def install_prebuilt(python: Path, index: str, kinds: list[str]) -> bool:
    if not answers(f"{index}/cpu/llama-cpp-python/"):
        say(f"The index of prebuilt wheels, {index}, doesn't answer.")
        return False
    for kind in kinds:
        say(f"Trying the prebuilt llama.cpp for {kind}…")
        source = ("--no-index", "--find-links", f"{index}/{kind}/llama-cpp-python/")
        only = ("--no-deps", "--only-binary", ":all:", "--retries", "1")
        with tempfile.TemporaryDirectory() as folder:
            if not succeeds(pip(python, "download", *source, *only, "-d", folder, LIBRARY)):
                say(f"There is none for {platform.system()} on {platform.machine()}.")
                continue
            install_wheel(python, Path(folder))
        if not (fault := fault_of_build(python, kind)):
            return True
        say(fault)
        succeeds(pip(python, "uninstall", "--yes", "llama-cpp-python"))
    return False


def install_wheel(python: Path, folder: Path) -> None:
    (wheel,) = folder.glob("*.whl")
    subprocess.run(
        pip(python, "install", "-q", "--force-reinstall", "--no-deps", wheel), check=True
    )
    subprocess.run(pip(python, "install", "-q", wheel), check=True)


def check_build_tools(python: Path) -> None:
    if not (os.environ.get("CXX") or any(map(shutil.which, ("c++", "g++", "clang++")))):
        raise missing("A C++ compiler", "c++")
    if sys.platform == "darwin" and not succeeds(["xcode-select", "--print-path"]):
        raise missing("A C++ compiler", "c++")  # Until then, `c++` only offers to install one.
    fetch = pip(python, "install", "--dry-run", "--only-binary", ":all:", "cmake")
    if not (shutil.which("cmake") or succeeds(fetch)):  # The build fetches one if it can.
        raise missing("CMake", "cmake")


def start_compiling(python: Path, folder: Path) -> subprocess.Popen[bytes]:
    """Without llama-common and httplib, which chatui never loads.

    The bindings force that option on in CMake's cache, and only an ordinary variable hides it.
    """
    (lean := folder / "lean.cmake").write_text("set(LLAMA_BUILD_COMMON OFF)\n")
    own = os.environ.get("CMAKE_ARGS", "")
    arguments = f"{own} -DCMAKE_PROJECT_llama.cpp_INCLUDE={lean.as_posix()}"
    fresh = ["--no-cache-dir"] if own else []  # pip's cache doesn't know how a wheel was built.
    with (folder / "log").open("wb") as log:
        return subprocess.Popen(
            pip(python, "wheel", "--verbose", "--no-deps", *fresh, "-w", folder, LIBRARY),
            env=os.environ | {"CMAKE_ARGS": arguments},
            stdout=log,
            stderr=log,
        )


def percent_built(log: str) -> int:
    """Ninja counts its steps, and make gives a percentage."""
    steps = re.findall(r"\[ *(\d+)(?:/(\d+)|%)\]", log)
    return 100 * int(steps[-1][0]) // int(steps[-1][1] or 100) if steps else 0


def await_compiling(process: subprocess.Popen[bytes], log: Path) -> None:
    is_terminal = sys.stderr.isatty()
    shown = -1
    while process.poll() is None:
        percent = percent_built(log.read_text(errors="replace"))
        percent -= 0 if is_terminal else percent % 10
        if percent != shown:
            say(f"Compiling llama.cpp: {(shown := percent)}%", end="\r" if is_terminal else "\n")
        time.sleep(0.5)
    if process.returncode:
        say("\n".join(log.read_text(errors="replace").splitlines()[-40:]))
        raise SystemExit("Compiling llama.cpp failed, with the messages above.")
    say("llama.cpp is compiled.   ")


def install_the_rest(python: Path, model: str) -> None:
    say("Installing chatui…")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    needs = [name for name in project["dependencies"] if name != LIBRARY]
    for what in (needs, ["--no-deps", "--editable", ROOT]):
        subprocess.run(pip(python, "install", "-q", "--no-warn-conflicts", *what), check=True)
    if model:  # If this fails, the chat tries again and says why.
        subprocess.run([python, "-m", "chatui", "pull", model], stdout=sys.stderr, check=False)


def main(environment: str, model: str = "") -> None:
    python = Path(environment, "bin", "python").absolute()
    if not python.with_name("pip").exists():
        if not importlib.util.find_spec("ensurepip"):
            raise missing("Python's venv module", "venv")
        venv.create(environment, with_pip=True, symlinks=True)
    index = "" if os.environ.get("CMAKE_ARGS") else os.environ.get("CHATUI_WHEELS", INDEX)
    if succeeds([python, "-c", _LOAD]) or (
        index and install_prebuilt(python, index, wheel_kinds(gpu_vendors()))
    ):
        return install_the_rest(python, model)
    check_build_tools(python)
    say("Compiling llama.cpp, once. That takes several minutes.")
    with tempfile.TemporaryDirectory() as name, start_compiling(python, Path(name)) as process:
        try:
            install_the_rest(python, model)
            await_compiling(process, Path(name, "log"))
        finally:
            process.terminate()
        return install_wheel(python, Path(name))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError:
        sys.exit("Installing failed, with the messages above.")
    except KeyboardInterrupt:
        sys.exit(130)
