"""The settings that all conversations of one run share: its flags and the config file."""

from contextlib import suppress

from chatui.errors import ChatuiError
from chatui.settings.config import MODELS, Config
from chatui.settings.layers import Layers, Source
from chatui.settings.schema import Overrides, schema
from chatui.settings.sections import Loading


class SharedSettings:
    """`flags` are from the command line, and `fixed` are values that nothing may change."""

    def __init__(
        self,
        config: Config,
        flags: Overrides,
        fixed: Overrides | None = None,
        *,
        uncapped: bool = False,
    ) -> None:
        self.uncapped = uncapped
        """Whether an automatic window is as large as fits."""
        self.config = config
        self.flags = dict(flags)
        self._fixed = fixed or {}

    def layers(self, model: str) -> Layers:
        return {
            Source.FLAG: {**self.flags, **self._fixed},
            Source.MODEL: self.config.of_model(model),
            Source.EVERYTHING: self.config.everything,
        }

    def store(self, scope: Source, model: str, values: Overrides) -> None:
        if scope is Source.MODEL and not model:
            raise ChatuiError("No model is chosen, so this can only be set for everything.")
        self.config.change((MODELS, model) if scope is Source.MODEL else (), values)

    def restore_loading(self, model: str, then: Layers) -> None:
        """Put the loading settings back as `layers` once gave them."""
        now = self.layers(model)
        self.flags |= {n: v for n, v in then[Source.FLAG].items() if n in schema(Loading)}
        for scope in (Source.MODEL, Source.EVERYTHING):
            if changed := [n for n in schema(Loading) if now[scope].get(n) != then[scope].get(n)]:
                with suppress(ChatuiError):
                    self.store(scope, model, {name: then[scope].get(name) for name in changed})
