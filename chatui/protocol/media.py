"""Pictures and sounds, as a request carries them and as the OpenAI API spells them."""

import base64
import re
from typing import Any, Literal

from msgspec import Struct

from chatui.errors import UsageError
from chatui.files.pictures import for_the_web

MediaKind = Literal["image", "audio"]

_SOUNDS = {"wav": rb"(?s)RIFF....WAVE", "flac": rb"fLaC", "mp3": rb"ID3[\x02-\x04]|\xff[\xe2-\xfb]"}


class Embedded(Struct, frozen=True):
    """It takes the place of a turn's text from `start` to `end`, for a model that can take it."""

    start: int
    end: int
    kind: MediaKind
    name: str
    data: bytes

    def as_api(self) -> dict[str, Any]:
        if self.kind == "image":
            return {"type": "image_url", "image_url": {"url": data_url(self.data, self.name)}}
        sound = {"data": base64.b64encode(self.data).decode(), "format": sound_format(self.data)}
        return {"type": "input_audio", "input_audio": sound}


def sound_format(data: bytes) -> str:
    return next((name for name, start in _SOUNDS.items() if re.match(start, data)), "")


def data_url(picture: bytes, name: str) -> str:
    kind, data = for_the_web(picture, name)
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def not_taken(kind: MediaKind, name: str, model: str) -> UsageError:
    verb, sort = ("see pictures", "vision") if kind == "image" else ("hear sound", "audio")
    hint = f"Choose a model with {sort}, or give this one's projector with --mmproj."
    return UsageError(f"{model} can't {verb}, so it can't take {name}.", hint)
