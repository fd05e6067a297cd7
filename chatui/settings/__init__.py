"""One typed schema, from which come the flags, the config file, the screens and the reference."""

from chatui.settings.conversation import AnswerFormat, ChatOptions, Decoding, Reasoning, Sampling
from chatui.settings.schema import (
    PER_CONVERSATION,
    PER_REQUEST,
    Overrides,
    Setting,
    changed,
    checked,
    find_setting,
    resolve,
    schema,
    settings,
)
from chatui.settings.sections import Appearance, Loading

__all__ = [
    "PER_CONVERSATION",
    "PER_REQUEST",
    "AnswerFormat",
    "Appearance",
    "ChatOptions",
    "Decoding",
    "Loading",
    "Overrides",
    "Reasoning",
    "Sampling",
    "Setting",
    "changed",
    "checked",
    "find_setting",
    "resolve",
    "schema",
    "settings",
]
