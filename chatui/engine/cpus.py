"""How many cores this process can really use."""

import os
from pathlib import Path

import psutil


def usable_cores(root: Path = Path("/")) -> int:
    """Physical cores within the process's affinity and its container's quota.

    llama.cpp's threads wait for each other by spinning, so one too many slows all of them.
    """
    limits = [psutil.cpu_count(logical=False), _allowed_cores(root), _quota(root)]
    return min((limit for limit in limits if limit), default=1)


def logical_cpus(root: Path = Path("/")) -> int:
    """How many threads can run at once without displacing one another."""
    has_affinity = hasattr(psutil.Process, "cpu_affinity")
    logical = len(psutil.Process().cpu_affinity()) if has_affinity else os.cpu_count() or 1
    return min(logical, _quota(root) or logical)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _allowed_cores(root: Path) -> int | None:
    if not hasattr(psutil.Process, "cpu_affinity"):  # macOS has no affinity.
        return os.cpu_count()
    cpus = root / "sys/devices/system/cpu"
    return len(
        {
            _read(cpus / f"cpu{cpu}/topology/thread_siblings_list") or cpu
            for cpu in psutil.Process().cpu_affinity()
        }
    )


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
