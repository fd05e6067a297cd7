"""Which repository on Hugging Face a GGUF was made from. This asks no network."""

import re
from pathlib import Path

from chatui.files import folders
from chatui.files.shards import model_name, without_quantisation
from chatui.library.gguf.header import Header
from chatui.library.hub.cache import everything_in, hub_folder
from chatui.library.hub.references import REPOSITORY

_LINKS = ("general.source.repo_url", "general.base_model.0.repo_url", "general.repo_url")


def original_repository(path: Path, header: Header) -> str:
    """Nothing if it is unknown. A link counts only under the model's own name, since the base
    that a fine-tune's file names is another model."""
    names = {_key(without_quantisation(model_name(path))), _key(header.text("general.name"))}
    candidates = [header.text(link).removeprefix("https://huggingface.co/") for link in _LINKS]
    if path.parent.parent == folders.cache() / "models":
        candidates.insert(0, f"{path.parent.name}/{without_quantisation(model_name(path))}")
    candidates += (name for name, file, _ in everything_in(hub_folder()) if file == "config.json")
    named = (name for name in candidates if _key(name.rpartition("/")[2]) in names)
    return next(filter(REPOSITORY.fullmatch, named), "")


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
