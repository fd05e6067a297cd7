"""What the text in the composer is: a command, or a message."""

import re
from collections.abc import Mapping
from itertools import takewhile
from operator import eq

from chatui.commands.command import Command
from chatui.conversation.parts import Document, Parts, Text, is_inline, merged
from chatui.errors import UsageError, did_you_mean
from chatui.settings import settings

_COMMAND = re.compile(r"/([a-zA-Z]*|\?)(?:(?<!/)\s+|\Z)")
_EDGE = 40


def is_command(draft: Parts) -> bool:
    """Or the start of one. A message may begin with a path."""
    return bool(_COMMAND.match(_opening(draft)))


def _opening(draft: Parts) -> str:
    return draft[0].text if draft and isinstance(draft[0], Text) else ""


def as_message(draft: Parts) -> Parts:
    """Without stray white space around its words. A doubled slash sends what would be a command."""
    parts = list(draft)
    text = _opening(draft)
    if text:
        escaped = text.startswith("//") and text != "//" and bool(_COMMAND.match(text[1:]))
        parts[0] = Text(text[escaped:].lstrip("\n"))
    for index, part in enumerate(parts):
        if isinstance(part, Text):
            text = part.text.lstrip() if index and not is_inline(parts[index - 1]) else part.text
            parts[index] = Text(text.rstrip() if index == len(parts) - 1 else text)
    return merged(parts)


def escaped(draft: Parts, only: str = "") -> Parts:
    """Text that the user didn't type here, so that it can't run as any command, or as `only`."""
    command = _COMMAND.match(text := _opening(draft))
    if command and command[1] and only in ("", command[1].lower()):
        return (Text(f"/{text}"), *draft[1:])
    return draft


def spelled_out(draft: Parts) -> str:
    """Its words with its pastes in place, for editing as plain text."""
    return "".join(p.text for p in draft if isinstance(p, Text | Document) and is_inline(p))


def edited(draft: Parts, text: str) -> Parts:
    """The draft with `text` in place of what `spelled_out` gave.

    What is left of a paste stays a paste, so that an `@` in it never attaches a file.
    """
    parts = [part for part in draft if not is_inline(part)]
    before = spelled_out(draft)
    for paste in draft:
        if isinstance(paste, Document) and is_inline(paste) and paste.text:
            start, end = _remains(paste.text, before, text)
            before = before.partition(paste.text)[2]
            if start < end:
                parts += [Text(text[:start]), Document("", text[start:end])]
                text = text[end:]
    return merged([*parts, Text(text)])


def _remains(paste: str, before: str, after: str) -> tuple[int, int]:
    """Where a paste is after an edit. Where its edge was edited, the edit counts as pasted."""
    if (start := after.find(paste)) >= 0:
        return start, start + len(paste)
    head, _, tail = before.partition(paste)
    first = after.find(paste[:_EDGE])
    last = after.rfind(paste[-_EDGE:])
    start = first if first >= 0 else _shared(head, after)
    end = last + _EDGE if last >= 0 else len(after) - _shared(tail[::-1], after[::-1])
    middle = after[(start + end) // 2 : end][:_EDGE]
    return (start, end) if max(first, last) >= 0 or middle in paste else (0, 0)


def _shared(one: str, other: str) -> int:
    return sum(takewhile(bool, map(eq, one, other)))


def parse_command(draft: Parts, commands: Mapping[str, Command]) -> tuple[Command, str] | None:
    """None for a message."""
    if not ((command := _COMMAND.match(text := _opening(draft))) and command[1]):
        return None
    name = command[1].lower()
    argument = text[command.end() :].rstrip()
    as_text = "To send it as text, start with //."
    commands = {alias: each for each in commands.values() for alias in (each.name, *each.aliases)}
    if name not in commands:
        guess = did_you_mean(f"/{'shell' if name == 'run' else name}", [f"/{n}" for n in commands])
        if name in settings():
            guess = f"Did you mean /set {name}?"
        raise UsageError(f"There is no /{name} command.", f"{guess} {as_text}".strip())
    if argument and not commands[name].argument:
        raise UsageError(f"/{name} takes nothing after it.", as_text)
    return commands[name], argument


def unquoted(path: str) -> str:
    """A command needs no quotes around a path, but a shell's habit puts them there."""
    return path[1:-1] if len(path) > 1 and path[0] == path[-1] and path[0] in "\"'" else path
