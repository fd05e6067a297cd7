"""Thumbnails in real pixels, where the terminal has kitty's Unicode placeholders.

Those are ordinary characters, so they scroll and clip as the transcript's other lines do. The
libraries for this ask the terminal what it supports, which would swallow keys typed at the start.
"""

import base64
import io
import os
import re
import subprocess
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from rich.color import Color
from rich.segment import Segment
from rich.style import Style

from chatui.errors import ChatuiError
from chatui.files.pictures import open_picture
from chatui.render.lines import DECORATION, Line
from chatui.render.transcript.thumbnail import COLUMNS, OPEN, ROWS, thumbnail

_PLACEHOLDER = "\U0010eeee"
_ROW_MARKS = "\u0305\u030d\u030e\u0310\u0312\u033d\u033e\u033f\u0346\u034a"
_FIRST_KITTY = (0, 28)
_PIXELS = 640
_PIECE = 4096


@cache
def _is_supported() -> bool:
    """Inside tmux or screen, TERM is theirs. Over SSH, kitty's version can't be known."""
    if os.environ.get("COLORTERM") != "truecolor" or "NO_COLOR" in os.environ:
        return False
    if os.environ.get("TERM") == "xterm-kitty":
        with suppress(OSError, subprocess.SubprocessError):
            version = subprocess.check_output(["kitty", "--version"], text=True, timeout=2)
            return tuple(map(int, re.findall(r"\d+", version)[:2])) >= _FIRST_KITTY
    return os.environ.get("TERM") == "xterm-ghostty"


def draw(write: Callable[[str], None], data: bytes, width: int) -> tuple[Line, ...]:
    return in_pixels(write, data, width) if _is_supported() else thumbnail(data, width)


def in_pixels(write: Callable[[str], None], data: bytes, width: int) -> tuple[Line, ...]:
    """Sends the picture to the terminal, and gives the lines in which it will appear."""
    try:
        image = open_picture(data, "", _PIXELS)
    except ChatuiError:
        return ()
    scale = min(min(width, COLUMNS) / image.width, 2 * ROWS / image.height)
    columns = max(1, round(image.width * scale))
    rows = max(1, round(image.height * scale / 2))
    number = zlib.crc32(data, columns) % 0xFFFFFF + 1  # The placeholders' colour names it.
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    payload = base64.b64encode(file.getvalue()).decode()
    keys = f"a=T,U=1,f=100,i={number},p=1,c={columns},r={rows},"
    commands = []
    for at in range(0, len(payload), _PIECE):
        more = int(at + _PIECE < len(payload))
        first_keys = keys if at == 0 else ""
        commands.append(f"\x1b_G{first_keys}q=2,m={more};{payload[at : at + _PIECE]}\x1b\\")
    write("".join(commands))
    style = Style(color=Color.from_rgb(*number.to_bytes(3)))
    texts = (_PLACEHOLDER + mark + _PLACEHOLDER * (columns - 1) for mark in _ROW_MARKS[:rows])
    return tuple(Line((Segment(text, style),), DECORATION, action=OPEN) for text in texts)
