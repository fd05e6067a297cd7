"""The folder of adapters that were converted to GGUF. Each can be made again from its source."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from chatui.files import folders


class Conversion(NamedTuple):
    path: Path
    size: int


def location() -> Path:
    return folders.cache() / "adapters"


def listing() -> list[Conversion]:
    found = []
    for path in sorted(location().glob("**/local/*/*/[!.]*.gguf")):
        with contextlib.suppress(OSError):  # Another process may be deleting meanwhile.
            found.append(Conversion(path, path.stat().st_size))
    return found


def clear() -> None:
    """The folders stay, since a conversion may be under way in one."""
    for conversion in listing():
        with contextlib.suppress(OSError):
            conversion.path.unlink()
