"""Fetches one file's content so that it can be stopped and resumed.

huggingface-hub's own download starts afresh after an interruption. So the content is fetched here,
through its HTTP session and into its cache, and the client then finds it there and links it.
"""

import errno
import hashlib
import re
import time
from collections.abc import Callable
from pathlib import Path

import httpx2
import huggingface_hub
from filelock import FileLock, Timeout
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from chatui.errors import ChatuiError

_TRIES = 4
_PAUSE_S = 0.5


def partial_path(blob: Path) -> Path:
    return blob.with_name(f"{blob.name}.chatui.incomplete")


def fetched_bytes(blob: Path) -> int:
    return next((path.stat().st_size for path in (blob, partial_path(blob)) if path.exists()), 0)


def fetch_blob(url: str, blob: Path, size: int, progress: Callable[[int], None]) -> None:
    """`progress` is told the bytes that are there, and may raise to stop."""
    repository = blob.parent.parent
    lock = FileLock(repository.parent / ".locks" / repository.name / f"{blob.name}.lock")
    blob.parent.mkdir(parents=True, exist_ok=True)
    while not _acquired(lock):  # Another program is fetching the same file.
        progress(fetched_bytes(blob))
    try:
        if not blob.exists():
            _fetch(url, partial_path(blob), size, progress)
            _verify(partial_path(blob), blob.name, size)
            partial_path(blob).replace(blob)
    finally:
        lock.release()


def _acquired(lock: FileLock) -> bool:
    try:
        return bool(lock.acquire(timeout=_PAUSE_S))
    except Timeout:
        return False


def _fetch(url: str, partial: Path, size: int, progress: Callable[[int], None]) -> None:
    partial.touch()
    failures = 0
    while (start := partial.stat().st_size) < size:
        progress(start)
        try:
            _stream(url, partial, start, progress)
        except httpx2.TransportError:
            if failures + 1 == _TRIES and partial.stat().st_size <= start:
                raise
            time.sleep(_PAUSE_S)
        failures = 0 if partial.stat().st_size > start else failures + 1
        if failures == _TRIES:
            raise OSError(errno.EIO, "the server keeps sending less than the whole file")


def _stream(url: str, partial: Path, start: int, progress: Callable[[int], None]) -> None:
    headers = build_hf_headers() | {"Accept-Encoding": "identity"}
    headers |= {"Range": f"bytes={start}-"} if start else {}
    timeout = huggingface_hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
    session = huggingface_hub.get_session()
    # httpx leaves the token out when a redirect leads to another host.
    with session.stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=timeout
    ) as reply:
        hf_raise_for_status(reply)
        with partial.open(
            "ab" if reply.status_code == httpx2.codes.PARTIAL_CONTENT else "wb"
        ) as file:
            for chunk in reply.iter_bytes():
                file.write(chunk)
                progress(file.tell())


def _verify(partial: Path, tag: str, size: int) -> None:
    """A large file's tag is its SHA-256."""
    sound = partial.stat().st_size == size
    if sound and re.fullmatch(r"[0-9a-f]{64}", tag):
        with partial.open("rb") as file:
            sound = hashlib.file_digest(file, "sha256").hexdigest() == tag
    if not sound:
        partial.unlink()
        raise ChatuiError("The download arrived damaged, and has been discarded.", "Try again.")
