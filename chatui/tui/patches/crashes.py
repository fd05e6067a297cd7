"""The ways in which the app can end without being asked to: a bug, or a signal."""

import asyncio
import os
import signal
import sys
from typing import Any

from rich.console import RenderableType
from textual.app import App
from textual.driver import Driver
from textual.worker import WorkerFailed

from chatui.errors import ChatuiError


class CrashSafeApp(App[ChatuiError], inherit_bindings=False):
    """It gives the terminal back and prints nothing, so that its caller can save and explain."""

    def save(self) -> None:
        """Put away whatever the user would lose."""

    @property
    def crash(self) -> BaseException | None:
        error = self._exception
        return error.error if isinstance(error, WorkerFailed) else error

    def on_load(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._callback_failed)
        if sys.platform != "win32" and not self.is_headless:
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
                loop.add_signal_handler(number, self._signalled, number)

    def _build_driver(self, *arguments: Any, **options: Any) -> Driver:
        """Textual draws on stderr, which may have been sent to a file."""
        driver = super()._build_driver(*arguments, **options)
        if not os.isatty(2):
            vars(driver).update(_file=sys.__stdout__)
        return driver

    def panic(self, *renderables: RenderableType) -> None:
        super().panic()

    def _fatal_error(self) -> None:
        """Textual's own prints every local variable, and with them the conversation."""
        self.panic()

    def _callback_failed(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Textual doesn't see these, and would go on with a frame or a save left out."""
        if "handle" in context and isinstance(error := context.get("exception"), Exception):
            self._handle_exception(error)
        else:
            loop.default_exception_handler(context)

    def _signalled(self, number: int) -> None:
        if os.isatty(0):
            self.exit(None, 128 + number)
            return
        try:  # Closing down would write to a terminal that is gone.
            self.save()
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
