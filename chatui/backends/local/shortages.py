"""Remembers for a day that a GPU ran out of memory under a model, so that later loads take less."""

import time
from contextlib import suppress
from pathlib import Path

from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.files.fingerprints import digest
from chatui.files.text import write_text
from chatui.protocol.messages import Load

_REMEMBERED_S = 24 * 3600


def count(model: bytes) -> int:
    with suppress(OSError, ValueError):
        if time.time() - _memo(model).stat().st_mtime < _REMEMBERED_S:
            return int(_memo(model).read_bytes())
    return 0


def add(load: Load) -> None:
    """Each client of the engine that failed says the same."""
    with suppress(ChatuiError):
        write_text(_memo(load.path), str(load.shortages + 1))


def _memo(model: bytes) -> Path:
    return folders.cache() / "shortages" / digest(model)
