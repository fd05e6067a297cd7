"""The typed parts that messages and drafts are made of, and the text that they stand for."""

import html
from collections.abc import Iterable
from typing import TypeGuard

from msgspec import Struct

from chatui.protocol.media import Embedded, MediaKind


class Text(Struct, frozen=True, tag="text"):
    """What a user typed, or a model or a tool wrote."""

    text: str

    @property
    def rendered(self) -> str:
        return self.text


class Document(Struct, frozen=True, tag="document"):
    """The text of an attached file. A long paste is a document with no name."""

    name: str
    text: str

    @property
    def lines(self) -> int:
        return self.text.count("\n") + 1

    @property
    def rendered(self) -> str:
        kind, name = ("file", f' name="{html.escape(self.name)}"') if self.name else ("paste", "")
        return f'<{kind}{name} lines="{self.lines}">\n{self.text}\n</{kind}>'


class Media(Struct, frozen=True, tag="media"):
    """A picture or a sound. A model that takes only text is given its name."""

    kind: MediaKind
    name: str
    data: bytes
    scanned: bool = False
    """Whether it is a page of a PDF, which a model that can't see does without."""

    @property
    def rendered(self) -> str:
        return f"[{self.kind}: {self.name}]"


class Recalled(Struct, frozen=True, tag="recalled"):
    """A passage from outside the context window that was added to a message."""

    source: str
    text: str

    @property
    def rendered(self) -> str:
        return f'<recalled source="{html.escape(self.source)}">\n{self.text}\n</recalled>'


Part = Text | Document | Media | Recalled
Parts = tuple[Part, ...]


def from_text(text: str) -> Parts:
    return (Text(text),) if text else ()


def is_plain(parts: Parts) -> TypeGuard[tuple[Text]]:
    """Whether it is one text and nothing else, as nearly every message is."""
    return len(parts) == 1 and isinstance(parts[0], Text)


def is_inline(part: Part) -> bool:
    """Whether it stands among the typed words, as a paste does. Other parts stand apart."""
    return isinstance(part, Text) or (isinstance(part, Document) and not part.name)


def render(parts: Parts) -> str:
    """The text that a model reads. A paste gets lines of its own, and a file a blank line."""
    if len(parts) == 1:
        return parts[0].rendered
    pieces: list[str] = []
    before = None
    for part in parts:
        text = part.rendered
        if before and not is_inline(before):
            pieces.append("\n\n")
        elif before and not (isinstance(before, Text) and isinstance(part, Text)):
            pieces.append("" if pieces[-1].endswith("\n") or text.startswith("\n") else "\n")
        pieces.append(text)
        before = part
    return "".join(pieces)


def embedded(parts: Parts) -> tuple[Embedded, ...]:
    """Its media, with the places of their names in what `render` gives."""
    found = []
    for index, part in enumerate(parts):
        if isinstance(part, Media):
            end = len(render(parts[: index + 1]))
            blank_line = 2 * (index + 1 < len(parts))
            start = end - len(part.rendered)
            found.append(Embedded(start, end + blank_line, part.kind, part.name, part.data))
    return tuple(found)


def content(parts: Parts) -> str:
    """The words and documents alone, as exports and the clipboard get them."""
    return (
        parts[0].text
        if is_plain(parts)
        else render(tuple(p for p in parts if isinstance(p, Text | Document)))
    )


def words(parts: Iterable[Part]) -> str:
    """What was typed, without any attachment."""
    texts = (part.text if isinstance(part, Text) else "" for part in parts)
    return "\n".join(text.strip("\n") for text in texts if text).strip()


def searchable(parts: Parts) -> str:
    """The words, and then each attachment's name and text."""
    if is_plain(parts):
        return parts[0].text
    attached = [
        f"{part.name}\n{part.text}" if isinstance(part, Document) else part.name
        for part in parts
        if isinstance(part, Document | Media)
    ]
    return "\n".join([words(parts), *attached])


def merged(parts: Iterable[Part]) -> Parts:
    """With neighbouring texts made one, and no empty text."""
    result: list[Part] = []
    for part in parts:
        if isinstance(part, Text) and result and isinstance(last := result[-1], Text):
            result[-1] = Text(last.text + part.text)
        elif part != Text(""):
            result.append(part)
    return tuple(result)


def join_drafts(*drafts: Parts) -> Parts:
    """One after another, with a blank line between them."""
    return merged([part for draft in drafts if draft for part in (Text("\n\n"), *draft)][1:])
