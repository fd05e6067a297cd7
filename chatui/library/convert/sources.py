"""Reads a checkpoint's JSON files and tensors."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from chatui import limits
from chatui.errors import ChatuiError
from chatui.files.text import read_unicode

Floats = NDArray[np.float32]
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_MAX_HEADER = 100_000_000  # The format's own limit.


class Unsupported(Exception):
    """Says what about a checkpoint or an adapter can't be converted faithfully."""


def read_object(path: Path, *, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    try:
        value = json.loads(read_unicode(path, limits.DATA))
    except (ValueError, RecursionError) as error:
        raise ChatuiError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise ChatuiError(f"{path} should hold a JSON object.")
    return value


def list_tensors(path: Path) -> dict[str, LocalTensor]:
    """A file's tensors, checked to be floats that lie within it. No weights are read."""
    damaged = ChatuiError(
        f"{path} is incomplete, or not a safetensors file.", "Download or save it again."
    )
    try:
        with path.open("rb") as file:
            if int.from_bytes(file.read(8), "little") > _MAX_HEADER:
                raise damaged
        tensors = SafetensorsLocal(path).tensors
        size = path.stat().st_size
        for name, tensor in tensors.items():
            if tensor.dtype not in _STORED_AS:
                raise ChatuiError(
                    f"{path} stores {name} as {tensor.dtype}, which can't be converted.",
                    "Use a checkpoint in bfloat16, float16 or float32.",
                )
            expected = math.prod(tensor.shape) * np.dtype(_STORED_AS[tensor.dtype]).itemsize
            place = tensor.data_range
            if place.size != expected or not 0 <= place.offset <= size - place.size:
                raise damaged
    except OSError as error:
        raise ChatuiError(f"Can't read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise damaged from None
    return tensors


def read_floats(tensor: LocalTensor) -> Floats:
    place = tensor.data_range
    stored = np.fromfile(
        place.filename, _STORED_AS[tensor.dtype], math.prod(tensor.shape), offset=place.offset
    ).reshape(tensor.shape)
    if tensor.dtype != "BF16":
        return stored.astype(np.float32, copy=False)
    widened = stored.astype(np.uint32)  # numpy has no bfloat16: it is a float32's upper half.
    widened <<= 16
    return widened.view(np.float32)


def interleave_rotary(rows: Floats, heads: int) -> Floats:
    """Reorder a query or key projection for llama.cpp's Llama.

    transformers rotates the two halves of each head against each other; llama.cpp, neighbours.
    """
    halves = rows.reshape(heads, 2, rows.shape[0] // heads // 2, *rows.shape[1:])
    return halves.swapaxes(1, 2).reshape(rows.shape)
