"""A model's name, and its files where it is split."""

import re
from pathlib import Path

from chatui.files.text import valid_unicode

_SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_QUANTISATION = r"(I?Q\d\w*|B?F16|F32)"


def shards_of(file: str) -> list[str]:
    """All of a model's file names, in order, given any one of them."""
    if not (shard := _SHARD.search(file)):
        return [file]
    stem = file[: shard.start()]
    count = shard[2]
    return [f"{stem}-{n:05}-of-{count}.gguf" for n in range(1, int(count) + 1)] or [file]


def model_name(path: Path) -> str:
    """Its file's name, the same for every shard, with its folder's where that says too little."""
    name = re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", path.name, flags=re.IGNORECASE)
    if re.fullmatch(rf"(ggml-)?(model)?[-._]?{_QUANTISATION}?", name, re.IGNORECASE):
        repository = next((part for part in path.parts if part.startswith("models--")), "")
        name = f"{repository.rpartition('--')[2] or path.parent.name}/{name}"
    return valid_unicode(name)


def without_quantisation(name: str) -> str:
    """For where that is shown beside the name."""
    return re.sub(rf"(?<=.)[-._/]{_QUANTISATION}$", "", name, flags=re.IGNORECASE)
