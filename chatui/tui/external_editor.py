"""Edits a text in the user's own editor."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from textual.app import App, SuspendNotSupported

from chatui.errors import ChatuiError
from chatui.textfile import read_text


def edit_externally(app: App[Any], text: str) -> str:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    editor = editor or ("notepad" if os.name == "nt" else "vi")
    with tempfile.TemporaryDirectory(prefix="chatui-") as folder:
        path = Path(folder, "message.md")
        failure: object = None
        try:
            path.write_text(text, encoding="utf-8")
            command = [*shlex.split(editor, posix=os.name != "nt"), str(path)]
            with app.suspend():
                try:  # An exception that left `suspend` would leave the app suspended.
                    subprocess.run(command, check=True)
                except (OSError, subprocess.CalledProcessError) as error:
                    failure = getattr(error, "strerror", None) or "it ended with an error"
        except (OSError, ValueError, SuspendNotSupported) as error:
            failure = error
        if failure:
            raise ChatuiError(f"Editing with {editor} failed: {failure}.", "Set EDITOR to another.")
        return read_text(path).rstrip("\n")
