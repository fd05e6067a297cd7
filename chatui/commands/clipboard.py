"""The clipboards of this machine."""

import contextlib
import io
import os
import shutil
import subprocess


def copy_locally(text: str) -> bool:
    """For terminals that ignore OSC 52. It may wait for other programs. Whether one took it."""
    import pyperclip

    is_copied = False
    # By default tmux ignores OSC 52 from programs, but sends its own for `load-buffer -w`.
    if "TMUX" in os.environ and (tmux := shutil.which("tmux")):
        command = [tmux, "load-buffer", "-w", "-"]
        result = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
        is_copied = result.returncode == 0
    with contextlib.suppress(pyperclip.PyperclipException, OSError):
        pyperclip.copy(text)
        is_copied = True
    return is_copied


def clipboard_picture() -> bytes:
    """As a PNG, or nothing. A terminal pastes only text."""
    from PIL import Image, ImageGrab

    with contextlib.suppress(OSError, NotImplementedError):
        if isinstance(image := ImageGrab.grabclipboard(), Image.Image):
            image.save(file := io.BytesIO(), "PNG")
            return file.getvalue()
    return b""
