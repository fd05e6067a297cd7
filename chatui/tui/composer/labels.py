"""Stands a short label in for each part of a draft that can't be shown in the composer."""

import re
from pathlib import PurePath

from chatui.conversation.parts import Document, Media, Part, Parts, Text, merged
from chatui.render.adapters import shortened
from chatui.render.sanitise import sanitise, without_stand_ins

LABEL = re.compile(r"(\[(?:Paste|File) \d+: [^\[\]\n]+\])")
LARGE_PASTE = 4000
"""Textual's TextArea needs seconds for a megabyte, so longer text is not put into it."""


class Labels:
    def __init__(self) -> None:
        self._parts: dict[str, Part] = {}

    def __bool__(self) -> bool:
        return bool(self._parts)

    def shown(self, draft: Parts) -> str:
        return "".join(map(self._shown, draft))

    def parts(self, shown: str) -> Parts:
        return merged(
            self._parts.get(piece) or Text(without_stand_ins(piece)) for piece in LABEL.split(shown)
        )

    def _shown(self, part: Part) -> str:
        if (
            isinstance(part, Text)
            and len(part.text) <= LARGE_PASTE
            and sanitise(part.text) == part.text
        ):
            return part.text
        number = len(self._parts) + 1
        if isinstance(part, Media) or (isinstance(part, Document) and part.name):
            name = part.name if part.name.startswith("$ ") else PurePath(part.name).name
            name = shortened(name, 30).replace("[", "(").replace("]", ")")
            new = f"[File {number}: {name}]"
        else:
            new = f"[Paste {number}: {len(part.text):,} characters]"
        label = next((label for label, known in self._parts.items() if known == part), new)
        self._parts[label] = part
        return label
