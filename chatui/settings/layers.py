"""Where a setting's value comes from."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

from chatui.settings.schema import PER_CONVERSATION, AnySection, Overrides, Setting
from chatui.settings.sections import Appearance, Library, Loading


class Source(Enum):
    """From the one that outranks all others down to the default."""

    FLAG = "a flag"
    CONVERSATION = "this conversation"
    PRESET = "the preset"
    MODEL = "this model"
    EVERYTHING = "everything"
    MODEL_FILE = "the model's file"
    DEFAULT = "default"


Layers = Mapping[Source, Overrides]

SCOPES: dict[AnySection, tuple[Source, ...]] = {
    **dict.fromkeys(PER_CONVERSATION, (Source.CONVERSATION, Source.MODEL, Source.EVERYTHING)),
    Loading: (Source.MODEL, Source.EVERYTHING),
    Library: (Source.EVERYTHING,),
    Appearance: (Source.EVERYTHING,),
}
"""What a change to a section's settings can apply to, narrowest first."""


def ranked(layers: Layers) -> list[Overrides]:
    return [layers[source] for source in Source if source in layers]


def origins(setting: Setting, layers: Layers) -> list[tuple[Source, Any]]:
    """Every value that it is given. The first is the one in force, and the last its default."""
    given = [
        (source, setting.parse(layers[source][setting.name]))
        for source in Source
        if setting.name in layers.get(source, {})
    ]
    return [*given, (Source.DEFAULT, setting.default)]
