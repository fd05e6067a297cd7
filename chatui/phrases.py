"""Counts and paths as messages to the user give them."""

from contextlib import suppress
from pathlib import Path


def plural(count: int, noun: str) -> str:
    """Such as "1 file" or "1,200 files"."""
    ending = "es" if noun.endswith("x") else "s"
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}{ending}"


def short_path(path: Path) -> str:
    for base, label in ((Path.cwd, "."), (Path.home, "~")):
        with suppress(OSError, RuntimeError, ValueError):  # The working folder may be gone.
            return str(label / path.relative_to(base()))
    return str(path)
