"""Colour themes: TOML files, of which one may start from another."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from pygments.token import STANDARD_TYPES
from rich.color import ANSI_COLOR_NAMES
from rich.errors import StyleSyntaxError
from rich.style import Style

from chatui.errors import ChatuiError, did_you_mean
from chatui.files.text import read_unicode
from chatui.files.toml import at_key, parse_toml
from chatui.library.registry import Registry
from chatui.settings import Appearance

DEFAULT_THEME = Appearance().theme
TERMINAL_THEME = "terminal"
_MARKDOWN = ("title", "heading", "bullet", "link", "inline_code", "quote")
_TOKENS = [".".join(kind) for kind in STANDARD_TYPES if kind]
_TERMINAL_COLOURS = ["default", *(name for name, n in ANSI_COLOR_NAMES.items() if n < 16)]


@dataclass(frozen=True)
class Colours:
    """Each is #rrggbb, or one of the terminal's own by name."""

    background: str
    surface: str
    border: str
    text: str
    muted: str
    primary: str
    secondary: str
    accent: str
    warning: str
    error: str
    selection: str


@dataclass(frozen=True)
class Theme:
    description: str
    dark: bool
    colours: Colours
    markdown: dict[str, str]
    code: dict[str, str]
    """Styles by Pygments token type, such as `Name.Function`."""

    @property
    def uses_terminal_colours(self) -> bool:
        return any(not colour.startswith("#") for colour in vars(self.colours).values())

    @property
    def inverts_selection(self) -> bool:
        """No colour is sure to show against a terminal's unknown background."""
        return self.colours.selection == "default"

    def style(self, text: str) -> Style:
        """A style may name one of the theme's colours, as in `bold primary`."""
        return Style.parse(" ".join(vars(self.colours).get(word, word) for word in text.split()))


def load_themes() -> Registry[Theme]:
    registry = Registry[Theme]("theme")
    return registry.fill("themes", ".toml", lambda _, path: _read(path, registry.good))


def _read(path: Path, known: dict[str, Theme]) -> Theme:
    values = parse_toml(path, read_unicode(path))
    kinds = {"description": str, "dark": bool, "base": str}
    kinds |= dict.fromkeys(("colours", "markdown", "code"), dict)
    for key, value in values.items():
        if key not in kinds:
            raise at_key(
                path, [key], ChatuiError(f"A theme has no {key}.", did_you_mean(key, kinds))
            )
        if not isinstance(value, kinds[key]):
            kind = {str: '"text"', bool: "true or false", dict: "a [table]"}[kinds[key]]
            raise at_key(path, [key], ChatuiError(f"{key} must be {kind}."))
    name = values.get("base", DEFAULT_THEME if values.get("dark", True) else "paper")
    if (base := known.get(name)) is None and "base" in values:
        hint = f"Start from one of: {', '.join(known)}."
        raise at_key(path, ["base"], ChatuiError(f"There is no theme called {name}.", hint))

    def table(key: str, names: list[str], check: Callable[[str], object]) -> dict[str, str]:
        entries = dict(_flattened(values.get(key, {})))
        for keys, value in entries.items():
            try:
                if (entry := ".".join(keys)) not in names:
                    raise ChatuiError(f"[{key}] has no {entry}.", did_you_mean(entry, names))
                check(str(value))
            except StyleSyntaxError:
                cause = f"{value!r} is not a style."
                error = ChatuiError(cause, 'Write it like "bold #82aef5" or "italic muted".')
                raise at_key(path, [key, *keys], error) from None
            except ChatuiError as error:
                raise at_key(path, [key, *keys], error) from None
        return {".".join(keys): str(value) for keys, value in entries.items()}

    own = table("colours", [each.name for each in fields(Colours)], _check_colour)
    colours = Colours(**(vars(base.colours) if base else {}) | own)
    dark = values.get("dark", base.dark if base else True)
    theme = Theme(values.get("description", ""), dark, colours, {}, {})
    theme.markdown.update(base.markdown if base else {})
    theme.markdown.update(table("markdown", list(_MARKDOWN), theme.style))
    theme.code.update((base.code if base else {}) | table("code", _TOKENS, theme.style))
    return theme


def _flattened(table: dict[str, Any], *above: str) -> list[tuple[tuple[str, ...], object]]:
    """`Name.Function` is the same with quotes and without."""
    entries: list[tuple[tuple[str, ...], object]] = []
    for key, value in table.items():
        nested = isinstance(value, dict) and len(above) < 4
        entries += _flattened(value, *above, key) if nested else [((*above, key), value)]
    return entries


def _check_colour(colour: str) -> None:
    if not (re.fullmatch(r"#[0-9a-fA-F]{6}", colour) or colour in _TERMINAL_COLOURS):
        hint = did_you_mean(colour, _TERMINAL_COLOURS)
        raise ChatuiError(
            f"{colour!r} is not a colour.", hint or 'Write it like "#82aef5" or "bright_blue".'
        )
