"""How many cores this process can really use."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil


def usable_cores(root: Path = Path("/")) -> int:
    """Physical cores within the process's affinity and its container's quota.

    llama.cpp's threads wait for each other by spinning, so one too many, or one on a slow
    core, slows all of them.
    """
    limits = [psutil.cpu_count(logical=False), _fast_cores(root), _quota(root)]
    return min((limit for limit in limits if limit), default=1)


def logical_cpus(root: Path = Path("/")) -> int:
    """How many threads can run at once without displacing one another."""
    logical = len(_allowed_cpus())
    return min(logical, _quota(root) or logical)


def _allowed_cpus() -> set[int]:
    affinity = getattr(psutil.Process(), "cpu_affinity", None)  # macOS has none.
    return set(affinity() if affinity else range(os.cpu_count() or 1))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _fast_cores(root: Path) -> int | None:
    """Without efficiency cores, where the system names them and there are others."""
    if sys.platform == "darwin":
        return _sysctl("hw.perflevel0.physicalcpu")
    spans = re.findall(r"(\d+)(?:-(\d+))?", _read(root / "sys/devices/cpu_core/cpus"))
    fast = {cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)}
    allowed = _allowed_cpus()
    cpus = root / "sys/devices/system/cpu"
    return len(
        {
            _read(cpus / f"cpu{cpu}/topology/thread_siblings_list") or cpu
            for cpu in allowed & fast or allowed
        }
    )


@cache
def _sysctl(name: str) -> int | None:
    with suppress(OSError, subprocess.SubprocessError, ValueError):
        command = ["/usr/sbin/sysctl", "-n", name]
        return int(subprocess.run(command, capture_output=True, check=True, timeout=5).stdout)
    return None


def _quota(root: Path) -> int | None:
    groups = root / "sys/fs/cgroup"
    own = _read(root / "proc/self/cgroup").rpartition("0::/")[2].partition("\n")[0]
    limits = [_read(groups / group / "cpu.max") for group in (Path(own), *Path(own).parents)]
    limits.append(" ".join(_read(groups / f"cpu/cpu.cfs_{x}_us") for x in ("quota", "period")))
    cores = [
        max(1, int(quota) // int(period))
        for quota, _, period in (limit.partition(" ") for limit in limits)
        if quota.isdigit() and period.isdigit()
    ]
    return min(cores, default=None)
