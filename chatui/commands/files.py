"""Writes replies to files."""

import difflib
import os
import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from chatui import limits
from chatui.attachments.mentions import exists, is_file, split_option
from chatui.attachments.reading import line_range
from chatui.commands.command import Front
from chatui.commands.typed import unquoted
from chatui.conversation.message import Message
from chatui.errors import ChatuiError, UsageError
from chatui.files.text import any_encoding, read_text, write_text
from chatui.markdown.blocks import code_blocks
from chatui.phrases import short_path

_PROSE = (".md", ".markdown", ".txt")
_MOST_COMPARED = 20_000
_MOST_SHOWN = 1000
_WIDEST = 400


class NewFile(NamedTuple):
    path: Path
    text: str
    warning: str = ""


def save(front: Front, argument: str) -> None:
    chat = front.chat
    write(front, file_for(chat.conversation.messages[chat.last("assistant")], argument))


def file_for(message: Message, argument: str) -> NewFile:
    """A file for code gets the message's code block, and one for prose all of the message."""
    if not (found := re.fullmatch(r"(?:(\d{1,5})\s+)?(?!\d+$)(.+)", argument, re.DOTALL)):
        raise UsageError("Give a file's name, after any code block's number.")
    typed = unquoted(found[2])
    if not exists(typed) and is_file(mentioned := unquoted(typed.removeprefix("@"))):
        typed = mentioned
    name, option = split_option(typed)
    has_lines = option.startswith(":")
    path = target(name if has_lines else typed)
    text = message.text
    blocks = code_blocks(text)
    number = int(found[1] or 1)
    if found[1] or (blocks and path.suffix.lower() not in _PROSE):
        if not found[1] and len(blocks) > 1:
            cause = f"That message has {len(blocks)} code blocks."
            raise UsageError(cause, f"Put the number of one first, as in: 1 {found[2]}")
        if not 1 <= number <= len(blocks):
            raise UsageError(f"There is no code block {number}: that message has {len(blocks)}.")
        text = blocks[number - 1].code
    text = text.rstrip("\n")
    ending = "\n"
    if has_lines:
        lines, chosen = line_range(name, option[1:])
        lines[chosen] = [text]
        text = "\n".join(lines)
        ending = "\n" if read_text(path).endswith("\n") else ""
    warning = "That reply was cut off, so its end is missing. /continue finishes it."
    return NewFile(path, text + ending, warning if message.is_unfinished else "")


def target(name: str) -> Path:
    return Path(os.path.expanduser(unquoted(name))).absolute()


def write(front: Front, file: NewFile) -> None:
    """A file that is there is replaced only once the user has seen the difference."""
    path, text, warning = file
    events = front.chat.events
    name = short_path(path)

    def answered(yes: bool) -> None:
        with events.reporting_failures():
            if yes and read_text(path, limits.DATA) != old:
                raise ChatuiError(f"{name} has changed meanwhile, so it was not replaced.")
            if yes:
                write_text(path, text, any_encoding)
            events.remark(f"Wrote {name}" if yes else f"{name} is as it was")

    if not os.path.isdir(path.parent):
        raise ChatuiError(f"Can't write {name}: there is no such folder.")
    if not os.path.lexists(path):
        write_text(path, text)
        if warning:
            events.warn(warning)
        events.remark(f"Wrote {name}")
    elif not os.path.isfile(path):
        raise ChatuiError(f"Can't write {name}: it is not a file.")
    elif (old := read_text(path, limits.DATA)) == text:
        events.remark(f"{name} has that already")
    else:
        front.confirm_replacing(name, old, text, warning, answered)


def differences(old_text: str, new_text: str) -> tuple[str, list[str]]:
    """A summary, and the lines of a unified diff."""
    old = old_text.splitlines()
    new = new_text.splitlines()
    diff = difflib.unified_diff(old[:_MOST_COMPARED], new[:_MOST_COMPARED], lineterm="")
    lines = [line[:_WIDEST] for line in islice(diff, 2, 2 + _MOST_SHOWN)]
    summary = f"Lines: {len(old):,} now, {len(new):,} afterwards."
    if len(lines) == _MOST_SHOWN or max(len(old), len(new)) > _MOST_COMPARED:
        summary += " Only the first differences are shown."
    return summary, lines
