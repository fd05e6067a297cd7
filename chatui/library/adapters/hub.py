"""Gets an adapter from Hugging Face."""

from pathlib import Path

from chatui.errors import ChatuiError
from chatui.library.convert import ADAPTER_CONFIG, MLX_WEIGHTS, PEFT_PICKLE, PEFT_WEIGHTS
from chatui.library.convert.peft import pickled
from chatui.library.hub.cache import cached_files
from chatui.library.hub.repository import Repository
from chatui.library.progress import Report


def fetch_adapter(name: str, report: Report) -> Path:
    """A PEFT or MLX folder, or the only GGUF. The Hub is asked first, as adapters get updated."""
    repository = Repository(name)
    try:
        files = repository.files()
    except ChatuiError:
        cached = cached_files(name)
        if not (wanted := _wanted(list(cached))):
            raise
        paths = [cached[file] for file in wanted]
    else:
        if not (wanted := _wanted(files)):
            raise _nothing_usable(name, files)
        paths = repository.download(wanted, report)
    return paths[0] if len(paths) == 1 else paths[-1].parent


def _wanted(files: list[str]) -> list[str]:
    for weights in (PEFT_WEIGHTS, MLX_WEIGHTS):
        if ADAPTER_CONFIG in files and weights in files:
            return [ADAPTER_CONFIG, weights]
    ggufs = [file for file in files if file.endswith(".gguf")]
    return ggufs if len(ggufs) == 1 else []


def _nothing_usable(name: str, files: list[str]) -> ChatuiError:
    if PEFT_PICKLE in files:
        return pickled(name)
    return ChatuiError(
        f"{name} is not an adapter: it has neither a single GGUF, "
        f"nor {ADAPTER_CONFIG} with {PEFT_WEIGHTS} or {MLX_WEIGHTS}.",
        "If it holds several adapters, download one and give its path.",
    )
