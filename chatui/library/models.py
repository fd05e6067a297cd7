"""From what a user typed as MODEL to a GGUF on disk that can chat."""

import os
import re
from pathlib import Path

from chatui.errors import ChatuiError
from chatui.library.gguf_header import Header, read_header
from chatui.library.progress import Report, unreported

_REPOSITORY = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(:(?P<quant>[\w.-]+))?", re.ASCII)
_ENCODERS = ("bert", "t5encoder", "embed")


def locate_model(name: str, report: Report = unreported) -> Path:
    """A path stands for itself; a repository or a checkpoint's folder is fetched or converted."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - leaves an unknown ~user as typed
    if os.path.isdir(path):  # noqa: PTH112 - false, not an error, for a name that is too long
        from chatui.library.checkpoints import convert_folder

        return convert_folder(path, report)
    if os.path.lexists(path):
        return path
    repository = _REPOSITORY.fullmatch(name)
    if not repository or name.lower().endswith(".gguf"):
        raise ChatuiError(
            f"There is no file at {name}.",
            "MODEL is the path of a GGUF file, or a Hugging Face repository as owner/name.",
        )
    from chatui.library.checkpoints import fetch_model

    return fetch_model(repository["repo"], repository["quant"], report)


def check_chat_model(path: Path) -> Header:
    """Refuse, by what it is, a file that can't hold a conversation."""
    header = read_header(path)
    architecture, kind = header.architecture, header.text("general.type")
    if kind == "adapter" or architecture == "controlvector":
        what = "a LoRA adapter" if kind == "adapter" else "a control vector"
        raise ChatuiError(
            f"{path} is {what}, not a model.", "Give the model that it was made for as MODEL."
        )
    if kind == "mmproj" or architecture == "clip":
        raise ChatuiError(
            f"{path} is a vision or audio projector, which holds no language model.",
            "Give the model's main GGUF, the one without mmproj in its name.",
        )
    if (
        header.metadata.get(f"{architecture}.pooling_type")
        or header.metadata.get(f"{architecture}.attention.causal") is False
        or any(part in architecture for part in _ENCODERS)
    ):
        raise ChatuiError(
            f"{path} is an embedding model ({architecture}): it scores text, and can't write any.",
            "Choose a chat or instruct model.",
        )
    return header
