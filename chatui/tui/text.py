"""Text for widgets. A plain string would be read as markup, and would pass escape codes on."""

import re

from textual.content import Content

from chatui.errors import ChatuiError
from chatui.render.sanitise import one_line, sanitise
from chatui.settings import settings


def plain(text: str, style: str = "") -> Content:
    content = Content(sanitise(text).expandtabs(4))
    return content.stylize(style) if style else content


def cell(text: str, width: int) -> Content:
    """A table's cell: one line, cut or padded to `width`, of which the last column stays empty."""
    return plain(one_line(text)).truncate(width - 1, ellipsis=True, pad=True) + plain(" ")


def remark(text: str) -> Content:
    """A line about a choice. What comes before a tab is its current value, in a column."""
    value, _, about = text.rpartition("\t")
    return (cell(value, 7).stylize("$accent") if value else Content()) + plain(about, "$text-muted")


def way_out(error: ChatuiError) -> str:
    """Its hint, with the settings under the names that they have in the chat."""
    flags = {setting.flags[-1]: name for name, setting in settings().items()}
    hint = re.sub(r"--[a-z-]+", lambda flag: flags.get(flag[0], flag[0]), error.hint)
    if hint == error.hint:
        return hint
    return hint + (" " if hint.endswith(".") else "\n") + "See /settings."  # After a path.


def failure(error: ChatuiError) -> Content:
    return plain(error.cause, "$error") + plain(f" {way_out(error)}", "$text-muted")


def hints(*keys: tuple[str, str]) -> Content:
    return Content("  ").join(
        plain(key, "$accent") + plain(f" {text}", "$text-muted") for key, text in keys
    )


def name_cell(name: str, *, is_bad: bool, in_use: bool = False) -> Content:
    """A preset's or a theme's, in the list of them."""
    if is_bad:
        name += " !"
    if in_use:
        name += " ●"
    return cell(name, 19).stylize("$error" if is_bad else "")
