"""Models to offer to someone who has none."""

from pathlib import Path

import msgspec


class Suggestion(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    gigabytes: float
    memory: int
    can: tuple[str, ...]
    about: str


def suggestions() -> list[Suggestion]:
    data = Path(__file__).with_suffix(".toml").read_bytes()
    return msgspec.toml.decode(data, type=dict[str, list[Suggestion]])["model"]
