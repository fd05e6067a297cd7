"""What ten times the input costs, below the limits

CPU time for a large input of each kind, and for one ten times its size.
"""

import asyncio
import copy
import io
import json
import os
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, redirect_stderr, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import docx
import openpyxl

from benchmarks.report import ratios, row, spread
from chatui.attachments.files import attach
from chatui.attachments.formats import office
from chatui.attachments.formats import pdf as pdf_format
from chatui.conversation.parts import from_text, render
from chatui.conversation.store import ConversationStore
from chatui.engine.prompt.template import CHATML, ChatTemplate
from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.files.text import write_text
from chatui.library.presets import parse_preset
from chatui.library.themes import load_themes
from chatui.protocol.dialogue import Turn
from chatui.protocol.reasoning import ReasoningSplitter
from chatui.render.markdown.layout import MarkdownLayout
from chatui.render.markdown.stream import TextStream
from chatui.render.palette import Palette
from chatui.serve.parameters import Defaults, read_request
from chatui.settings.config import Config, config_path
from chatui.transfer.reading import read_conversations
from chatui.tui.patches.keyboard import Parser
from tests.support.driver import running
from tests.support.media import pdf
from tests.support.rig import Rig
from tests.support.scripted import Scripted
from tests.support.servers.events import read_events

_LINE = "total = add(first, second)  # A line of code, with **stars** and `ticks`.\n"
Work = Callable[[], object]


def _text(size: int) -> str:
    return "".join(f"{n} {_LINE}" for n in range(size // (len(_LINE) + 6)))


def _file(text: str) -> Path:
    write_text(path := folders.data() / "input", text)
    return path


def _messages(count: int, first: str = "Hi") -> list[dict[str, str]]:
    texts = [first, *(f"{n} {_LINE}" for n in range(count - 1))]
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def _in_pieces(feed: Callable[..., object], data: str | bytes, size: int) -> Work:
    """Only the last result is kept, or collecting the others would be what is measured."""
    return lambda: deque((list(feed(data[at : at + size])) for at in range(0, len(data), size)), 1)


def _attachment(size: int) -> Work:
    path = _file(_text(size))
    return lambda: render(attach(from_text(f"Read @{path}")))


def _pdf(pages: int) -> Work:
    """In this process, so that its time is counted."""
    data = pdf(*[_LINE.replace("(", "").replace(")", "") * 20] * pages)
    return lambda: pdf_format.read(data, "")


def _saved(document: Any) -> Work:
    document.save(file := io.BytesIO())
    return lambda: office.read(file.getvalue())


def _word(paragraphs: int) -> Work:
    document = docx.Document()
    first = document.add_paragraph(_LINE, "List Number")._p
    for _ in range(paragraphs - 1):
        first.addnext(copy.deepcopy(first))
    return _saved(document)


def _sheet(rows: int) -> Work:
    book = openpyxl.Workbook()
    for number in range(rows):
        book.active.append([f"Part {number}", number, number / 7, None, "In store"])
    return _saved(book)


def _paste(size: int) -> Work:
    """From the terminal's bytes until it has been sent and shown."""
    keys = f"\x1b[200~{_text(size)}\x1b[201~"

    async def send() -> None:
        async with running(Scripted("Yes."), store=ConversationStore.in_memory()) as user:
            *_, (paste,) = _in_pieces(Parser().feed, keys, 4096)()
            await user.say(paste.text)

    return lambda: asyncio.run(send())


def _import(document: object) -> Work:
    path = _file(json.dumps(document))

    def work() -> None:
        with closing(ConversationStore.in_memory()) as store:
            store.add(read_conversations(path))

    return work


def _request(count: int) -> Work:
    body, menu = json.dumps({"messages": _messages(count + 1)}), Defaults()
    return lambda: read_request(json.loads(body), menu, chat=True)


def _template(count: int) -> Work:
    turns = [Turn("", m["role"], m["content"]) for m in _messages(count)]
    return lambda: ChatTemplate(CHATML, bos="", eos="").render("", turns, datetime.now())


def _markdown(text: str) -> Work:
    stream = TextStream(MarkdownLayout(80, Palette(load_themes().get("dusk"))))
    return lambda: (stream.feed(text), stream.lines())


def _config(count: int) -> Work:
    write_text(config_path(), "".join(f'[models."m{n}"]\ntmep = 1\n' for n in range(count)))
    return Config


def _refusal(rig: Rig, text: str) -> Work:
    def work() -> None:
        with suppress(ChatuiError):
            rig.say(rig.chat(max_tokens=0), f"{time.time()} {text}")

    return work


def _cases(rig: Rig) -> dict[str, tuple[int, Callable[[int], Work]]]:
    front = lambda n: "---\nstop:\n" + "  - word\n" * n + "---\n"  # noqa: E731
    return {
        "an attachment, bytes": (800_000, _attachment),
        "a PDF, pages": (150, _pdf),
        "a DOCX file, paragraphs": (2000, _word),
        "a spreadsheet, rows": (5000, _sheet),
        "a paste, bytes": (800_000, _paste),
        "too long a message, bytes": (800_000, lambda n: _refusal(rig, _text(n))),
        "the same, one letter": (800_000, lambda n: _refusal(rig, "a" * n)),
        "import, messages": (2000, lambda n: _import(_messages(n))),
        "import, namesakes": (
            300,
            lambda n: _import([[*_messages(2), *_messages(1, str(k))] for k in range(n)]),
        ),
        "a request, messages": (5000, _request),
        "a template, messages": (5000, _template),
        "Markdown, bytes": (20_000, lambda n: _markdown(_text(n))),
        "Markdown, nesting": (20_000, lambda n: _markdown("> - [*`_" * (n // 8))),
        "one server event, bytes": (
            800_000,
            lambda n: partial(read_events, b"data: " + b"x" * n + b"\n\n", 4096),
        ),
        "blank thinking, tokens": (
            10_000,
            lambda n: _in_pieces(ReasoningSplitter("<think>").feed, "a" + "\n" * n, 1),
        ),
        "front matter, values": (500, lambda n: lambda: parse_preset("", front(n), Path())),
        "config.toml, mistakes": (20, _config),
    }


def _milliseconds(prepare: Callable[[int], Work], size: int) -> float:
    with tempfile.TemporaryDirectory() as os.environ["CHATUI_HOME"]:
        work = prepare(size)
        began = time.process_time()
        work()
        return (time.process_time() - began) * 1000


def run(model: Path, rounds: int) -> None:
    with redirect_stderr(io.StringIO()):  # llama.cpp's log.
        rig = Rig(model, cache_disk=0)
    for name, (size, prepare) in _cases(rig).items():
        pairs = [[_milliseconds(prepare, size * k) for k in (1, 10)] for _ in range(rounds)]
        small, large = zip(*pairs, strict=True)
        row(f"{name}: {size:,}", f"{spread(small)} ms", f"{spread(ratios(large, small))} ×")
