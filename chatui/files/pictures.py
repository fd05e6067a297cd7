"""Decodes pictures, to the pixels that a viewer would show."""

import io
import warnings
from functools import lru_cache
from typing import TYPE_CHECKING, cast

from chatui import limits
from chatui.errors import UsageError

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_LONGEST_SIDE = 4096  # More than any projector uses.


class NotAPicture(UsageError):
    pass


def open_picture(data: bytes, name: str, longest: int = _LONGEST_SIDE, page: int = 1) -> "Image":
    """In RGB, turned as its EXIF says, and over white. Of an animation, the first frame."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    too_large = f"{name} is too large: the limit is {limits.PIXELS // 10**6} million pixels."
    try:
        with warnings.catch_warnings(action="ignore"):
            image: Image.Image = Image.open(io.BytesIO(data), formats=_formats_for(data))
            if page > 1:
                image.seek(page - 1)
            if image.width * image.height > limits.PIXELS:
                raise UsageError(too_large)
            image.draft(None, (longest, longest))
            image = ImageOps.exif_transpose(image)
            if image.mode.startswith("I"):  # Converting would clip it, not scale it.
                image = image.convert("I").point(lambda value: value / 257).convert("L")
            elif image.mode == "F" and cast("float", image.getextrema()[1]) <= 1:
                image = image.point(lambda value: value * 255).convert("L")
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
            image.thumbnail((longest, longest))
    except UnidentifiedImageError:
        raise NotAPicture(f"{name} is not a picture in {', '.join(_FORMATS)} or HEIC.") from None
    except Image.DecompressionBombError:
        raise UsageError(too_large) from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UsageError(f"{name} is a damaged picture: {error}.") from None
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert("RGB")


def _formats_for(data: bytes) -> tuple[str, ...]:
    if data[4:8] != b"ftyp":
        return _FORMATS
    import pi_heif

    pi_heif.register_heif_opener()
    return (*_FORMATS, "HEIF")


def count_pages(tiff: bytes) -> int:
    """0 for a damaged file."""
    from PIL.TiffImagePlugin import TiffImageFile

    try:
        with warnings.catch_warnings(action="ignore"):
            return TiffImageFile(io.BytesIO(tiff)).n_frames
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, KeyError):
        return 0


@lru_cache(maxsize=16)
def for_the_web(data: bytes, name: str) -> tuple[str, bytes]:
    """`jpeg` or `png`, and the picture in that format, without its metadata."""
    kind = "jpeg" if data.startswith(b"\xff\xd8") else "png"
    file = io.BytesIO()
    image = open_picture(data, name)
    image.info.clear()
    image.save(file, kind, quality=92)
    return kind, file.getvalue()
