"""What decides whether saved KV state is valid for a loaded model. Never the file's name."""

from functools import cached_property

from chatui.engine.native import library
from chatui.engine.native.context import Context
from chatui.files.fingerprints import Weights, digest
from chatui.settings import Loading


class ModelFingerprint:
    """`layout` is known at once, and rules most snapshots out. `weights` reads the whole model."""

    def __init__(self, context: Context, settings: Loading) -> None:
        model = context.model
        self._weights = Weights(model.path)
        self.layout = digest(
            library.version(),
            [size for size, *_ in self._weights.versions],
            settings.cache_type_k,
            settings.cache_type_v,
            # `auto` lays the cache out as `on` does, whatever it then resolves to on the device.
            settings.flash_attn != "off",
            model.on_gpu,
            context.short_rope,
        )

    @cached_property
    def weights(self) -> str:
        """Raises OSError if the files have changed."""
        return self._weights.digest()
