"""What a character's preset has beyond a prompt: a greeting, lore, and names to fill in."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from chatui.errors import ChatuiError

_HEADING = re.compile(r"^<!-- (greeting|lore .*) -->[ \t]*$", re.MULTILINE)
_NAMES = re.compile(r"(\{\{user\}\}|<user>)|\{\{char\}\}|<char>|<bot>", re.IGNORECASE)


class LoreEntry(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Text that is recalled when one of its `keys` is said, with one of any `secondary_keys`."""

    keys: tuple[str, ...]
    secondary_keys: tuple[str, ...] = ()
    case_sensitive: bool = False
    text: str = ""


@dataclass(frozen=True)
class Character:
    name: str
    greeting: str = ""
    lore: tuple[LoreEntry, ...] = ()

    def with_names(self, text: str, user: str) -> str:
        return _NAMES.sub(lambda found: user if found[1] else self.name, text)

    def for_user(self, user: str) -> "Character":
        """With both names filled in."""

        def filled(keys: Iterable[str]) -> tuple[str, ...]:
            return tuple(self.with_names(key, user) for key in keys)

        lore = (
            replace(
                entry,
                keys=filled(entry.keys),
                secondary_keys=filled(entry.secondary_keys),
                text=self.with_names(entry.text, user),
            )
            for entry in self.lore
        )
        return Character(self.name, self.with_names(self.greeting, user), tuple(lore))


def character_body(system: str, character: Character) -> str:
    """The prompt, and then the rest under headings, since front matter is for short values."""
    sections = [_without_headings(system)]
    if character.greeting:
        sections.append(f"<!-- greeting -->\n{_without_headings(character.greeting)}")
    for entry in character.lore:
        keys = msgspec.json.encode(replace(entry, text="")).decode()
        sections.append(f"<!-- lore {keys} -->\n{_without_headings(entry.text)}")
    return "\n\n".join(sections) + "\n"


def parse_character(name: str, body: str) -> tuple[str, Character]:
    """The prompt and the character, from what `character_body` writes."""
    system, *sections = _HEADING.split(body)
    greeting = ""
    lore = []
    for heading, text in zip(sections[::2], sections[1::2], strict=True):
        if heading == "greeting":
            greeting = text.strip()
            continue
        try:
            entry = msgspec.json.decode(heading.removeprefix("lore"), type=LoreEntry)
        except (msgspec.DecodeError, RecursionError):
            hint = 'Write it like <!-- lore {"keys": ["harbour", "port"]} -->.'
            raise ChatuiError(f"<!-- {heading[:60]} --> doesn't give its keys.", hint) from None
        lore.append(replace(entry, text=text.strip()))
    return system.strip(), Character(name, greeting, tuple(lore))


def _without_headings(text: str) -> str:
    """An indented line is only text."""
    return _HEADING.sub(r" \g<0>", text)
