"""Runs a shell command that the user typed, for its output."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from contextlib import suppress

from chatui import limits
from chatui.conversation.parts import Document
from chatui.errors import ChatuiError
from chatui.files.text import unix_lines


async def output_of(command: str) -> Document:
    """Both streams, and the exit status if it failed. It has no terminal and no input."""
    try:
        process = await asyncio.create_subprocess_shell(
            command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, start_new_session=True
        )
    except (OSError, ValueError) as error:
        raise ChatuiError(f"Can't run that command: {error}.") from None
    assert process.stdout
    data = b""
    try:
        async with asyncio.timeout(limits.SHELL_SECONDS):
            while chunk := await process.stdout.read(2**16):
                if len(data := data + chunk) > limits.SHELL_OUTPUT:
                    cause = limits.exceeded("The command's output", limits.SHELL_OUTPUT).cause
                    raise ChatuiError(cause, "Pipe it through head or tail.")
            status = await process.wait()
    except BaseException as error:
        with suppress(OSError):
            if sys.platform == "win32":
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGKILL)
        with suppress(TimeoutError):  # A child may have left the group, with the pipe.
            await asyncio.wait_for(process.communicate(), 1)
        if isinstance(error, TimeoutError):
            cause = f"The command was stopped after {limits.SHELL_SECONDS} s, which is the limit."
            raise ChatuiError(cause) from None
        raise
    text = unix_lines(data.decode(errors="replace")).rstrip("\n") or "(no output)"
    if status:
        text += f"\n(exit status {status})"
    return Document(f"$ {command}", text)
