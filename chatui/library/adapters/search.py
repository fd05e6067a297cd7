"""The adapters that Hugging Face has for a model."""

from pathlib import Path

import huggingface_hub

from chatui.errors import ChatuiError
from chatui.library.gguf.model_file import read_whole_header
from chatui.library.hub.repository import Repository
from chatui.library.models.origin import original_repository

_MOST = 50
_MADE_FROM = "base_model:quantized:"


def adapters_for(model: Path) -> dict[str, int]:
    """Each repository's downloads, the most first."""
    base = original_repository(model, read_whole_header(model)) or _named_by_its_repository(model)
    if not base:
        cause = "This file doesn't say which model on Hugging Face it was made from."
        raise ChatuiError(cause, "If you know an adapter's owner/name, add it with a.")
    with Repository(f"the list of adapters for {base}").explained():
        found = huggingface_hub.list_models(
            filter=f"base_model:adapter:{base}", sort="downloads", limit=_MOST
        )
        downloads = {each.id: each.downloads or 0 for each in found}
    if not downloads:
        raise ChatuiError(f"Hugging Face has no adapter for {base}.", "Press t to train one.")
    return downloads


def _named_by_its_repository(model: Path) -> str:
    folder = next((part for part in model.parts if part.startswith("models--")), None)
    if folder is None:
        return ""
    name = folder.removeprefix("models--").replace("--", "/", 1)
    with Repository(name).explained():
        tags = huggingface_hub.model_info(name, timeout=30).tags or ()
    return next((tag.removeprefix(_MADE_FROM) for tag in tags if tag.startswith(_MADE_FROM)), "")
