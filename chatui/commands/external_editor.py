"""Edits a text in the user's own editor."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from chatui.errors import ChatuiError
from chatui.files.text import read_unicode, write_text

_TAKE_A_LINE = ("vi", "vim", "nvim", "nano", "emacs", "micro", "kak", "joe", "gedit")

Suspend = Callable[[], AbstractContextManager[None]]
"""Hands the terminal to the editor."""


def edit_externally(suspended: Suspend, text: str) -> str:
    """What the editor saved counts, however it ended. A file that can't be read is left there."""
    folder = tempfile.mkdtemp(prefix="chatui-")
    failure = None
    write_text(path := Path(folder, "message.md"), text)
    try:
        open_in_editor(suspended, path)
    except ChatuiError as error:
        failure = error
    saved = read_unicode(path)
    shutil.rmtree(folder, ignore_errors=True)
    if failure and saved == text:
        raise failure
    return saved.rstrip("\n")


def open_in_editor(suspended: Suspend, path: Path, line: int = 0) -> None:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    editor = editor or ("notepad" if sys.platform == "win32" else "vi")
    failure: object
    try:
        command = _words_of(editor)
        if line and command and os.path.basename(command[0]) in _TAKE_A_LINE:
            command.append(f"+{line}")
        with suspended():
            failure = _run([*command, str(path)])
    except (OSError, ValueError) as error:
        failure = error
    if failure:
        raise ChatuiError(f"Editing with {editor} failed: {failure}.", "Set EDITOR to another.")


def _words_of(editor: str) -> list[str]:
    if sys.platform != "win32":
        return shlex.split(editor)
    program, *arguments = (word.strip('"') for word in shlex.split(editor, posix=False))
    return [shutil.which(program) or program, *arguments]  # `code` is code.cmd.


def _run(command: list[str]) -> str:
    """Returns what went wrong: an exception that left `suspend` would leave the app suspended."""
    # Ctrl+C is for the editor. It would inherit SIG_IGN, but not a handler.
    earlier = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return "it ended with an error" if subprocess.call(command) else ""
    except OSError as error:
        return error.strerror or str(error)
    finally:
        signal.signal(signal.SIGINT, earlier)
