"""What Hugging Face's cache holds of a repository. This asks no network."""

from pathlib import Path


def repository_folder(name: str) -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE, "models--" + name.replace("/", "--"))


def cached_files(name: str, revision: str = "main") -> dict[str, Path]:
    """By name in the repository. For `main`, the latest copy of each file from any commit."""
    folder = repository_folder(name)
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
