"""What a cache in Hugging Face's layout holds. This asks no network.

The client's own scan leaves out a whole repository for one stale entry, so it isn't used.
"""

from collections.abc import Iterator
from pathlib import Path


def hub_folder() -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE)


def repository_folder(name: str) -> Path:
    return hub_folder() / f"models--{name.replace('/', '--')}"


def cached_files(name: str, revision: str = "main") -> dict[str, Path]:
    """By name in the repository. For `main`, the latest copy of each file from any commit."""
    return _files(repository_folder(name), revision)


def everything_in(cache: Path) -> Iterator[tuple[str, str, Path]]:
    """Each repository's name, with each of its files' names and paths."""
    try:
        folders = sorted(cache.absolute().glob("models--*"))
    except OSError:
        return
    for folder in folders:
        repository = folder.name.removeprefix("models--").replace("--", "/", 1)
        yield from ((repository, *file) for file in sorted(_files(folder, "main").items()))


def _files(folder: Path, revision: str) -> dict[str, Path]:
    try:
        snapshots = sorted(folder.glob("snapshots/*"), key=lambda path: path.stat().st_mtime)
        if revision != "main":
            reference = folder / "refs" / revision
            commit = reference.read_text().strip() if reference.is_file() else revision
            snapshots = [snapshot for snapshot in snapshots if snapshot.name == commit]
        return {
            path.relative_to(snapshot).as_posix(): path
            for snapshot in snapshots
            for path in snapshot.rglob("*")
            if path.is_file()
        }
    except (OSError, ValueError):
        return {}
