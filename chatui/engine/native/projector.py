"""mtmd: turns pictures and sounds into embeddings that the model reads as it does tokens."""

import ctypes
import os
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from llama_cpp import mtmd_cpp
from numpy.typing import NDArray

from chatui.engine.native import library
from chatui.engine.native.context import Context
from chatui.engine.native.library import lib
from chatui.engine.native.model import LlamaModel
from chatui.errors import ChatuiError, UsageError
from chatui.files.pictures import open_picture
from chatui.protocol.media import Embedded, sound_format

mtmd: Any = mtmd_cpp

Embeddings = NDArray[np.float32]

_LARGE = 4096


class Chunk(NamedTuple):
    """Text tokens, or else a tile of a picture or a stretch of sound."""

    handle: Any
    tokens: list[int] | None
    cells: int
    positions: int
    """Under M-RoPE a tile has fewer positions than cells."""


class Chunks(list[Chunk]):
    """Their handles last as long as this list does."""


class Projector:
    """`max_tokens` is the most that a picture gets, and 0 leaves that to the model."""

    def __init__(
        self, path: Path, model: LlamaModel, *, threads: int, max_tokens: int, batch_size: int
    ) -> None:
        self._path = path
        self._model = model
        self._threads = threads
        self._open(max_tokens)
        if self._overfills(batch_size):
            self._close()
            self._open(batch_size)

    def _open(self, max_tokens: int) -> None:
        self.max_tokens = max_tokens
        params = mtmd.mtmd_context_params_default()
        params.use_gpu = self._model.on_gpu
        params.n_threads = self._threads
        params.image_max_tokens = max_tokens or -1
        params.print_timings = params.warmup = False
        mtmd.mtmd_helper_log_set(library.log_callback, None)
        library.forget_errors()
        self._handle = mtmd.mtmd_init_from_file(os.fsencode(self._path), self._model.handle, params)
        if not self._handle:
            cause = f"Can't use the projector {self._path}: {library.take_error()}."
            raise ChatuiError(cause, "Give the model's own with --mmproj, or --mmproj none.")
        self._close = weakref.finalize(self, mtmd.mtmd_free, self._handle)
        self._close.atexit = False

    def _overfills(self, batch_size: int) -> bool:
        """Some models' pictures attend both ways, and so have to be read in one batch."""
        sees = mtmd.mtmd_support_vision(self._handle)
        if not (sees and mtmd.mtmd_decode_use_non_causal(self._handle, None)):
            return False
        largest = self._split(mtmd.mtmd_bitmap_init(_LARGE, _LARGE, None), "a large picture")
        return any(chunk.cells > batch_size for chunk in largest)

    def split(self, media: Embedded, *, only_sizes: bool) -> Chunks:
        """With `only_sizes` it is quick, but the chunks can't be encoded."""
        return self._split(self._bitmap(media, only_sizes), media.name)

    def _split(self, bitmap: Any, name: str) -> Chunks:
        handle = mtmd.mtmd_input_chunks_init()
        weakref.finalize(chunks := Chunks(), mtmd.mtmd_input_chunks_free, handle).atexit = False
        marker = mtmd.mtmd_default_marker()
        text = mtmd.mtmd_input_text(marker, len(marker), False, True)
        library.forget_errors()
        bitmaps = (mtmd.mtmd_bitmap_p_ctypes * 1)(bitmap)
        failed = mtmd.mtmd_tokenize(self._handle, handle, ctypes.byref(text), bitmaps, 1)
        mtmd.mtmd_bitmap_free(bitmap)
        if failed:
            raise UsageError(f"The projector can't take {name}: {library.take_error()}.")
        for index in range(mtmd.mtmd_input_chunks_size(handle)):
            chunk = mtmd.mtmd_input_chunks_get(handle, index)
            tokens = None
            cells = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
            if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
                count = ctypes.byref(ctypes.c_size_t())
                given = mtmd.mtmd_input_chunk_get_tokens_text(chunk, count)[:cells]
                tokens = [token for token in given if token >= 0]  # -1: the model lacks that mark.
            chunks.append(Chunk(chunk, tokens, cells, mtmd.mtmd_input_chunk_get_n_pos(chunk)))
        return chunks

    def encode(self, chunk: Chunk) -> Embeddings:
        library.forget_errors()
        if mtmd.mtmd_encode_chunk(self._handle, chunk.handle):
            raise ChatuiError(f"Encoding a picture or a sound failed: {library.take_error()}.")
        size = chunk.cells * lib.llama_model_n_embd_inp(self._model.handle)
        return np.ctypeslib.as_array(mtmd.mtmd_get_output_embd(self._handle), (size,)).copy()

    def decode(
        self, context: Context, chunk: Chunk, embeddings: Embeddings, sequence: int, position: int
    ) -> None:
        needs_one_batch = mtmd.mtmd_decode_use_non_causal(self._handle, chunk.handle)
        if needs_one_batch and chunk.cells > context.batch_size:  # llama.cpp would abort.
            raise UsageError(
                f"This model reads a picture's {chunk.cells:,} tokens in one batch.",
                "Raise --batch-size to that.",
            )
        library.forget_errors()
        rows = embeddings.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        place = (position, sequence, context.batch_size, ctypes.byref(lib.llama_pos()))
        no_callback = (mtmd.mtmd_helper_post_decode_callback(), None)
        if mtmd.mtmd_helper_decode_image_chunk(
            self._handle, context.handle, chunk.handle, rows, *place, *no_callback
        ):
            raise ChatuiError(f"Reading a picture or a sound failed: {library.take_error()}.")

    def _bitmap(self, media: Embedded, only_sizes: bool) -> Any:
        def buffer(data: bytes) -> Any:
            return (ctypes.c_uint8 * len(data)).from_buffer_copy(data)

        if media.kind == "image":  # mtmd's own loader knows fewer formats, and no EXIF.
            image = open_picture(media.data, media.name)
            return mtmd.mtmd_bitmap_init(
                *image.size, None if only_sizes else buffer(image.tobytes())
            )
        data = buffer(media.data)
        is_sound = sound_format(media.data)
        if not (
            is_sound
            and (
                bitmap := mtmd.mtmd_helper_bitmap_init_from_buf(
                    self._handle, data, len(data), False
                )
            )
        ):
            raise UsageError(f"{media.name} is not a sound in WAV, MP3 or FLAC, or is damaged.")
        return bitmap
