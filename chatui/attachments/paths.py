"""The files around the working folder, found from a few letters of their path."""

import contextlib
import heapq
import os
import re
import shlex
import subprocess
import time
from collections import deque
from collections.abc import Sequence
from pathlib import PurePath

_MOST = 20_000
_LONGEST_DROP = 100_000
_WALK_S = 1.5
_NOISE = {"node_modules", "__pycache__", "venv", "site-packages"}


def list_files(root: str = ".", most: int = _MOST, seconds: float = _WALK_S) -> list[str]:
    """What git doesn't ignore, or outside a repository, what isn't hidden. Nearest first."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        listed = _git(root, "ls-files", "-zco", "--exclude-standard")
        if names := [os.fsdecode(name) for name in listed.split(b"\0") if name]:
            return sorted(names, key=lambda name: (name.count("/"), name))[:most]
    return walk_files(root, most, seconds)


def walk_files(root: str, most: int, seconds: float) -> list[str]:
    """Without hidden ones, and without following links to folders."""
    files: list[str] = []
    folders = deque([""])
    deadline = time.monotonic() + seconds
    while folders and len(files) < most and time.monotonic() < deadline:
        folder = folders.popleft()
        for name in _entries(os.path.join(root, folder)):
            if not name.endswith("/"):
                files.append(folder + name)
            elif name[:-1] not in _NOISE and not os.path.islink(
                os.path.join(root, folder + name[:-1])
            ):
                folders.append(folder + name)
    return files


def is_hidden(relative_path: str) -> bool:
    return any(name.startswith(".") and name != ".." for name in PurePath(relative_path).parts)


def is_ignored(path: str) -> bool:
    """Whether git would leave it out of a repository."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        _git(".", "check-ignore", "--quiet", "--", path)
        return True
    return False


def _git(folder: str, *arguments: str) -> bytes:
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    return subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=5
    ).stdout


def _entries(folder: str, *, hidden: bool = False) -> list[str]:
    """A folder's name ends in a slash."""
    try:
        with os.scandir(os.path.expanduser(folder) or ".") as entries:
            shown = (entry for entry in entries if hidden or not entry.name.startswith("."))
            return sorted(entry.name + ("/" if os.path.isdir(entry) else "") for entry in shown)
    except (OSError, ValueError):
        return []


def complete_path(typed: str, files: Sequence[str], most: int) -> list[str]:
    """A path that leaves the working folder is completed one folder at a time."""
    if typed.startswith(("~", "./", "../", f".{os.sep}", f"..{os.sep}")) or os.path.isabs(typed):
        return complete_in_folder(typed, most) if os.path.dirname(typed) else []
    return _best(typed, files, most)


def complete_in_folder(typed: str, most: int, ending: str = "") -> list[str]:
    """The folders, and the files with that ending, that a path's last part could become."""
    start = os.path.basename(typed)
    folder = typed.removesuffix(start)
    names = _entries(folder, hidden=start.startswith("."))
    names = [name for name in names if name.lower().endswith((ending, "/"))]
    return [folder + name for name in _best(start, names, most)]


def dropped_paths(pasted: str) -> list[str]:
    """The paths, if that is all that it is, in any way that terminals spell a dropped file."""
    if len(pasted := pasted.strip()) > _LONGEST_DROP:
        return []
    readings = [pasted.splitlines()]
    with contextlib.suppress(ValueError):
        readings.append([word.strip('"') for word in shlex.split(pasted, posix=os.name == "posix")])
    for words in readings:
        paths = [_from_url(word) if word.startswith("file://") else word for word in words]
        if all(os.path.isabs(p) and os.path.exists(p) for p in map(os.path.expanduser, paths)):
            return paths
    return []


def _from_url(url: str) -> str:
    from urllib.request import url2pathname

    return url2pathname("/" + url.removeprefix("file://").partition("/")[2])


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
