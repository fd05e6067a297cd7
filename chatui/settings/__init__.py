"""One typed schema, from which come the flags, the config file, the screens and the reference."""

from chatui.settings.schema import Overrides, Setting, find_setting, resolve, schema, settings
from chatui.settings.sections import Appearance, Loading, Sampling

__all__ = [
    "Appearance",
    "Loading",
    "Overrides",
    "Sampling",
    "Setting",
    "find_setting",
    "resolve",
    "schema",
    "settings",
]
