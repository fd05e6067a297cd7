"""A picture as a few lines of coloured blocks."""

from collections.abc import Callable
from functools import lru_cache

from rich.console import Console

from chatui.errors import ChatuiError
from chatui.files.pictures import open_picture
from chatui.render.lines import DECORATION, Line

COLUMNS = 40
ROWS = 10
OPEN = ("open", 0)

DrawPicture = Callable[[bytes, int], tuple[Line, ...]]


@lru_cache(maxsize=64)
def thumbnail(data: bytes, width: int) -> tuple[Line, ...]:
    from rich_pixels import Pixels

    try:
        image = open_picture(data, "", COLUMNS)
    except ChatuiError:  # An import may have brought a damaged one.
        return ()
    image.thumbnail((min(width, COLUMNS), 2 * ROWS))
    rows = Console(width=image.width + 1).render_lines(Pixels.from_image(image), pad=False)
    return tuple(Line(tuple(row), DECORATION, action=OPEN) for row in rows if row)
