"""The model that a command takes when it is given none."""

import os
import re
from contextlib import suppress
from pathlib import Path

from chatui.conversation.conversation import Conversation
from chatui.files import folders


def _memo() -> Path:
    """`ask` may never open the store, so it notes its model here until the next chat."""
    return folders.cache() / "last-model"


def note_asked(source: str | None) -> None:
    with suppress(OSError):
        if source is None:
            _memo().unlink()
        else:
            _memo().parent.mkdir(parents=True, exist_ok=True)
            _memo().write_bytes(source.encode())


def last_asked() -> list[str]:
    with suppress(OSError, ValueError):
        return [_memo().read_bytes().decode()]
    return []


def remembered_model(conversation: Conversation, used: list[str]) -> str | None:
    """The conversation's own, or else the last used. An imported conversation can name any server,
    so only one that the user has chosen before is taken.
    """
    own = conversation.model
    return own if own and (own in used or "://" not in own) else next(filter(None, used), None)


def could_be_model(text: str) -> bool:
    """Even a mistyped one, as far as its spelling tells."""
    is_path = re.match(r"[.~]*[/\\]|\w:\\|[^\s/]+/\S*$", text) or re.fullmatch(r"\S+:\d+", text)
    return bool(is_path) or text.lower().endswith(".gguf") or os.path.lexists(text)


def is_sentence(text: str) -> bool:
    return bool(re.search(r"\S\s+\S|[?!。？！]$", text))
