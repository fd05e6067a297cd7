"""The files around the working folder, found from a few letters of their path."""

import contextlib
import heapq
import os
import re
import subprocess
import time
from collections import deque
from collections.abc import Sequence

_MOST = 20_000
_WALK_S = 1.5
_NOISE = {"node_modules", "__pycache__", "venv", "site-packages"}


def list_files() -> list[str]:
    """What git doesn't ignore, or outside a repository, what isn't hidden. Nearest first."""
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-zco", "--exclude-standard"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=5
        )
        if names := [os.fsdecode(name) for name in listed.stdout.split(b"\0") if name]:
            return sorted(names, key=lambda name: (name.count("/"), name))[:_MOST]
    return _walk()


def _walk() -> list[str]:
    files: list[str] = []
    folders, deadline = deque([""]), time.monotonic() + _WALK_S
    while folders and len(files) < _MOST and time.monotonic() < deadline:
        folder = folders.popleft()
        for name in _entries(folder):
            if not name.endswith("/"):
                files.append(folder + name)
            elif name[:-1] not in _NOISE and not os.path.islink(folder + name[:-1]):
                folders.append(folder + name)
    return files


def _entries(folder: str, *, hidden: bool = False) -> list[str]:
    """A folder's name ends in a slash."""
    try:
        with os.scandir(os.path.expanduser(folder) or ".") as entries:
            shown = (entry for entry in entries if hidden or not entry.name.startswith("."))
            return sorted(entry.name + "/" * os.path.isdir(entry) for entry in shown)
    except (OSError, ValueError):
        return []


def complete_path(typed: str, files: Sequence[str], most: int) -> list[str]:
    """A path that leaves the working folder is completed one folder at a time."""
    if typed.startswith(("~", "./", "../", f".{os.sep}", f"..{os.sep}")) or os.path.isabs(typed):
        start = os.path.basename(typed)
        folder = typed.removesuffix(start)
        names = _entries(folder, hidden=start.startswith(".")) if folder else []
        return [folder + name for name in _best(start, names, most)]
    return _best(typed, files, most)


def _best(typed: str, paths: Sequence[str], most: int) -> list[str]:
    """Those with the typed letters in order: first where they are together, and in the name."""
    typed = typed.lower()
    in_order = re.compile("".join(f"[^{c}]*+{c}" for c in map(re.escape, typed))).match

    def rank(path: str) -> tuple[bool, ...]:
        path = path.lower()
        name = path.rstrip("/").rpartition("/")[2]
        tests = (
            path == typed,
            name.startswith(typed),
            typed in name,
            typed in path,
            in_order(name),
        )
        return tuple(not passed for passed in tests)

    return heapq.nsmallest(most, (path for path in paths if in_order(path.lower())), key=rank)
