"""Finds the files that a draft mentions as `@path`."""

import os
import re

from chatui.conversation.parts import Parts, words

_UNSPACED = "\u0e00-\u0eff\u2e80-\ud7af\uf900-\uffef"  # Thai, CJK, and their punctuation.
MENTION_START = rf"(?<![^\s({_UNSPACED}])@"
_MENTION = MENTION_START + r'(?=(?:"([^"\n]{1,1024})"|(\S{1,1024})))'
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
_PUNCTUATION = ".,;:!?)]}'\"，。？！"
_LIKE_A_PATH = re.compile(r"[/\\]|[\w*]\.\w")


def mentions(draft: Parts) -> list[str]:
    """What follows each @ outside code, as far as it is or could be a path."""
    found = []
    text = _CODE.sub(" ", words(draft))
    for mention in re.finditer(_MENTION, text) if "@" in text else ():  # It is slow to compile.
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
            if is_file(name) or (end == len(typed) and exists(name)):
                return name
    return re.split("[，。、；：？！]", typed)[0].rstrip(_PUNCTUATION)


def mention_of(path: str) -> str:
    return f'@"{path}"' if re.search(r"\s", path) else f"@{path}"


def is_file(name: str) -> bool:
    return os.path.isfile(os.path.expanduser(split_option(name)[0]))


def exists(name: str) -> bool:
    return os.path.lexists(os.path.expanduser(split_option(name)[0]))


def is_glob(name: str) -> bool:
    return "*" in name and not exists(name)


def split_option(name: str) -> tuple[str, str]:
    """A path, and the `#text`, `#3-5` or `:10-40` after it, unless a file has that in its name."""
    found = re.fullmatch(r"(.+)(?:#(text|\d{1,9}(?:-\d{0,9})?)|(:\d{1,9}(?:-\d{0,9})?))", name)
    is_option = found and not os.path.lexists(os.path.expanduser(name))
    return (found[1], found[2] or found[3]) if found and is_option else (name, "")
