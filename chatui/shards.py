"""The files of a split model."""

import re

_SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")


def shards_of(file: str) -> list[str]:
    """All of a model's file names, in order, given any one of them."""
    if not (shard := _SHARD.search(file)):
        return [file]
    stem, count = file[: shard.start()], shard[2]
    return [f"{stem}-{n:05}-of-{count}.gguf" for n in range(1, int(count) + 1)] or [file]
