"""Runs a command with a llama.cpp that has a GPU: `python -m scripts.on_gpu COMMAND…`.

That is the installed build, if it finds one. Otherwise llama.cpp is built for Vulkan, once, and
kept outside the environment. If that finds no GPU either, it gets Mesa's software driver.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import platformdirs

from chatui.hardware.installing import LIBRARY
from scripts.install import await_compiling, check_build_tools, pip, say, start_compiling

FOLDER = platformdirs.user_cache_path("chatui-test-vulkan")
_SDK = FOLDER / "sdk"
_BUILD = FOLDER / LIBRARY
# A later glslang writes shaders that this shaderc can't optimise.
_SDK_PACKAGES = (
    "shaderc=2026.2", "glslang<16.4", "libvulkan-headers", "libvulkan-loader", "spirv-headers",
    "mesa-lavapipe>=26",
)  # fmt: skip
_FIND_GPU = "import sys; from chatui.engine.native.devices import gpus; sys.exit(not gpus())"


def finds_gpu(variables: dict[str, str]) -> bool:
    command = [sys.executable, "-c", _FIND_GPU]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, check=False)
    return result.returncode == 0


def install_sdk() -> None:
    if not shutil.which("micromamba"):
        raise SystemExit("micromamba is missing. It fetches the Vulkan tools from conda-forge.")
    say("Fetching the Vulkan tools and Mesa's software driver…")
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    subprocess.run(["micromamba", "create", *options, "--prefix", _SDK, *_SDK_PACKAGES], check=True)


def build_for_vulkan() -> None:
    python = Path(sys.executable)
    check_build_tools(python)
    say("Compiling llama.cpp for Vulkan, once. That takes several minutes.")
    os.environ["VULKAN_SDK"] = str(_SDK)
    os.environ["CMAKE_ARGS"] = (
        f"-DGGML_VULKAN=on -DVulkan_GLSLC_EXECUTABLE={_SDK}/bin/glslc "
        f"-DSPIRV-Headers_DIR={_SDK}/share/cmake/SPIRV-Headers"
    )
    with tempfile.TemporaryDirectory(dir=FOLDER) as name:
        folder = Path(name)
        with start_compiling(python, folder) as process:
            await_compiling(process, folder / "log")
        (wheel,) = folder.glob("*.whl")
        unpack = ("install", "-q", "--no-deps", "--target", folder / "build", wheel)
        subprocess.run(pip(python, *unpack), check=True)
        (folder / "build").rename(_BUILD)


def gpu_variables() -> dict[str, str]:
    if finds_gpu({}):
        return {}
    if not any(_SDK.glob("conda-meta/mesa-lavapipe-*")):
        install_sdk()
    if not _BUILD.exists():
        build_for_vulkan()
    vulkan = {"PYTHONPATH": str(_BUILD)}
    if finds_gpu(vulkan):
        return vulkan
    say("There is no GPU, so Mesa's software driver stands in. At first it is very slow.")
    return vulkan | {
        "VK_DRIVER_FILES": str(next(_SDK.glob("share/vulkan/icd.d/lvp_icd*.json"))),
        "GGML_VK_VISIBLE_DEVICES": "0",  # llama.cpp otherwise ignores a software device.
        "GGML_VK_DISABLE_COOPMAT": "1",  # With Mesa's emulation of these, products are wrong.
        "MESA_SHADER_CACHE_DIR": str(FOLDER / "shaders"),  # Each takes seconds to compile.
    }


if __name__ == "__main__":
    os.execvpe(sys.argv[1], sys.argv[1:], os.environ | gpu_variables())
