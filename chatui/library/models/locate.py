"""From what a user typed as MODEL to a model on disk."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from chatui.errors import ChatuiError, did_you_mean
from chatui.files.shards import shards_of
from chatui.library.hub.references import parse_reference
from chatui.library.models import ollama
from chatui.library.models.catalogue import catalogue
from chatui.library.models.checkpoints import convert_folder, fetch_model, model_at_hand
from chatui.library.progress import Report, unreported


def locate_model(
    name: str,
    report: Report = unreported,
    *,
    folders: Sequence[str] = (),
    used: Callable[[], Sequence[str]] = tuple,
    download: bool = True,
) -> Path:
    """The GGUF of what `locate_source` finds."""
    source = locate_source(name, report, folders=folders, used=used, download=download)
    return ollama.weights_of(source)


def locate_source(
    name: str,
    report: Report = unreported,
    *,
    folders: Sequence[str] = (),
    used: Callable[[], Sequence[str]] = tuple,
    download: bool = True,
) -> Path:
    """A path, a listed name, a checkpoint's folder, or a repository or link on Hugging Face.

    One of Ollama's names gives its manifest, and anything else a GGUF.
    `folders` are the user's own, and `used` is asked for the files that were chatted with only
    if a name must be looked up. What is on this machine is never downloaded again.
    """
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path):
        return convert_folder(path, report)
    if os.path.lexists(path):
        return path.with_name(shards_of(path.name)[0])
    reference = parse_reference(name)
    if reference and (found := model_at_hand(reference)):
        named = (m for m in ollama.manifests_of(found) if name.lower().endswith(m.name.lower()))
        return next((manifest.path for manifest in named), found)
    listed = {file.name: file.target for file in catalogue(folders, used())}
    for spelling in (name, f"{name}:latest"):
        if found := next((listed[n] for n in listed if n.lower() == spelling.lower()), None):
            return found
    if reference and download:
        return fetch_model(reference, report)
    if reference:
        raise ChatuiError(f"{name} is not on this machine.", f"To get it: chatui pull {name}")
    raise ChatuiError(
        f"There is no file at {name}" + (", and no model of that name." if listed else "."),
        (f"For a server, write http://{name}" if re.match(r"[\w.-]+:\d{2,5}(/|$)", name) else "")
        or did_you_mean(name, listed)
        or "MODEL is a GGUF file, a name from `chatui models`, or owner/name on Hugging Face.",
    )
