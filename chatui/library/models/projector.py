"""Finds the projector with which a model sees or hears."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from chatui.errors import ChatuiError, UsageError
from chatui.files.shards import model_name, without_quantisation
from chatui.library.gguf.header import read_header
from chatui.library.models import ollama
from chatui.protocol.media import MediaKind

_ENCODERS: dict[MediaKind, str] = {"image": "vision", "audio": "audio"}
_PRECISIONS = ("f16", "q8_0", "bf16", "f32")


class ProjectorFile(NamedTuple):
    path: Path
    takes: tuple[MediaKind, ...]
    size: int


def find_projector(model: Path, setting: str = "auto") -> ProjectorFile | None:
    """A faulty one is an error if it was named, and is passed over if it was only found."""
    if setting != "auto":
        return None if setting in ("", "none") else _inspect(Path(os.path.expanduser(setting)))
    layers = (blob for each in ollama.manifests_of(model) for blob in each.blobs("projector"))
    for path in (*layers, *_beside(model)):
        with suppress(ChatuiError, OSError):
            return _inspect(path)
    return None


def projectors_for(model: str, files: Iterable[str]) -> list[str]:
    """Those among a folder's or a repository's files that belong to the model, the best first.

    One that is named after no model belongs to it only if there is no other model.
    """
    ggufs = [file for file in files if file.lower().endswith(".gguf")]
    projectors = [file for file in ggufs if "mmproj" in file.lower()]
    own = _family(model)
    models = {_family(file) for file in ggufs if file not in projectors}
    is_alone = all(own in other or other in own for other in models)
    found = [
        file
        for file in projectors
        if (family := _family(file)) == own or (is_alone and (not family or family in own))
    ]
    return sorted(found, key=_precision)


def _beside(model: Path) -> list[Path]:
    """A repository may have a folder for each quantisation, and the projector above them."""
    in_own_folder = re.fullmatch(r"(?i)(UD-)?(I?Q\d\w*|B?F16)", model.parent.name)
    folders = [model.parent, model.parent.parent] if in_own_folder else [model.parent]
    for folder in folders:
        with suppress(OSError):
            if found := projectors_for(model.name, os.listdir(folder)):
                return [folder / name for name in found]
    return []


def _family(file: str) -> str:
    """A file's name without what varies among the files of one model."""
    name = without_quantisation(model_name(Path("x", Path(file).name))).removeprefix("x/").lower()
    name = without_quantisation(re.sub(r"[-._]?mmproj(-model)?", "", name))
    return re.sub(r"^x$|^[-._]?(b?f16|f32|q8_0)$|-ud$|[-._]", "", name)


def _precision(file: str) -> int:
    words = re.split(r"[-.]", file.lower())
    return next((rank for rank, kind in enumerate(_PRECISIONS) if kind in words), len(_PRECISIONS))


def _inspect(path: Path) -> ProjectorFile:
    metadata = read_header(path).metadata
    takes = tuple(
        kind for kind, name in _ENCODERS.items() if metadata.get(f"clip.has_{name}_encoder")
    )
    if not takes:
        hint = "--mmproj takes a GGUF with mmproj in its name, or none."
        raise UsageError(f"{path} is not a projector for pictures or sound.", hint)
    return ProjectorFile(path.absolute(), takes, path.stat().st_size)
