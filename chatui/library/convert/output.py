"""Writes a GGUF one tensor at a time, so that it appears whole or not at all."""

import contextlib
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

from chatui.errors import ChatuiError
from chatui.library.convert.sources import Floats
from chatui.library.progress import Report

_LARGEST = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class PlannedTensor:
    name: str
    shape: tuple[int, ...]
    type: gguf.GGMLQuantizationType
    read: Callable[[], Floats]

    @property
    def size(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.shape, self.type))


def write_gguf(
    writer: gguf.GGUFWriter, tensors: Sequence[PlannedTensor], target: Path, report: Report
) -> None:
    for tensor in tensors:
        writer.add_tensor_info(
            tensor.name, tensor.shape, np.dtype(np.float32), tensor.size, tensor.type
        )
    done = 0
    total = sum(tensor.size for tensor in tensors)
    partial = target.with_name(f".{os.getpid()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            writer.write_header_to_file(partial)
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for tensor in tensors:
                values = tensor.read()
                if not np.abs(values).max(initial=0) <= _LARGEST:
                    raise ChatuiError(f"The weights for {tensor.name} hold NaN or huge values.")
                writer.write_tensor_data(gguf.quantize(values, tensor.type))
                done += tensor.size
                report("Converting to GGUF", done, total)
            writer.close()
            partial.replace(target)
        finally:
            with contextlib.suppress(OSError):
                writer.close()
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ChatuiError(
            f"Can't write {target}: {error.strerror or 'the disk may be full'}.",
            f"It needs {total / 2**20:,.0f} MiB. CHATUI_HOME moves chatui's files elsewhere.",
        ) from None
