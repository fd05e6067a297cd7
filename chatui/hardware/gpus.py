"""The GPUs that the machine has, whether or not llama.cpp was built for them."""

import contextlib
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from chatui.hardware.installing import rebuild_command

_PCI_VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}
# In the order of preference: the backend, and what compiling it needs.
_BUILDS = {
    "Apple": ("METAL", "Xcode's command-line tools, and a Python for arm64"),
    "NVIDIA": ("CUDA", "NVIDIA's driver and the CUDA toolkit"),
    "AMD": ("VULKAN", "the Vulkan SDK"),
    "Intel": ("VULKAN", "the Vulkan SDK"),
}


class Remedy(NamedTuple):
    vendor: str
    needs: str
    command: str


def gpu_vendors(root: Path = Path("/")) -> set[str]:
    if sys.platform == "darwin":
        # Under Rosetta the machine claims to be x86, but the kernel's version doesn't.
        return {"Apple"} if "ARM64" in platform.version().upper() else set()
    vendors = {"NVIDIA"} if shutil.which("nvidia-smi") else set()
    for device in root.glob("sys/bus/pci/devices/*"):
        with contextlib.suppress(OSError, KeyError):
            if (device / "class").read_text().startswith("0x03"):  # A display controller.
                vendors.add(_PCI_VENDORS[(device / "vendor").read_text().strip()])
    if sys.platform == "win32":
        query = ["powershell", "-NoProfile", "(Get-CimInstance Win32_VideoController).Name"]
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            names = subprocess.check_output(query, timeout=20).decode(errors="replace")
            vendors |= {vendor for vendor in _BUILDS if vendor in names}
    return vendors


def remedy(vendors: set[str]) -> Remedy | None:
    """How to get a build that uses the best of these GPUs."""
    if (vendor := next((vendor for vendor in _BUILDS if vendor in vendors), None)) is None:
        return None
    backend, needs = _BUILDS[vendor]
    return Remedy(vendor, needs, rebuild_command(backend))
