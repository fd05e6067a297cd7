"""Reads a GGUF file's metadata and tensor list, and nothing else.

The `gguf` package's reader takes seconds over a large vocabulary; this one steps over it.
"""

import math
import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from chatui.errors import ChatuiError

_SCALARS = {
    kind: struct.Struct("<" + code)
    for kind, code in {
        0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d",
    }.items()
}  # fmt: skip
_U32 = _SCALARS[4]
_U64 = _SCALARS[10]
_STRING = 8
_ARRAY = 9
# For each tensor type: the values in a block, and its bytes.
BLOCKS = {
    0: (1, 4), 1: (1, 2), 2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34),
    10: (256, 84), 11: (256, 110), 12: (256, 144), 13: (256, 176), 14: (256, 210), 16: (256, 66),
    17: (256, 74), 18: (256, 98), 19: (256, 50), 20: (32, 18), 21: (256, 110), 22: (256, 82),
    23: (256, 136), 24: (1, 1), 25: (1, 2), 26: (1, 4), 27: (1, 8), 28: (1, 8), 29: (256, 56),
    30: (1, 2), 34: (256, 54), 35: (256, 66), 39: (32, 17), 40: (64, 36), 41: (128, 18),
    42: (64, 18), 43: (1, 1),
}  # fmt: skip
# Each is several times what any real model has.
_MAX_ENTRIES = 2**16
MOST_LAYERS = 2**10
_MAX_NAME = 2**16
_MAX_ARRAY = 2**22
_MAX_TEXT = 2**25
_MAX_SKIPPED_STRINGS = 2**23
_BY_LAYER = (".head_count", ".head_count_kv", ".feed_forward_length")
_WHOLE = (".sliding_window_pattern", ".invocation_tokens")
_AGAIN = "Download it again."


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    """Innermost dimension first, as GGUF has it."""
    type: int
    offset: int

    @property
    def size(self) -> int:
        """In bytes. For a type that is newer than this table, a lower bound."""
        values, size = BLOCKS.get(self.type, (8, 1))
        return math.prod(self.shape) // values * size


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    """An array is given by its length, or by its largest value if it has one for each layer.
    Only the pattern of sliding-window layers and an adapter's invocation are given whole."""
    tensors: dict[str, Tensor]

    def text(self, key: str) -> str:
        value = self.metadata.get(key)
        return value if isinstance(value, str) else ""

    def number(self, key: str) -> int:
        """The architecture's own value, or else a general one. Zero if it is missing or absurd."""
        value = self.metadata.get(f"{self.architecture}.{key}", self.metadata.get(key))
        return value if isinstance(value, int) and 0 < value < 2**31 else 0

    @property
    def architecture(self) -> str:
        return self.text("general.architecture")[:64]


class _Damaged(Exception):
    pass


def read_header(path: Path) -> Header:
    try:
        if not path.is_file():
            path.stat()  # Names the cause, unless it is a folder or a device.
            raise ChatuiError(f"{path} is not a file.")
        with path.open("rb") as file:
            _check_magic(path, file.read(256))
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _Parser(data).header()
    except OSError as error:
        raise ChatuiError(f"Can't read {path}: {error.strerror}.") from None
    except (struct.error, EOFError, OverflowError):
        raise ChatuiError(
            f"{path} is incomplete: it ends before its contents do.",
            "If it is still being written, wait; otherwise download it again.",
        ) from None
    except _Damaged as error:
        raise ChatuiError(f"{path} is a damaged GGUF: {error}.", _AGAIN) from None


def _check_magic(path: Path, start: bytes) -> None:
    if start.startswith(b"GGUF"):
        return
    text = start.lstrip().lower()
    if not start:
        what = "it is empty"
        hint = _AGAIN
    elif text.startswith(b"version https://git-lfs"):
        what = "it is a Git LFS pointer"
        hint = "Run `git lfs pull` in its repository."
    elif text.startswith(b"<"):
        what = "it is a web page"
        hint = "Download the file itself, not the page that shows it."
    elif start[8:10] == b'{"':
        what = "it is a safetensors file"
        hint = "Give the folder that holds it and its config."
    elif start[:4] in (b"lmgg", b"fmgg", b"tjgg"):
        what = "it is in the older GGML format"
        hint = "Look for a GGUF of the same model."
    else:
        what = "it doesn't start as one does"
        hint = "Check that this is the right file."
    raise ChatuiError(f"{path} is not a GGUF: {what}.", hint)


class _Parser:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._at = 4
        self._text_left = _MAX_TEXT
        self._strings_left = _MAX_SKIPPED_STRINGS

    def header(self) -> Header:
        version = self._scalar(_U32)
        if version not in (2, 3):
            raise _Damaged(f"its format version is {version}, and only 2 and 3 can be read")
        tensor_count = self._count(_MAX_ENTRIES)
        entry_count = self._count(_MAX_ENTRIES)
        metadata = dict(self._entry() for _ in range(entry_count))
        tensors = {self._string(): self._tensor() for _ in range(tensor_count)}

        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment <= 0:
            raise _Damaged("its alignment is not a positive number")
        start = self._at + -self._at % alignment
        for tensor in tensors.values():
            if start + tensor.offset + tensor.size > len(self._data):
                raise EOFError
        return Header(metadata, tensors)

    def _scalar(self, layout: struct.Struct) -> Any:
        (value,) = layout.unpack_from(self._data, self._at)
        self._at += layout.size
        return value

    def _count(self, limit: int) -> int:
        count: int = self._scalar(_U64)
        if count > limit:
            raise _Damaged(f"it claims a length of {count:,} at byte {self._at - 8:,}")
        return count

    def _skip(self, size: int) -> None:
        self._at += size
        if self._at > len(self._data):
            raise EOFError

    def _string(self, limit: int = _MAX_NAME) -> str:
        length = self._count(min(limit, self._text_left))
        self._text_left -= length
        self._skip(length)
        return self._data[self._at - length : self._at].decode(errors="replace")

    def _layout(self, kind: int) -> struct.Struct:
        if kind not in _SCALARS:
            raise _Damaged(f"it has a value of unknown type {kind} near byte {self._at:,}")
        return _SCALARS[kind]

    def _entry(self) -> tuple[str, Any]:
        key = self._string()
        return key, self._value(self._scalar(_U32), key)

    def _value(self, kind: int, key: str) -> Any:
        if kind == _STRING:
            return self._string(_MAX_TEXT)
        if kind != _ARRAY:
            return self._scalar(self._layout(kind))
        kind = self._scalar(_U32)
        count = self._count(_MAX_ARRAY)
        if key.endswith((*_BY_LAYER, *_WHOLE)) and kind != _STRING and count <= MOST_LAYERS:
            values = tuple(self._scalar(self._layout(kind)) for _ in range(count))
            return values if key.endswith(_WHOLE) else max(values, default=0)
        if kind == _STRING:
            self._strings_left -= count
            if self._strings_left < 0:
                raise _Damaged("it claims more strings than any vocabulary has")
            at = self._at
            data = self._data
            length_at = _U64.unpack_from
            for _ in range(count):
                at += 8 + length_at(data, at)[0]
            self._skip(at - self._at)
        else:
            self._skip(count * self._layout(kind).size)
        return count

    def _tensor(self) -> Tensor:
        rank = self._scalar(_U32)
        if rank > 4:
            raise _Damaged(f"it has a tensor with {rank} dimensions")
        shape = tuple(self._count(2**40) for _ in range(rank))
        if math.prod(shape) > 2**44:
            raise _Damaged("it has a tensor of an impossible size")
        return Tensor(shape, self._scalar(_U32), self._scalar(_U64))
