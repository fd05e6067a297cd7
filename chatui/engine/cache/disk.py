"""Snapshots that outlive the process. Whatever goes wrong here costs a prefill and nothing else."""

import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from chatui.engine.cache import snapshot_file
from chatui.engine.cache.fingerprint import ModelFingerprint
from chatui.engine.cache.sequence import SequenceContents, Snapshot
from chatui.files import kv_folder
from chatui.files.fingerprints import digest

# Conversations that may never return share a file if they start alike, so scripts can't flood it.
_SAME_START = 64


class DiskCache:
    """One file for each conversation and model, written by a thread of its own."""

    def __init__(self, fingerprint: ModelFingerprint, limit: int) -> None:
        self._fingerprint = fingerprint
        self._limit = limit
        self._writer = ThreadPoolExecutor(1)
        self._headers: dict[kv_folder.SavedState, SequenceContents] = {}

    def catalogue(self, adapters: str) -> dict[Path, SequenceContents]:
        """What is there for this model and set of adapters, without its states."""
        headers = {}
        for state in kv_folder.listing(f"*.{self._fingerprint.layout}.*.kv"):
            with contextlib.suppress(OSError, snapshot_file.Unusable):
                if state.path.name.endswith(suffix := self._suffix(adapters)):
                    headers[state] = (
                        self._headers.get(state)
                        or snapshot_file.read(state.path, suffix, states=False).contents
                    )
        self._headers = headers
        return {state.path: contents for state, contents in headers.items()}

    def read(self, path: Path, adapters: str) -> Snapshot | None:
        try:
            snapshot = snapshot_file.read(path, self._suffix(adapters))
        except snapshot_file.Unusable as error:
            print(f"Discarding {path}: {error}", file=sys.stderr)
            kv_folder.remove(path)
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return snapshot

    def write(self, snapshot: Snapshot) -> None:
        if snapshot.size < self._limit:
            self._writer.submit(self._write, snapshot)

    def forget(self, conversation: str) -> None:
        self._writer.submit(kv_folder.forget, conversation)  # After any write that is under way.

    def drain(self) -> None:
        self._writer.submit(lambda: None).result()

    def _suffix(self, adapters: str) -> str:
        return f".{self._fingerprint.layout}.{digest(self._fingerprint.weights, adapters)}.kv"

    def _write(self, snapshot: Snapshot) -> None:
        contents = snapshot.contents
        owner = contents.owner
        start = (contents.tokens[:_SAME_START], owner.system)
        key = owner.conversation if contents.origin.will_return else start
        try:
            suffix = self._suffix(owner.adapters)
            snapshot_file.write(kv_folder.location() / (digest(key) + suffix), suffix, snapshot)
        except OSError as error:
            print(f"Can't save KV state: {error}", file=sys.stderr)
        kv_folder.trim(self._limit)
