"""Which key does what: the actions' own keys, under the `[keys]` of the config file."""

import re
from collections.abc import Mapping

from textual.keys import Keys

from chatui.commands.command import Command
from chatui.errors import ChatuiError, UsageError, did_you_mean
from chatui.files.toml import at_key
from chatui.settings.config import KEYS, Config

_MODIFIERS = ("alt", "ctrl", "meta", "shift", "super")
_ALIASES = {"esc": "escape", "control": "ctrl", "option": "alt", "cmd": "super", "\\": "backslash"}
_NAMED = {key.value for key in Keys if "+" not in key.value and "<" not in key.value} | {
    "backslash", "slash", "comma", "full_stop", "minus", "underscore", "right_square_bracket",
}  # fmt: skip
_FOR_WRITING = {
    "enter", "tab", "backspace", "delete", "up", "down", "left", "right", "home", "end", "space",
    "ctrl+j", "ctrl+m", "ctrl+i", "ctrl+h", "shift+enter", "alt+enter",
}  # fmt: skip
_LABELS = {
    "escape": "Esc", "backslash": "\\", "pageup": "PageUp", "pagedown": "PageDown",
    "left": "←", "right": "→",
}  # fmt: skip
LEADER = "ctrl+x"
"""A key follows it. Unlike F-keys and Alt, it gets through a Mac laptop, VS Code and tmux."""


def key_label(key: str) -> str:
    return re.sub(r"[^+ ]+", lambda part: _LABELS.get(part[0], part[0].capitalize()), key)


def parse_key(text: object) -> str:
    """A key as Textual names it."""
    if chord := re.fullmatch(r"ctrl\+x +([a-z0-9]|left|right|up|down)", str(text).lower().strip()):
        return f"{LEADER} {chord[1]}"
    *modifiers, base = (_ALIASES.get(p, p) for p in str(text).lower().replace(" ", "").split("+"))
    if not set(modifiers) <= set(_MODIFIERS) or not (base in _NAMED or re.fullmatch(r"\w", base)):
        raise UsageError(f"{text} is not a key.", 'Write it like "f9", "ctrl+l" or "ctrl+x b".')
    key = "+".join([*sorted(set(modifiers)), base])
    is_character = base not in set(Keys) and set(modifiers) <= {"shift"}
    if key in _FOR_WRITING or is_character:
        raise UsageError(f"{key_label(key)} is needed for writing.", "Add Ctrl or Alt to it.")
    return key


class Keymap:
    """A key that the user gives to one action is taken from any other that has it by default."""

    def __init__(self, config: Config, actions: Mapping[str, Command]) -> None:
        self.actions = actions
        self.mistakes: list[ChatuiError] = []
        self.chosen: dict[str, tuple[str, ...]] = {}
        for name, value in config.keys.items():
            try:
                self.chosen[name] = self.checked(name, value)
            except UsageError as error:
                self.mistakes.append(at_key(config.path, (KEYS, name), error))
        defaults = {
            key: a.name for a in actions.values() if a.name not in self.chosen for key in a.keys
        }
        self.bound = defaults | {key: name for name, keys in self.chosen.items() for key in keys}

    def checked(self, name: str, value: object) -> tuple[str, ...]:
        if name not in self.actions:
            raise UsageError(f"There is no action called {name}.", did_you_mean(name, self.actions))
        keys = tuple(
            parse_key(k) for k in (value if isinstance(value, list) else [value]) if k != ""
        )
        for other, taken in self.chosen.items():
            if other != name and (both := set(keys) & set(taken)):
                raise UsageError(f"You have given {key_label(both.pop())} to {other} already.")
        return keys

    def keys(self, name: str) -> list[str]:
        keys = [key for key, action in self.bound.items() if action == name]
        # A user who has given the leader to an action has no use of what follows it.
        return [key for key in keys if " " not in key or LEADER not in self.bound]

    def label(self, name: str) -> str:
        """Its first key, or its command if it has none."""
        return next(map(key_label, self.keys(name)), f"/{name}")

    def hints(self, *actions: tuple[str, str]) -> list[tuple[str, str]]:
        return [(self.label(name).replace("Ctrl+", "^"), text) for name, text in actions]
