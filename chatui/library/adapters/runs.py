"""Finds adapters in folders, and puts the checkpoints of a training run in order."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from chatui.library.convert import ADAPTER_CONFIG, MLX_CHECKPOINT

_CHECKPOINT = re.compile(r"(checkpoint|step|epoch)[-_]?\d+(\.gguf)?")


def natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name.lower())


def checkpoint_of(adapter: Path) -> Path | None:
    """A checkpoint is a PEFT folder, an MLX or GGUF file, or a folder with a GGUF file."""
    return next(filter(_is_checkpoint, (adapter, adapter.parent)), None)


def in_same_run(adapter: Path) -> list[Path]:
    """The adapters of its run's checkpoints, in step order."""
    own = checkpoint_of(adapter)
    return _adapters_of(_checkpoints(own.parent)) if own else []


def successors(adapter: Path) -> list[Path]:
    """The adapters of its run's later checkpoints, from the latest, and its namesakes first."""
    own = checkpoint_of(adapter)
    later = takewhile(lambda other: checkpoint_of(other) != own, reversed(in_same_run(adapter)))
    return sorted(later, key=lambda other: other.name != adapter.name)


def adapters_in(folder: Path) -> list[Path]:
    """Those of its checkpoints, or else its own, or else those of the runs in it."""
    inside = _checkpoints(folder)
    if (folder / ADAPTER_CONFIG).exists():  # A run that has ended has its last state here.
        return [*_adapters_of(inside), folder]
    inside = inside or sorted(candidates(folder, 1), key=lambda path: natural_order(path.name))
    inside = inside or [path for run in sorted(folder.glob("*/")) for path in _checkpoints(run)]
    return _adapters_of(inside)


def candidates(folder: Path, depth: int) -> Iterator[Path]:
    """GGUF files, MLX checkpoints, and PEFT or MLX folders down to `depth` levels."""
    try:
        if (folder / ADAPTER_CONFIG).exists():
            yield folder
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
        for entry in entries if depth else ():
            if entry.is_dir():
                yield from candidates(Path(entry.path), depth - 1)
            elif entry.name.lower().endswith(".gguf") or MLX_CHECKPOINT.fullmatch(entry.name):
                yield Path(entry.path)
    except OSError:
        return


def _is_checkpoint(path: Path) -> bool:
    return bool(_CHECKPOINT.fullmatch(path.name) or MLX_CHECKPOINT.fullmatch(path.name))


def _checkpoints(run: Path) -> list[Path]:
    """In step order, whole or not."""
    with suppress(OSError):
        found = filter(_is_checkpoint, run.iterdir())
        return sorted(found, key=lambda path: natural_order(path.name))
    return []


def _adapters_of(paths: list[Path]) -> list[Path]:
    return [each for path in paths for each in adapters_in(path) or [path]]
