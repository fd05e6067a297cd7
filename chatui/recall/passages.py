"""Cuts documents and exchanges into passages, each short enough for several to be recalled."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from chatui.conversation.message import Message
from chatui.conversation.parts import CHAT, Document, Media, Recalled, words
from chatui.conversation.record import is_dated

SIZE = 700
"""In bytes of UTF-8, which follow the number of tokens better than characters do."""

_BREAKS = [re.compile(p) for p in (r"\n\s*\n", r"\n", r"[.!?]\s|[。！？]", r"\s", r"(?s).{1,32}")]
_HEADING = re.compile(r"(?m)^#{1,6} +(.{1,200})")
_PAGE = re.compile(r"(?m)^\[Page (\d+)\]$")
_PROSE = (".md", ".markdown", ".mdx", ".txt", ".docx", ".ipynb", ".qmd", ".rmd")


class Passage(NamedTuple):
    part: Recalled
    words: str
    """What it is found by: its text without our labels, and any title that it stands under."""


def split(text: str, size: int = SIZE, level: int = 0) -> Iterator[str]:
    """Pieces that add up to the text: whole paragraphs, or else lines, sentences or words."""
    if len(text.encode()) <= size or level == len(_BREAKS):
        yield text
        return
    piece = ""
    length = 0
    start = 0
    for end in (*(found.end() for found in _BREAKS[level].finditer(text)), len(text)):
        more = text[start:end]
        start = end
        added = len(more.encode())
        if added > size:  # A heading or a short paragraph stays with what follows it.
            *whole, piece = split(piece + more, size, level + 1)
            yield from whole
            length = len(piece.encode())
        elif length + added > size:
            yield piece
            piece = more
            length = added
        else:
            piece = piece + more
            length = length + added
    yield piece


def of_document(document: Document, origin: Recalled) -> Iterator[Passage]:
    """None crosses a heading or a page. Each is like `origin`, with its place before the source."""
    text = document.text
    name = document.name or "a paste"
    has_pages = bool(_PAGE.match(text))
    marks = _PAGE if has_pages else _HEADING if name.lower().endswith(_PROSE) else None
    starts = [(0, ""), *((m.start(), m[1]) for m in (marks.finditer(text) if marks else ()))]
    line = 1
    for (start, mark), (end, _) in zip(starts, [*starts[1:], (len(text), "")], strict=True):
        section = text[start:end].partition("\n")[2] if has_pages else text[start:end]
        for piece in split(section):
            first = line + len(piece) - len(piece.lstrip("\n"))
            line += piece.count("\n")
            if (shown := piece.strip("\n").rstrip()) and not (mark and _HEADING.fullmatch(shown)):
                last = first + shown.count("\n")
                place = f"line {first}" if first == last else f"lines {first}-{last}"
                source = [name, f"page {mark}" if has_pages else place, origin.source]
                part = replace(origin, source=", ".join(filter(None, source)), text=shown)
                title = re.sub(r"^.*/|\.\w+$", "", document.name)
                title += f" page {mark}" if has_pages else f" {mark}"
                yield Passage(replace(part, line=0 if has_pages else first), f"{title}\n{shown}")


def of_exchange(messages: Sequence[Message]) -> Iterator[Passage]:
    """A short one is a single passage, since a question and its answer explain each other."""
    date = date_of(messages[0])
    lines = list[str]()
    said = list[str]()
    ids = list[str]()

    def gathered() -> Passage:
        return Passage(Recalled(f"{CHAT}, {date}", "\n".join(lines), tuple(ids)), "\n".join(said))

    for message in (message for message in messages if message.kind == "message"):
        for part in message.parts:
            if isinstance(part, Document):
                yield from of_document(part, Recalled(date, "", (message.id,)))
        speaker = f"Tool {message.run.tool}" if message.run else message.role.capitalize()
        names = [part.rendered for part in message.parts if isinstance(part, Media)]
        for piece in filter(None, map(str.strip, split(" ".join([*names, words(message.parts)])))):
            if said and len("".join([*said, piece]).encode()) > SIZE * 1.25:
                yield gathered()
                lines = []
                said = []
                ids = []
            lines.append(f"{speaker}: {piece}")
            said.append(piece)
            ids.append(message.id)
    if said:
        yield gathered()


def date_of(message: Message) -> str:
    is_known = is_dated(message.created)
    return f"{datetime.fromtimestamp(message.created):%Y-%m-%d}" if is_known else "undated"
