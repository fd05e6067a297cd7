"""The memory that a model could have."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace


class Device(Struct, frozen=True):
    name: str
    description: str
    free: int
    total: int
    shares_ram: bool = False


class Memory(Struct, frozen=True):
    """RAM in bytes, and the GPUs that this build of llama.cpp can use."""

    free: int
    total: int
    gpus: tuple[Device, ...] = ()

    @property
    def vram(self) -> int:
        return sum(gpu.free for gpu in self.gpus)

    @property
    def unified(self) -> bool:
        return bool(self.gpus) and all(gpu.shares_ram for gpu in self.gpus)

    @property
    def reserved(self) -> int:
        """What firmware has set aside for a GPU that shares the RAM: at least its excess."""
        return max(0, sum(gpu.total for gpu in self.gpus) - self.total)

    def emptied(self) -> "Memory":
        return Memory(self.total, self.total, tuple(replace(g, free=g.total) for g in self.gpus))


def measure(gpus: Sequence[Device] = (), root: Path = Path("/")) -> Memory:
    """Within a container's limit, which the system's own figures ignore."""
    import psutil

    ram = psutil.virtual_memory()
    free = ram.available
    total = ram.total
    if wired := getattr(ram, "wired", 0):
        # macOS calls little available, but compresses or evicts all but its wired pages.
        free = max(free, total - wired - total // 8)
    for folder, limit_file, in_use in (
        ("", "memory.max", "anon"),
        ("memory", "memory.limit_in_bytes", "total_rss"),
    ):
        with contextlib.suppress(OSError, ValueError, KeyError):
            group = root / "sys/fs/cgroup" / folder
            limit = int((group / limit_file).read_text())
            figures = dict(
                line.split() for line in (group / "memory.stat").read_text().splitlines()
            )
            free = min(free, max(0, limit - int(figures[in_use])))
            total = min(total, limit)
    return Memory(free, total, tuple(gpus))
