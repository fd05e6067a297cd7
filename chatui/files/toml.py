"""TOML files that a user edits, with errors that say where a mistake is."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chatui.errors import ChatuiError


def parse_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        reason = str(error).replace("end of document", f"line {len(text.rstrip().splitlines())}")
        hint = 'Each line is name = value, with text in "quotes".'
        raise ChatuiError(f"{path}: {reason}.", hint) from None


def at_key(path: Path, keys: Sequence[str], error: ChatuiError) -> ChatuiError:
    """The error, with the file and the key that it is about."""
    return ChatuiError(f"{path}, at {'.'.join(keys)}: {error.cause}", error.hint)
