"""Files and pastes within a message.

They are part of its text, between tags, so that what is stored, searched and exported is exactly
what the model reads. The opening tag counts the lines, so no content can end an attachment early.
"""

import html
import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

from chatui.errors import ChatuiError
from chatui.files.text import read_text

_OPENING = re.compile(r'^<(?:file name="([^"\n]*)"|paste) lines="([1-9]\d{0,8})">\n', re.MULTILINE)
_UNSPACED = "\u0e00-\u0eff\u2e80-\ud7af\uf900-\uffef"  # Thai, CJK, and their punctuation.
MENTION_START = rf"(?<![^\s({_UNSPACED}])@"
_MENTION = re.compile(MENTION_START + r'(?=(?:"([^"\n]{1,1024})"|(\S{1,1024})))')
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
_PUNCTUATION = ".,;:!?)]}'\"，。？！"
_LIKE_A_PATH = re.compile(r"[/\\]|\w\.\w")


class Attachment(NamedTuple):
    """A paste has no name."""

    name: str
    text: str

    @property
    def lines(self) -> int:
        return self.text.count("\n") + 1

    @property
    def block(self) -> str:
        kind, name = ("file", f' name="{html.escape(self.name)}"') if self.name else ("paste", "")
        return f'<{kind}{name} lines="{self.lines}">\n{self.text}\n</{kind}>'


def split(text: str) -> list[str | Attachment]:
    """A message's words and attachments, in order. Joining their blocks gives it back."""
    parts: list[str | Attachment] = []
    if ' lines="' not in text:
        return [text]
    lines, start, number = text.split("\n"), 0, 0
    while number < len(lines):
        if opening := _OPENING.match(lines[number] + "\n"):
            end = number + int(opening[2]) + 1
            if lines[end : end + 1] == ["</file>" if opening[1] else "</paste>"]:
                before = lines[start:number]
                parts += ["\n".join([*([""] if parts else []), *before, ""])]
                name = html.unescape(opening[1] or "")
                parts.append(Attachment(name, "\n".join(lines[number + 1 : end])))
                start, number = end + 1, end
        number += 1
    parts.append("\n".join([*([""] if parts else []), *lines[start:]]))
    return [part for part in parts if part]


def words(text: str) -> str:
    """What the user typed, without the attachments."""
    return "".join(part for part in split(text) if isinstance(part, str)).strip()


def untagged(text: str) -> str:
    """What the user typed, and then each attachment's name and text."""
    attached = [f"{part.name}\n{part.text}" for part in split(text) if isinstance(part, Attachment)]
    return "\n".join([words(text), *attached]) if attached else text


def mentions(text: str) -> list[str]:
    """What follows each @ outside code, as far as it is or could be a path."""
    found = []
    for mention in _MENTION.finditer(_CODE.sub(" ", words(text))):
        name = mention[1] or _unquoted(mention[2])
        if mention[1] or is_file(name) or _LIKE_A_PATH.search(name):
            found.append(name)
    return list(dict.fromkeys(found))


def _unquoted(typed: str) -> str:
    """Without punctuation after it, or the words of a script that puts no space before them."""
    ends = [len(typed), *(at.start() for at in re.finditer(f"[{_UNSPACED}]", typed))]
    for end in sorted(ends, reverse=True):
        bare = len(typed[:end].rstrip(_PUNCTUATION))
        for name in (typed[:cut] for cut in range(end, max(bare, end - 8) - 1, -1)):
            if is_file(name) or (end == len(typed) and _exists(name)):
                return name
    return re.split("[，。、；：？！]", typed)[0].rstrip(_PUNCTUATION)


def mention_of(path: str) -> str:
    return f'@"{path}"' if re.search(r"\s", path) else f"@{path}"


def read_attachment(name: str) -> Attachment | None:
    """None if there is no such file, as with @someone or @scope/package."""
    path = Path(os.path.expanduser(name))
    if not _exists(name):
        return None
    try:
        status = path.stat()
    except OSError as error:
        raise ChatuiError(f"Can't read {name}: {error.strerror}.") from None
    if not stat.S_ISREG(status.st_mode):
        what = "a folder" if stat.S_ISDIR(status.st_mode) else "a device or a pipe"
        raise ChatuiError(f"{name} is {what}, not a file.")
    return Attachment(name, read_text(path).rstrip("\n"))


def attach(text: str, *, earlier: str = "") -> str:
    """The files that it mentions go first, since a model answers best with the question last.

    One that is gone from the disk is taken from the `earlier` version of the message.
    """
    present, copies = _files(text), _files(earlier)
    files = (read_attachment(n) or copies.get(n) for n in mentions(text) if n not in present)
    return "\n\n".join([*(file.block for file in files if file), text])


def without_files(text: str) -> str:
    """The text that `attach` was given."""
    for file in _files(text).values():
        text = text.removeprefix(f"{file.block}\n\n")
    return text


def detach(text: str) -> str:
    """Undoes `attach`, if the files are still there to be attached again."""
    names = _files(text)
    restorable = names and all(name in mentions(text) and is_file(name) for name in names)
    return without_files(text) if restorable else text


def _files(text: str) -> dict[str, Attachment]:
    return {part.name: part for part in split(text) if isinstance(part, Attachment) and part.name}


def is_file(name: str) -> bool:
    return os.path.isfile(os.path.expanduser(name))


def _exists(name: str) -> bool:
    return os.path.lexists(os.path.expanduser(name))
