"""A LoRA adapter's weights."""

import os
import weakref
from pathlib import Path
from typing import Any

from chatui.engine.native import library
from chatui.engine.native.library import lib
from chatui.engine.native.model import LlamaModel
from chatui.errors import ChatuiError


class Lora:
    def __init__(self, model: LlamaModel, path: Path) -> None:
        library.forget_errors()
        self.handle = lib.llama_adapter_lora_init(model.handle, os.fsencode(path))
        if not self.handle:  # A null pointer object: falsy, but not None.
            reason = library.take_error().removeprefix("failed to apply lora adapter: ")
            raise ChatuiError(
                f"Can't load the adapter {path}: {reason}.",
                "Check that it is complete, and was made for this model.",
            )
        count = lib.llama_adapter_get_alora_n_invocation_tokens(self.handle)
        tokens = lib.llama_adapter_get_alora_invocation_tokens(self.handle)[:count] if count else ()
        self.invocation: tuple[int, ...] = tuple(tokens)
        """The tokens from which an activated LoRA applies."""
        weakref.finalize(self, _free, self.handle, model).atexit = False


def _free(handle: Any, _model_that_must_outlive_it: LlamaModel) -> None:
    lib.llama_adapter_lora_free(handle)
