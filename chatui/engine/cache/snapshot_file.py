"""A snapshot on disk: a checked header that says what it holds, then the states.

llama.cpp trusts the state that it is given, so nothing reaches it without a matching checksum.
"""

import os
import struct
import zlib
from pathlib import Path
from typing import IO

import msgspec

from chatui.engine.cache.plan import PromptOrigin
from chatui.engine.cache.sequence import CacheOwner, SequenceContents, Snapshot
from chatui.files import kv_folder

_MAGIC = b"chatuiK4"
_PREFIX = struct.Struct("<8sII")  # The magic, then the header's length and checksum.
_MAX_HEADER = 2**27


class Unusable(Exception):
    pass


class _Header(msgspec.Struct):
    fingerprint: str
    owner: CacheOwner
    origin: PromptOrigin
    tokens: list[int]
    positions: list[int]
    inexact_from: int | None
    checkpoints: list[int]
    parts: list[tuple[int, int]]
    """The length and checksum of the state, and then of each checkpoint."""


def write(path: Path, fingerprint: str, snapshot: Snapshot) -> None:
    contents = snapshot.contents
    parts = [snapshot.state, *contents.checkpoints.values()]
    header = msgspec.msgpack.encode(
        _Header(
            fingerprint,
            contents.owner,
            contents.origin,
            contents.tokens,
            contents.positions,
            contents.inexact_from,
            list(contents.checkpoints),
            [(len(part), zlib.crc32(part)) for part in parts],
        )
    )
    partial = kv_folder.partial_path(path)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_PREFIX.pack(_MAGIC, len(header), zlib.crc32(header)) + header)
            file.writelines(parts)
        partial.replace(path)
    finally:
        kv_folder.remove(partial)


def read(path: Path, fingerprint: str, *, states: bool = True) -> Snapshot:
    """Without `states`, they are all empty: enough to plan with."""
    try:
        with path.open("rb") as file:
            magic, length, checksum = _PREFIX.unpack(file.read(_PREFIX.size))
            if magic != _MAGIC or length > _MAX_HEADER:
                raise Unusable("it is not a snapshot of this version")
            header = msgspec.msgpack.decode(_checked(file, length, checksum), type=_Header)
            if header.fingerprint != fingerprint:
                raise Unusable("it was made by another model or set-up")
            state, *rest = (_checked(file, *p) if states else bytearray() for p in header.parts)
            checkpoints = dict(zip(header.checkpoints, rest, strict=True))
    except (OSError, struct.error, ValueError) as error:
        raise Unusable(error) from None
    tokens = header.tokens
    contents = SequenceContents(
        header.owner,
        tokens,
        header.positions,
        header.origin,
        header.inexact_from,
        checkpoints,
        len(tokens),
    )
    return Snapshot(contents, state)


def _checked(file: IO[bytes], length: int, checksum: int) -> bytearray:
    data = bytearray(length)
    if file.readinto(data) != length or zlib.crc32(data) != checksum:  # type: ignore[attr-defined]
        raise Unusable("its checksum is wrong")
    return data
