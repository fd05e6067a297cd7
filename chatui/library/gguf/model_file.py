"""Whether a GGUF, with all its shards, is a model that can chat."""

import os
from functools import lru_cache
from pathlib import Path

from chatui.errors import ChatuiError
from chatui.files.fingerprints import file_version
from chatui.files.shards import shards_of
from chatui.library.gguf.header import Header, read_header

_ENCODERS = ("bert", "t5encoder", "embed")


class NotAChatModel(ChatuiError):
    """The file is sound, but is something else."""


def read_whole_header(path: Path) -> Header:
    """With the tensors of every shard, for a model that is split."""
    shards = [path.with_name(name) for name in shards_of(path.name)]
    if len(shards) > 1 and (missing := [s.name for s in shards if not os.path.exists(s)]):
        more = f", and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise ChatuiError(
            f"A shard of this split model is missing from {path.parent}: {missing[0]}{more}.",
            f"It needs all {len(shards)} in one folder.",
        )
    first, *rest = map(_recent_header, shards)
    tensors = {name: t for shard in (first, *rest) for name, t in shard.tensors.items()}
    return Header(first.metadata, tensors)


def _recent_header(path: Path) -> Header:
    try:
        return _header_of_version(path, file_version(path))
    except OSError:
        return read_header(path)  # It names the cause.


@lru_cache(maxsize=4)
def _header_of_version(path: Path, _version: object) -> Header:
    return read_header(path)


def check_chat_model(path: Path) -> Header:
    """Refuse, by what it is, a file that can't hold a conversation."""
    header = read_whole_header(path)
    architecture = header.architecture
    kind = header.text("general.type")
    if kind == "adapter" or architecture == "controlvector":
        what, flag = (
            ("a LoRA adapter", "--lora")
            if kind == "adapter"
            else ("a control vector", "--control-vector")
        )
        raise NotAChatModel(
            f"{path} is {what}, not a model.",
            f"Give the model that it was made for as MODEL, and this as {flag}.",
        )
    if kind == "mmproj" or architecture == "clip":
        raise NotAChatModel(
            f"{path} is a vision or audio projector, which holds no language model.",
            "Give the model's main GGUF, the one without mmproj in its name.",
        )
    if architecture in ("dflash", "dspark", "eagle3", "gemma4-assistant"):
        raise NotAChatModel(
            f"{path} is a draft model ({architecture}), which only guesses for another model.",
            "Give the model's main GGUF.",
        )
    has_towers = any(name.startswith(("v.", "a.", "mm.")) for name in header.tensors)
    if architecture == "gptoss" or (has_towers and path.name.startswith("sha256-")):
        raise ChatuiError(
            f"{path} is in Ollama's own variant of GGUF, which llama.cpp can't load.",
            "Get a GGUF of this model from huggingface.co.",
        )
    if (
        header.metadata.get(f"{architecture}.pooling_type")
        or header.metadata.get(f"{architecture}.attention.causal") is False
        or any(part in architecture for part in _ENCODERS)
    ):
        raise NotAChatModel(
            f"{path} is an embedding model ({architecture}): it scores text, and can't write any.",
            "Choose a chat or instruct model.",
        )
    return header
