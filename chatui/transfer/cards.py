"""Reads a character card, from JSON or a PNG. Only its text is taken, and nothing in it is run."""

import base64
import json
import re
import struct
from collections import Counter
from typing import IO, Any, NamedTuple

import msgspec

from chatui import limits
from chatui.errors import ChatuiError
from chatui.files.text import decode, unix_lines, valid_unicode
from chatui.library.characters import Character, LoreEntry
from chatui.transfer.bundle import Member

_PNG = b"\x89PNG\r\n\x1a\n"
_SIGN_OF_A_CARD = re.compile(r'"spec"\s*:\s*"chara_card_v|"first_mes"\s*:')
_WAY_OUT = "Download or export the card again."
_ROLE = "You are {{char}}, in a conversation with {{user}}. Write only as {{char}}."
_LONGEST_NAME = 80
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COMMENT = re.compile(r"(?i)\{\{(//|comment:|hidden_key:)[^{}]*\}\}")
_DECORATOR = re.compile(r"(?m)^@@+(\w+).*\n?")
_NEGATIONS = (1, 2)
"""SillyTavern's values of `selectiveLogic` under which secondary keys must be absent."""


class _Entry(msgspec.Struct):
    keys: list[str] = []
    secondary_keys: list[str] = []
    content: str = ""
    enabled: bool = True
    constant: bool = False
    selective: bool = False
    case_sensitive: bool = False
    use_regex: bool = False
    insertion_order: float = 0
    extensions: Any = None


class _Book(msgspec.Struct):
    entries: list[_Entry] = []


class _Fields(msgspec.Struct):
    name: str
    nickname: str = ""
    description: str = ""
    personality: str = ""
    scenario: str = ""
    system_prompt: str = ""
    post_history_instructions: str = ""
    first_mes: str = ""
    alternate_greetings: list[str] = []
    mes_example: str = ""
    character_book: _Book = msgspec.field(default_factory=_Book)


class Card(NamedTuple):
    title: str
    system: str
    character: Character
    left_out: Counter[str]


def is_png(member: Member) -> bool:
    with member.open() as file:
        return file.read(len(_PNG)) == _PNG


def card_in_json(member: Member) -> Card | None:
    """It is recognised before it is parsed, so that a damaged one is called a card."""
    with member.open() as file:
        data = file.read(limits.CARD + 1)
    if not _SIGN_OF_A_CARD.search(data.decode(json.detect_encoding(data), "replace")):
        return None
    if len(data) > limits.CARD:
        raise _too_large(member.name)
    return _parse(decode(data, member.name), member.name)


def card_in_png(member: Member) -> Card | None:
    if member.size > limits.MEDIA:
        raise limits.exceeded(member.name, limits.MEDIA, member.size)
    with member.open() as file:
        texts = _card_chunks(file)
    if (encoded := texts.get(b"ccv3", texts.get(b"chara"))) is None:
        return None
    try:
        data = base64.b64decode(encoded + b"==")  # Some programs leave out the padding.
    except ValueError:
        raise _damaged(member.name, "its text is cut off, or is not base64") from None
    if len(data) > limits.CARD:
        raise _too_large(member.name)
    return _parse(data.decode("utf-8-sig", "replace"), member.name)


def _card_chunks(file: IO[bytes]) -> dict[bytes, bytes]:
    """By their keywords. They may follow the pixels, which are never decoded."""
    texts = {}
    file.seek(len(_PNG))
    while len(head := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", head)
        if kind == b"IEND" or not kind.isalpha() or length > limits.MEDIA:
            break
        data = file.read(length + 4)[:length]  # A checksum follows.
        keyword, _, text = data.partition(b"\0")
        if kind == b"tEXt" and keyword.lower() in (b"ccv3", b"chara"):
            texts[keyword.lower()] = text
    return texts


def _parse(text: str, source: str) -> Card:
    try:
        document = json.loads(text, object_hook=_without_nulls, strict=False)
        has_data = isinstance(document, dict) and "data" in document  # The first version has none.
        fields = msgspec.convert(document["data"] if has_data else document, _Fields, strict=False)
    except msgspec.ValidationError as error:
        raise _damaged(source, str(error).replace("$.", "")) from None
    except json.JSONDecodeError as error:
        raise _damaged(source, f"its JSON is cut off or invalid at line {error.lineno}") from None
    except (ValueError, RecursionError):
        raise _damaged(source, "its JSON can't be read") from None
    title = _name(fields.name) or "Character"
    left_out = Counter({"alternative greetings": len(fields.alternate_greetings)})
    constant, lore = _lore(fields.character_book, left_out)
    character = Character(_name(fields.nickname) or title, _text(fields.first_mes), tuple(lore))
    return Card(title, _system(fields, constant), character, +left_out)


def _without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _system(fields: _Fields, constant: list[str]) -> str:
    original = re.compile(r"(?i)\{\{original\}\}")
    examples = re.split(r"(?i)<start>", fields.mes_example)
    sections = [
        ("", original.sub(_ROLE, _text(fields.system_prompt), count=1) or _ROLE),
        ("", fields.description),
        ("{{char}}'s personality: ", fields.personality),
        ("Scenario: ", fields.scenario),
        *(("", text) for text in constant),
        *(("An example of how {{char}} talks:\n", example) for example in examples),
        ("", original.sub("", fields.post_history_instructions)),
    ]
    return "\n\n".join(label + text for label, raw in sections if (text := _text(raw)))


def _lore(book: _Book, left_out: Counter[str]) -> tuple[list[str], list[LoreEntry]]:
    """The texts that belong in the prompt, and the entries that come by their keys."""
    constant = []
    keyed = []
    for entry in sorted(book.entries, key=lambda entry: entry.insertion_order):
        content = _text(entry.content)
        decorators = _DECORATOR.findall(content)
        text = _DECORATOR.sub("", content).strip()
        is_off = "dont_activate" in decorators and "activate" not in decorators
        if is_off or not (entry.enabled and text):
            continue
        if entry.constant or "activate" in decorators:
            constant.append(text)
        elif keys := _plain_keys(entry.keys, entry, left_out):
            logic = isinstance(entry.extensions, dict) and entry.extensions.get("selectiveLogic")
            needs_more = entry.selective and logic not in _NEGATIONS
            secondary = _plain_keys(entry.secondary_keys, entry, left_out) if needs_more else ()
            keyed.append(LoreEntry(keys, secondary, entry.case_sensitive, text))
    return constant, keyed


def _plain_keys(keys: list[str], entry: _Entry, left_out: Counter[str]) -> tuple[str, ...]:
    """A stranger's pattern could run for ever. SillyTavern sets `use_regex` on plain words too."""
    plain = []
    for key in (" ".join(_text(key).split()) for key in keys):
        if re.fullmatch(r"/.+/[a-z]*", key) or (entry.use_regex and re.search(r"[\\|*+[^$]", key)):
            left_out["lore keys that are regular expressions"] += 1
        elif key:
            plain.append(key)
    return tuple(plain)


def _text(raw: str) -> str:
    return _COMMENT.sub("", _CONTROLS.sub("", unix_lines(valid_unicode(raw)))).strip()


def _name(raw: str) -> str:
    return " ".join(_text(raw).split())[:_LONGEST_NAME]


def _damaged(source: str, reason: str) -> ChatuiError:
    return ChatuiError(f"The character card {source} is damaged: {reason}. {_WAY_OUT}")


def _too_large(source: str) -> ChatuiError:
    error = limits.exceeded(f"The character card in {source}", limits.CARD)
    return ChatuiError(f"{error.cause} Export it with less lore, or without embedded pictures.")
