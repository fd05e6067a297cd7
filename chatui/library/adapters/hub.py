"""Gets an adapter from Hugging Face."""

from pathlib import Path

from chatui.errors import ChatuiError
from chatui.library.convert import MLX_WEIGHTS, PEFT_FILES
from chatui.library.convert.peft import made_by_mlx, pickled
from chatui.library.hub.cache import cached_files
from chatui.library.hub.repository import Repository
from chatui.library.progress import Report


def fetch_adapter(name: str, report: Report) -> Path:
    """A PEFT folder or the only GGUF. The Hub is asked first, as adapters get updated."""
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
    if all(file in files for file in PEFT_FILES):
        return list(PEFT_FILES)
    ggufs = [file for file in files if file.endswith(".gguf")]
    return ggufs if len(ggufs) == 1 else []


def _nothing_usable(name: str, files: list[str]) -> ChatuiError:
    if "adapter_model.bin" in files:
        return pickled(name)
    if MLX_WEIGHTS in files:
        return made_by_mlx(name)
    return ChatuiError(
        f"{name} is not an adapter: it has neither {PEFT_FILES[1]} nor a single GGUF.",
        "If it holds several adapters, download one and give its path.",
    )
