"""A llama.cpp context: the KV pool, its sequences, and the batch that feeds them."""

import ctypes
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chatui.engine.native import library
from chatui.engine.native.ggml import attach_threads
from chatui.engine.native.library import lib
from chatui.engine.native.lora import Lora
from chatui.engine.native.memory import MemoryTraits, choose_move
from chatui.engine.native.model import LlamaModel
from chatui.engine.tokens import Span
from chatui.errors import ChatuiError
from chatui.hardware.cpus import logical_cpus
from chatui.hardware.footprint import BATCH_SIZE, MAX_DRAFT_TOKENS
from chatui.settings import Loading

_ABORTED = 2
_DEVICE_FAILURES = (-2, -3)
_NO_CALLBACK = lib.ggml_abort_callback()
_FLASH_ATTENTION = {"auto": -1, "off": 0, "on": 1}
_CACHE_TYPES = {
    "f32": 0, "f16": 1, "q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8, "iq4_nl": 20,
    "bf16": 30, "auto": 1,
}  # fmt: skip


class BatchSlice(NamedTuple):
    """One sequence's part of a batch. Logits come for its last `outputs` tokens."""

    sequence: int
    position: int
    tokens: Sequence[int]
    outputs: int
    states: NDArray[np.float32] | None = None
    """For a prediction head: with each token, the hidden state of the one before it."""


class AdapterSet(NamedTuple):
    """What is added to the model. Cells are valid only under a set with the same key."""

    key: str
    loras: Mapping[Lora, float]
    directions: NDArray[np.float32] | None
    """The control vectors' sum, for each layer from 1 on."""


NO_ADAPTERS = AdapterSet("", {}, None)


class Context:
    """Its `sequences` share one unified pool of `cells`.

    Recurrent layers keep `rollback` earlier states, if they can, so that guesses can be taken back.
    With `head_of`, it runs only the model's prediction head, on that context's hidden states.
    """

    def __init__(
        self,
        model: LlamaModel,
        settings: Loading,
        *,
        cells: int,
        sequences: int,
        threads: int,
        rollback: int = 0,
        head_of: "Context | None" = None,
    ) -> None:
        self.model = model
        self.settings = settings
        self._scratch = sequences
        self.adapters = NO_ADAPTERS  # Held, because freeing an adapter doesn't detach it.
        params = lib.llama_context_default_params()
        params.n_ctx = self.cells = cells
        params.n_batch = params.n_ubatch = max(BATCH_SIZE, settings.batch_size)
        may_shift = settings.window_move == "auto" and _shifts_well(model, settings)
        params.n_seq_max = sequences + may_shift  # Only a shift needs the scratch sequence.
        # The compute buffer is sized for this many rows of logits; by default, a whole batch.
        params.n_outputs_max = sequences + MAX_DRAFT_TOKENS
        params.n_threads = threads
        params.n_threads_batch = settings.threads_batch or threads
        params.flash_attn_type = _FLASH_ATTENTION[settings.flash_attn]
        params.type_k = _CACHE_TYPES[settings.cache_type_k]
        params.type_v = _CACHE_TYPES[settings.cache_type_v]
        params.n_rs_seq = rollback
        params.kv_unified = True
        params.swa_full = settings.swa_full
        params.no_perf = True
        if head_of:
            params.ctx_type = lib.LLAMA_CONTEXT_TYPE_MTP
            params.ctx_other = head_of.handle
        library.forget_errors()
        self.handle: Any = lib.llama_init_from_model(model.handle, params)
        if not self.handle:
            kind = library.OutOfMemory if library.ran_out_of_memory() else ChatuiError
            raise kind(
                f"Can't set up a context of {cells:,} tokens: {library.take_error()}.",
                "Try a smaller --ctx-size, fewer --gpu-layers, or other cache types.",
            )
        self._batch = lib.llama_batch_ext_init(self.handle)
        weakref.finalize(self, _free, self.handle, self._batch, model).atexit = False
        attach_threads(self.handle, max(logical_cpus(), threads, settings.threads_batch))
        if head_of:  # The main context keeps every token's state, and the head only its outputs'.
            lib.llama_set_embeddings_nextn(head_of.handle, True, False)
            lib.llama_set_embeddings_nextn(self.handle, True, True)
        self._cells = lib.llama_get_memory(self.handle)
        if not self._cells:
            raise ChatuiError(f"{model.path} has no memory of earlier tokens, so it can't chat.")
        self.batch_size: int = lib.llama_n_batch(self.handle)
        self.most_guesses: int = (
            lib.llama_n_rs_seq(self.handle) if model.recurrent else MAX_DRAFT_TOKENS
        )
        can_shift = may_shift and bool(lib.llama_memory_can_shift(self._cells))
        self.memory = MemoryTraits(
            move=choose_move(settings.window_move, can_shift=can_shift),
            recurrent=model.recurrent,
            sliding_window=model.sliding_window,
        )

    @property
    def short_rope(self) -> bool:
        """Whether LongRoPE takes its short factors: it goes by the pool, in steps of 256."""
        return self.cells + -self.cells % 256 <= self.model.original_context

    @property
    def position_limit(self) -> int:
        """How many positions the model was trained on."""
        model = self.model
        is_short = self.short_rope and model.rope_scaling != "yarn"
        return model.original_context if is_short else model.trained_context

    def use(self, adapters: AdapterSet) -> None:
        """Decode under this set from now on. It applies to every sequence in a batch."""
        if adapters.key == self.adapters.key:
            return
        count = len(adapters.loras)
        directions = adapters.directions
        handles = (lib.llama_adapter_lora_p_ctypes * count)(*(a.handle for a in adapters.loras))
        scales = (ctypes.c_float * count)(*adapters.loras.values())
        data = None if directions is None else np.ctypeslib.as_ctypes(directions.ravel())
        width = self.model.width
        last = self.model.layers - 1
        failed = lib.llama_set_adapters_lora(self.handle, handles, count, scales)
        failed |= lib.llama_set_adapter_cvec(self.handle, data, width * last, width, 1, last)
        self.adapters = adapters._replace(key="unknown") if failed else adapters
        if failed:
            raise ChatuiError(f"Can't apply the adapters: {library.take_error()}.")

    def decode(self, runs: Sequence[BatchSlice], abort: Callable[[], bool] | None = None) -> bool:
        """Decode a batch. False if `abort` ended it, which leaves its sequences half-written.

        `abort` is asked after every graph node, on the CPU only: too often for small batches.
        """
        batch = self._batch
        lib.llama_batch_ext_clear(batch)
        position = lib.llama_pos()
        for run in runs:
            for position.value, token in enumerate(run.tokens, run.position):
                index = lib.llama_batch_ext_add_token(batch, run.sequence, token)
                if index < 0:
                    raise ValueError(f"llama.cpp refused token {token} with code {index}")
                lib.llama_batch_ext_set_pos(batch, index, position)
            for at, state in enumerate(() if run.states is None else run.states):
                row = lib.llama_embd(np.ctypeslib.as_ctypes(state), 1, len(state))
                lib.llama_batch_ext_set_embd_state(batch, index + 1 - len(run.tokens) + at, row)
            for output in range(run.outputs):
                lib.llama_batch_ext_set_output_logits(batch, index - output, True)

        if abort is None:
            status = lib.llama_process(self.handle, lib.LLAMA_PROCESS_TYPE_DECODE, batch)
        else:
            callback = lib.ggml_abort_callback(lambda _: abort())
            lib.llama_set_abort_callback(self.handle, callback, None)
            status = lib.llama_process(self.handle, lib.LLAMA_PROCESS_TYPE_DECODE, batch)
            lib.llama_set_abort_callback(self.handle, _NO_CALLBACK, None)
        if status in _DEVICE_FAILURES and self.model.on_gpu:
            raise library.DeviceFailed
        if status not in (0, _ABORTED):
            raise ChatuiError(
                f"Decoding failed with code {status}: {library.take_error()}.",
                "If memory ran out, try a smaller --ctx-size or fewer --gpu-layers.",
            )
        return bool(status == 0)

    def logits(self, index: int) -> NDArray[np.float32]:
        """llama.cpp's own row for the last batch's token at `index`, which samplers read too."""
        row = lib.llama_get_logits_ith(self.handle, index)
        return np.ctypeslib.as_array(row, (self.model.vocabulary.size,))

    def hidden_states(self, count: int) -> NDArray[np.float32]:
        """What a prediction head reads, for the last batch's first tokens."""
        rows = lib.llama_get_embeddings_nextn_ith(self.handle, 0)
        width = lib.llama_model_n_embd_out(self.model.handle)
        return np.ctypeslib.as_array(rows, (count, width)).copy()

    @property
    def gave_nan(self) -> bool:
        """In the last batch's last logits. A NaN anywhere in the model spreads to all of them."""
        return math.isnan(lib.llama_get_logits_ith(self.handle, -1)[0])

    def wipe(self) -> None:
        """Empty every sequence. Unlike `truncate`, this also zeroes the cells."""
        lib.llama_memory_clear(self._cells, True)

    def synchronise(self) -> None:
        lib.llama_synchronize(self.handle)

    def use_threads(self, count: int) -> None:
        lib.llama_set_n_threads(self.handle, count, count)

    def first_position(self, sequence: int) -> int:
        """From where every layer holds the sequence's cells. Sliding layers lose old ones."""
        return max(0, int(lib.llama_memory_seq_pos_min(self._cells, sequence)))

    def truncate(self, sequence: int, position: int) -> bool:
        return bool(lib.llama_memory_seq_rm(self._cells, sequence, position or -1, -1))

    def remove(self, sequence: int, positions: Span) -> bool:
        """Leaves a gap. Recurrent layers go on holding what the cells had."""
        return bool(lib.llama_memory_seq_rm(self._cells, sequence, *positions))

    def shift(self, sequence: int, removals: Sequence[Span]) -> bool:
        """Remove ascending spans of positions, and slide the rest down to close the gaps."""
        for start, end in reversed(removals):
            if not self.remove(sequence, Span(start, end)):
                return False
            lib.llama_memory_seq_add(self._cells, sequence, end, -1, start - end)
        # llama.cpp rotates the keys only in the next decode. State saved before it is silently
        # corrupt, as are the keys if that decode is aborted, so one token settles it here.
        self.decode([BatchSlice(self._scratch, 0, [0], outputs=0)])
        return self.truncate(self._scratch, 0)

    def state_size(self, sequence: int) -> int:
        return int(lib.llama_state_seq_get_size_ext(self.handle, sequence, 0))

    def save(self, sequence: int, *, checkpoint: bool = False) -> bytearray:
        """A sequence's state. A checkpoint has only the recurrent and sliding-window layers."""
        flags = lib.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY if checkpoint else 0
        state = bytearray(lib.llama_state_seq_get_size_ext(self.handle, sequence, flags))
        buffer = (ctypes.c_uint8 * len(state)).from_buffer(state)
        if not lib.llama_state_seq_get_data_ext(self.handle, buffer, len(state), sequence, flags):
            raise ChatuiError(f"Can't copy the model's state: {library.take_error()}.")
        return state

    def restore(self, sequence: int, state: bytearray, *, checkpoint: bool = False) -> bool:
        flags = lib.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY if checkpoint else 0
        buffer = (ctypes.c_uint8 * len(state)).from_buffer(state)
        return bool(
            lib.llama_state_seq_set_data_ext(self.handle, buffer, len(state), sequence, flags)
        )


def _shifts_well(model: LlamaModel, settings: Loading) -> bool:
    """llama.cpp says that these can shift too."""
    return not (
        # The state still holds the removed text.
        model.recurrent
        # A shift applies RoPE again to every key in the pool, so all would grow each time.
        or model.rope_scales_keys
        # A reduced cache has lost the cells that a shift would bring back into the window.
        or (model.sliding_window and not settings.swa_full)
        # Metal and Vulkan have no RoPE for this type, and abort.
        or (model.on_gpu and settings.cache_type_k == "bf16")
    )


def _free(handle: Any, batch: Any, _model_that_must_outlive_it: LlamaModel) -> None:
    lib.llama_batch_ext_free(batch)
    lib.llama_free(handle)
