"""What decides whether saved KV state is valid for a loaded model. Never the file's name."""

import contextlib
import hashlib
from functools import cached_property

from chatui.engine.native import library
from chatui.engine.native.context import Context
from chatui.files import folders
from chatui.files.fingerprints import digest, file_version
from chatui.files.shards import shards_of
from chatui.settings import Loading


class ModelFingerprint:
    """`layout` is known at once, and rules most snapshots out. `weights` reads the whole model."""

    def __init__(self, context: Context, settings: Loading) -> None:
        model, path = context.model, context.model.path
        self._files = [path.with_name(name).resolve() for name in shards_of(path.name)]
        self._versions = [file_version(file) for file in self._files]
        self.layout = digest(
            library.version(),
            [size for size, *_ in self._versions],
            settings.cache_type_k,
            settings.cache_type_v,
            # `auto` lays the cache out as `on` does, whatever it then resolves to on the device.
            settings.flash_attn != "off",
            model.on_gpu,
            context.short_rope,
        )

    @cached_property
    def weights(self) -> str:
        """Remembered for as long as the files stay as they are. Raises OSError if they haven't."""
        memo = folders.cache() / "digests" / digest(self._files)
        version = digest(self._versions)
        with contextlib.suppress(OSError, ValueError):
            remembered, weights = memo.read_text().split()
            if remembered == version:
                return weights
        digests = []
        for path in self._files:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        if [file_version(file) for file in self._files] != self._versions:
            raise OSError("the model's file has changed since it was loaded")
        weights = digest(digests)
        with contextlib.suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(f"{version} {weights}")
        return weights
