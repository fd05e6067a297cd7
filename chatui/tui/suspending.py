"""Hands the terminal to another program, or back to the shell."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from textual.app import App, SuspendNotSupported

from chatui.errors import ChatuiError


@contextmanager
def suspended(app: App[Any]) -> Iterator[None]:
    try:
        with app.suspend():
            yield
    except SuspendNotSupported as error:
        raise OSError(error) from None


def stop_job(app: App[Any]) -> None:
    """As the terminal would, this stops the whole job, such as `make` too."""
    if sys.platform == "win32" or app.is_headless:
        raise ChatuiError("This terminal can't suspend a program.")
    with app.suspend(), suppress(OSError):
        textuals = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        try:
            os.killpg(0, signal.SIGTSTP)
            while os.tcgetpgrp(0) != os.getpgrp():  # `bg` has woken it.
                os.killpg(0, signal.SIGTSTP)
                time.sleep(0.05)
        finally:
            signal.signal(signal.SIGTSTP, textuals)
