"""Runs the reader of a document's format.

That is a process of its own, since a damaged file can crash a parser, keep it busy for ever, or
make it fill the memory.
"""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from typing import Literal

import msgspec

from chatui import limits
from chatui.attachments.formats import Extracted
from chatui.errors import ChatuiError, UsageError
from chatui.files.text import valid_unicode

Format = Literal["pdf", "office", "mail", "markup", "tiff"]
"""A module in `formats`."""

_NAMES = {
    "pdf": "a PDF",
    "office": "a document",
    "mail": "a mail",
    "markup": "a web page or a notebook",
    "tiff": "a TIFF",
}


def extract(kind: Format, data: bytes, name: str, pages: str = "") -> Extracted:
    command = [sys.executable, "-P", "-m", __name__, kind, pages]
    pipe = subprocess.PIPE
    overruns: list[str] = []
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as reader:
        threading.Thread(target=_watch, args=(reader, overruns), daemon=True).start()
        output, _ = reader.communicate(data)
    if reader.returncode:
        cause = overruns[0] if overruns else f"is damaged, or is not {_NAMES[kind]}"
        raise ChatuiError(f"{name} {cause}.")
    result = msgspec.msgpack.decode(output, type=Extracted)
    if result.refusal:
        raise ChatuiError(f"{name} {result.refusal.rstrip('.')}.")
    if len(result.text) > limits.TEXT:
        raise limits.exceeded(f"The text of {name}", limits.TEXT)
    return result


def _watch(reader: "subprocess.Popen[bytes]", overruns: list[str]) -> None:
    """Only Linux would enforce a limit that the reader set on its own memory."""
    import psutil

    deadline = time.monotonic() + limits.EXTRACTION_SECONDS
    with suppress(psutil.Error):
        process = psutil.Process(reader.pid)
        while reader.returncode is None and not overruns:
            time.sleep(0.02)
            if time.monotonic() > deadline:
                overruns.append(f"takes over {limits.EXTRACTION_SECONDS} seconds to read")
            elif process.memory_info().rss > limits.EXTRACTION_MEMORY:
                overruns.append(f"takes over {limits.EXTRACTION_MEMORY // 2**20:,} MiB to read")
        reader.kill()


def _main(kind: str, pages: str) -> None:
    reader = import_module(f"chatui.attachments.formats.{kind}")
    try:
        extracted = reader.read(sys.stdin.buffer.read(), pages)
    except UsageError as error:
        extracted = Extracted(refusal=error.cause)
    extracted.text = valid_unicode(extracted.text[: limits.TEXT + 1])
    extracted.left_out = list(map(valid_unicode, extracted.left_out))
    sys.stdout.buffer.write(msgspec.msgpack.encode(extracted))


if __name__ == "__main__":
    _main(*sys.argv[1:])
