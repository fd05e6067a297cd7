"""A model's weights and metadata."""

import ctypes
import os
import weakref
from collections.abc import Callable
from pathlib import Path

from chatui.engine.native import library
from chatui.engine.native.devices import kept_in_ram
from chatui.engine.native.library import lib
from chatui.engine.native.vocabulary import Vocabulary
from chatui.errors import ChatuiError
from chatui.hardware.footprint import experts_pattern
from chatui.settings import Loading


class LoadCancelled(Exception):
    pass


class LlamaModel:
    """`progress` is told the share loaded, and cancels the load by returning False."""

    def __init__(
        self,
        path: Path,
        settings: Loading,
        progress: Callable[[float], bool],
        gpu_layers: int = 0,
        cpu_experts: int = 0,
        *,
        vocabulary_only: bool = False,
        repack: bool = True,
        prediction_head: bool = False,
    ) -> None:
        library.initialise()
        library.forget_errors()
        self.path = path
        self.on_gpu = gpu_layers > 0
        wanted = True

        def report(share: float, _: object) -> bool:
            nonlocal wanted
            wanted = progress(share)
            return wanted

        params = library.model_params(repack=repack)
        params.n_gpu_layers = gpu_layers
        # llama.cpp keeps pointers to both of these.
        self._no_devices = (ctypes.c_void_p * 1)()
        self._overrides = kept_in_ram([experts_pattern(str(n)) for n in range(cpu_experts)])
        if not gpu_layers:  # Else large batches would still run on a GPU, and take its memory.
            params.devices = ctypes.addressof(self._no_devices)
        elif cpu_experts:
            params.tensor_buft_overrides = ctypes.addressof(self._overrides)
        if settings.mlock:
            params.load_mode = lib.LLAMA_LOAD_MODE_MMAP_MLOCK
        params.load_mtp = self.has_prediction_head = prediction_head
        params.vocab_only = vocabulary_only
        params.progress_callback = lib.llama_progress_callback(report)
        self.handle = lib.llama_model_load_from_file(os.fsencode(path), params)
        if not self.handle:
            raise _failure(path) if wanted else LoadCancelled
        weakref.finalize(self, lib.llama_model_free, self.handle).atexit = False
        self.vocabulary = Vocabulary(lib.llama_model_get_vocab(self.handle), self)
        layers = self.layers + lib.llama_model_n_layer_nextn(self.handle)
        self.all_on_gpu = self.on_gpu and gpu_layers > layers and not cpu_experts

    def metadata(self, key: str) -> str | None:
        buffer = ctypes.create_string_buffer(1024)
        if lib.llama_model_meta_val_str(self.handle, key.encode(), buffer, len(buffer)) < 0:
            return None
        return buffer.value.decode(errors="replace")

    @property
    def architecture(self) -> str:
        return self.metadata("general.architecture") or ""

    @property
    def parameters(self) -> int:
        return int(lib.llama_model_n_params(self.handle))

    @property
    def trained_context(self) -> int:
        # From the metadata, because `llama_model_n_ctx_train` reads 0 for a vocabulary alone.
        return int(self.metadata(f"{self.architecture}.context_length") or 0)

    @property
    def original_context(self) -> int:
        """What it was trained on before any RoPE scaling, if it says."""
        return int(self.metadata(f"{self.architecture}.rope.scaling.original_context_length") or 0)

    @property
    def rope_scaling(self) -> str:
        return self.metadata(f"{self.architecture}.rope.scaling.type") or ""

    @property
    def rope_scales_keys(self) -> bool:
        """Whether its RoPE also changes their size, as YaRN and LongRoPE do."""
        factor = self.metadata(f"{self.architecture}.rope.scaling.attn_factor")
        return self.rope_scaling == "yarn" or float(factor or 1) != 1

    @property
    def chat_template(self) -> str | None:
        source = lib.llama_model_chat_template(self.handle, None)
        return source.decode(errors="replace") if source else None

    @property
    def recurrent(self) -> bool:
        """Whether any layer keeps a running state, from which text can't be taken out again."""
        return bool(
            lib.llama_model_is_recurrent(self.handle) or lib.llama_model_is_hybrid(self.handle)
        )

    @property
    def layers(self) -> int:
        return int(lib.llama_model_n_layer(self.handle))

    @property
    def width(self) -> int:
        return int(lib.llama_model_n_embd(self.handle))

    @property
    def sliding_window(self) -> int:
        return int(lib.llama_model_n_swa(self.handle))

    @property
    def writes_text(self) -> bool:
        """Whether it continues text token by token, as a chat model must."""
        return not (
            lib.llama_model_has_encoder(self.handle) or lib.llama_model_is_diffusion(self.handle)
        )


def _failure(path: Path) -> ChatuiError:
    exhausted = library.ran_out_of_memory()
    reason = library.take_error().removeprefix("error loading model: ")
    if not os.path.exists(path):
        return ChatuiError(f"There is no longer a file at {path}.")
    if path.name.startswith("sha256-") and not exhausted:
        return ChatuiError(
            f"Can't load {path}: {reason}.",
            "Some of Ollama's models load only in Ollama. Get a GGUF of it from huggingface.co.",
        )
    if "unknown model architecture" in reason:
        return ChatuiError(
            f"{path} has an architecture that this llama.cpp doesn't know "
            f"({reason.rpartition(': ')[2]}).",
            "It needs a newer chatui, or is not a language model.",
        )
    if exhausted:
        hint = "Try a smaller quantisation, or fewer --gpu-layers."
        return library.OutOfMemory(f"Can't load {path}: {reason}.", hint)
    hint = "The file may be damaged, or made for another program. Try downloading it again."
    return ChatuiError(f"Can't load {path}: {reason}.", hint)
