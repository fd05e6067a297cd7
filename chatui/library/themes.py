"""Colour themes: the TOML files in `themes/`."""

import msgspec
from msgspec import Struct

from chatui import folders
from chatui.textfile import read_text

DEFAULT_THEME = "dusk"


class Colours(Struct, frozen=True, forbid_unknown_fields=True):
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


class Theme(Struct, frozen=True, forbid_unknown_fields=True):
    dark: bool
    colours: Colours
    code: dict[str, str]
    """Styles by Pygments token type, such as `Name.Function`."""


def load_themes() -> dict[str, Theme]:
    return {
        path.stem: msgspec.toml.decode(read_text(path), type=Theme)
        for path in sorted(folders.bundled("themes").glob("*.toml"))
    }
