"""Stores character cards as presets, each once and under a name that no other has."""

import os
import re
import sys
import unicodedata
from itertools import count

from chatui import limits
from chatui.files.fingerprints import digest
from chatui.files.text import write_text
from chatui.library.characters import character_body
from chatui.library.presets import load_presets, preset_path
from chatui.transfer.cards import Card

_LONGEST_STEM = 50
_RESERVED = re.compile(r"(?i)none|con|prn|aux|nul|com\d|lpt\d")
"""`/preset none` drops a preset, and the others are devices on Windows."""


class CardPresets:
    def __init__(self, *, dry_run: bool) -> None:
        self._dry_run = dry_run
        presets = load_presets()
        self._taken = {name.casefold() for name in presets.paths}
        self._names_by_card = {preset.card: name for name, preset in presets.good.items()}

    def add(self, card: Card, wanted: str = "") -> tuple[str, bool]:
        """Its preset's name, and whether that is new. One that was edited since is still known."""
        import yaml

        body = character_body(card.system, card.character)
        key = digest(card.title, card.character.name, body)[:12]
        if key in self._names_by_card:
            return self._names_by_card[key], False
        front = {
            "description": f"{card.title}, from a character card",
            "character": card.character.name,
            "card": key,
        }
        text = f"---\n{yaml.safe_dump(front, allow_unicode=True, sort_keys=False)}---\n{body}"
        if (size := len(text.encode())) > limits.TEXT:
            raise limits.exceeded(f"The preset for {card.title}", limits.TEXT, size)
        name = self._free_name(wanted or card.title)
        if not self._dry_run:
            write_text(preset_path(name), text)
        self._taken.add(name.casefold())
        self._names_by_card[key] = name
        return name, True

    def _free_name(self, title: str) -> str:
        """One word, which needs no quotes in a shell."""
        encoding = sys.getfilesystemencoding()
        title = unicodedata.normalize("NFC", title).encode(encoding, "ignore").decode(encoding)
        stem = "-".join(re.findall(r"\w+", title))[:_LONGEST_STEM] or "Character"
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        return next(filter(self._is_free, names))

    def _is_free(self, name: str) -> bool:
        is_taken = name.casefold() in self._taken or os.path.lexists(preset_path(name))
        return not (is_taken or _RESERVED.fullmatch(name))
