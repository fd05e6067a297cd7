"""From what a user typed as MODEL to a GGUF on disk that can chat."""

import os
import re
from pathlib import Path

from chatui.errors import ChatuiError
from chatui.library.checkpoints import convert_folder, fetch_model
from chatui.library.gguf_header import Header, read_header
from chatui.library.progress import Report, unreported
from chatui.shards import shards_of
from chatui.textfile import valid_unicode

REPOSITORY = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(:(?P<quant>[\w.-]+))?", re.ASCII)
_ENCODERS = ("bert", "t5encoder", "embed")


def locate_model(name: str, report: Report = unreported) -> Path:
    """A path stands for itself; a repository or a checkpoint's folder is fetched or converted."""
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path):
        return convert_folder(path, report)
    if os.path.lexists(path):
        return path
    repository = REPOSITORY.fullmatch(name)
    if not repository or name.lower().endswith(".gguf"):
        raise ChatuiError(
            f"There is no file at {name}.",
            "MODEL is the path of a GGUF file, or a Hugging Face repository as owner/name.",
        )
    return fetch_model(repository["repo"], repository["quant"], report)


def model_name(path: Path) -> str:
    """Its file's name, the same for every shard, with its folder's where that says too little."""
    name = re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", path.name, flags=re.IGNORECASE)
    vague = re.fullmatch(r"(ggml-)?(model)?[-._]?(I?Q\d\w*|B?F16|F32)?", name, re.IGNORECASE)
    return valid_unicode(f"{path.parent.name}/{name}" if vague else name)


def read_whole_header(path: Path) -> Header:
    """With the tensors of every shard, for a model that is split."""
    first, *rest = (read_header(path.with_name(name)) for name in shards_of(path.name))
    tensors = {name: t for shard in (first, *rest) for name, t in shard.tensors.items()}
    return Header(first.metadata, tensors)


def check_chat_model(path: Path) -> Header:
    """Refuse, by what it is, a file that can't hold a conversation."""
    header = read_header(path)
    architecture, kind = header.architecture, header.text("general.type")
    if kind == "adapter" or architecture == "controlvector":
        what, flag = (
            ("a LoRA adapter", "--lora")
            if kind == "adapter"
            else ("a control vector", "--control-vector")
        )
        raise ChatuiError(
            f"{path} is {what}, not a model.",
            f"Give the model that it was made for as MODEL, and this as {flag}.",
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
