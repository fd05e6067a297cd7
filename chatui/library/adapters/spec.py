"""Reads `PATH[:SCALE][:FIRST-LAST]` as a user writes it."""

import os
import re
from typing import NamedTuple

from chatui.errors import UsageError

MAX_SCALE = 100.0
_SPEC = re.compile(r"(.+?)(?::([-+]?[\w.,]*))?(?::(\d+-\d+))?", re.DOTALL)


class AdapterSpec(NamedTuple):
    source: str
    scale: float = 1.0
    layers: tuple[int, int] | None = None
    follows: bool = False


def parse_spec(text: str) -> AdapterSpec:
    """A colon may also be part of a path, so a file that exists is taken as it is."""
    if not text.strip():
        raise UsageError("An adapter's path or name can't be empty.")
    spec = _SPEC.fullmatch(text)
    if not spec or os.path.lexists(os.path.expanduser(text)) or text.endswith(".gguf"):
        return AdapterSpec(text)
    return AdapterSpec(
        spec[1], 1.0 if spec[2] is None else parse_scale(spec[2]), parse_layers(spec[3] or "")
    )


def parse_scale(text: str) -> float:
    try:
        if abs(scale := float(text)) <= MAX_SCALE:
            return scale
    except ValueError:
        pass
    raise UsageError(
        f"A scale must be a number from -{MAX_SCALE:g} to {MAX_SCALE:g}, not {text!r}."
    )


def parse_layers(text: str) -> tuple[int, int] | None:
    """None for all of them."""
    if text.strip() in ("", "all"):
        return None
    span = re.fullmatch(r"\s*(\d{1,4})\s*(?:[-–]\s*(\d{1,4})\s*)?", text)
    if not span or not 1 <= int(span[1]) <= int(span[2] or span[1]):
        raise UsageError(f"Layers are given as FIRST-LAST, counted from 1, not {text!r}.")
    return int(span[1]), int(span[2] or span[1])
