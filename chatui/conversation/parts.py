"""The typed parts that messages and drafts are made of, and the text that they stand for."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import PureWindowsPath
from typing import TypeGuard

from msgspec import Struct
from msgspec.structs import replace

from chatui.protocol.media import Embedded, MediaKind

CHAT = "chat"
AFTER_PASSAGES = "With that in mind, reply to this in your own words:"

_LEFT_OUT = "[Left out: "
_MOST_NAMED = 20
_SPEAKER = re.compile(r"(?m)^(User|Assistant|Tool \S+): ")


class Text(Struct, frozen=True, tag="text"):
    """What a user typed, or a model or a tool wrote."""

    text: str

    @property
    def rendered(self) -> str:
        return self.text


class Document(Struct, frozen=True, tag="document", omit_defaults=True):
    """The text of an attached file. A long paste is a document with no name."""

    name: str
    text: str
    for_recall: bool = False
    """Whether it is too large for the window, so that a model gets passages of it, or notes."""

    @classmethod
    def lacking(cls, left_out: Sequence[str], name: str, text: str = "") -> "Document":
        """With a last line that names what its file or folder has, and it hasn't."""
        named = [" ".join(each.split()) for each in left_out[:_MOST_NAMED]]
        if len(left_out) > len(named):
            named.append(f"and {len(left_out) - len(named):,} more")
        note = f"{_LEFT_OUT}{', '.join(named)}]" if named else ""
        return cls(name, "\n\n".join(filter(None, (text, note))))

    @property
    def left_out(self) -> str:
        last = self.text[self.text.rfind("\n") + 1 :]
        return last.removeprefix(_LEFT_OUT)[:-1] if last.startswith(_LEFT_OUT) else ""

    @property
    def lines(self) -> int:
        return self.text.count("\n") + 1

    @property
    def rendered(self) -> str:
        kind, name = ("file", f' name="{html.escape(self.name)}"') if self.name else ("paste", "")
        text = self.text
        if self.for_recall:
            note = f"\n{_LEFT_OUT}{self.left_out}]" if self.left_out else ""
            text = f"(Too long to show here.){note}"
        return f'<{kind}{name} lines="{self.lines}">\n{text}\n</{kind}>'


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


class Recalled(Struct, frozen=True, tag="recalled", omit_defaults=True):
    """A passage from outside the context window that was added to a message."""

    source: str
    text: str
    messages: tuple[str, ...] = ()
    """The ids of the messages that it quotes."""
    path: str = ""
    line: int = 0
    """Or the file that it quotes, and from which line if that is plain text."""
    is_notes: bool = False
    """Whether it is no quotation, but the model's own notes on the whole of a document."""

    @property
    def is_from_chat(self) -> bool:
        """Whether it quotes what was said, rather than an attachment or a file."""
        return bool(self.messages) and self.source.startswith(f"{CHAT}, ")

    @property
    def heading(self) -> str:
        if self.is_notes:
            return f"For background, notes from reading {self.source}:\n"
        if self.is_from_chat:
            date = self.source.removeprefix(f"{CHAT}, ")
            return f"For background, from our chat{f' on {date}' if date[:1].isdigit() else ''}:\n"
        return f"For background, from {self.source}:\n"

    @property
    def as_prose(self) -> str:
        if not self.is_from_chat:
            return self.text
        start, *pieces = _SPEAKER.split(self.text)
        lines = [
            f'The {speaker[0].lower()}{speaker[1:]} said "{said.strip()}"'
            for speaker, said in zip(pieces[::2], pieces[1::2], strict=True)
        ]
        return "\n".join(filter(None, [start.strip(), *lines]))

    @property
    def rendered(self) -> str:
        return render_passages((self,))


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
    for part, text in _rendered(parts):
        if before and not is_inline(before):
            pieces.append("\n\n")
        elif before and not (isinstance(before, Text) and isinstance(part, Text)):
            pieces.append("" if pieces[-1].endswith("\n") or text.startswith("\n") else "\n")
        pieces.append(text)
        before = part
    return "".join(pieces)


def _rendered(parts: Parts) -> Iterator[tuple[Part, str]]:
    for kind, run in groupby(parts, type):
        if kind is Recalled:
            passages = recalled(run)
            yield passages[0], render_passages(passages)
        else:
            yield from ((part, part.rendered) for part in run)


def render_passages(passages: Iterable[Recalled]) -> str:
    """As prose: small models go on with anything that looks like tags or a transcript.

    It names a source once, since labels take from the passages' budget.
    """
    text = "\n\n".join(
        heading + "\n".join(passage.as_prose for passage in group)
        for heading, group in groupby(passages, lambda passage: passage.heading)
    )
    return f"{text.replace(AFTER_PASSAGES, '…')}\n\n{AFTER_PASSAGES}"


def recalled(parts: Iterable[Part]) -> list[Recalled]:
    return [part for part in parts if isinstance(part, Recalled)]


def with_passages(parts: Parts, passages: Iterable[Recalled] = ()) -> Parts:
    """In place of any that it had. They follow the attachments, which are then read only once."""
    own = [part for part in parts if not isinstance(part, Recalled)]
    at = max((n for n, part in enumerate(own, 1) if not isinstance(part, Text)), default=0)
    return (*own[:at], *passages, *own[at:])


def embedded(parts: Parts) -> tuple[Embedded, ...]:
    """Its media, with the places of their names in what `render` gives."""
    found = []
    for index, part in enumerate(parts):
        if isinstance(part, Media):
            end = len(render(parts[: index + 1]))
            blank_line = 2 if index + 1 < len(parts) else 0
            start = end - len(part.rendered)
            found.append(Embedded(start, end + blank_line, part.kind, part.name, part.data))
    return tuple(found)


def content(parts: Parts) -> str:
    """The words and documents alone, as exports and the clipboard get them."""
    if is_plain(parts):
        return parts[0].text
    return render(tuple(part for part in whole(parts) if isinstance(part, Text | Document)))


def whole(parts: Parts) -> Parts:
    """With all of the text of a document that is kept for recall."""
    return tuple(Document(p.name, p.text) if isinstance(p, Document) else p for p in parts)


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


def marked_for_recall(parts: Parts, documents: Iterable[Part]) -> Parts:
    chosen = set(documents)
    return tuple(
        Document(part.name, part.text, True)
        if isinstance(part, Document) and part in chosen
        else part
        for part in parts
    )


def basis_of(question: Iterable[Part]) -> str:
    """How much of a document that is larger than the window an answer to it is drawn from."""
    passages = recalled(question)
    if passages and passages[0].is_notes:
        return f"from {passages[0].source}"
    attached = [part for part in passages if part.messages and not part.is_from_chat]
    names = dict.fromkeys(part.source.partition(", ")[0] for part in attached)
    return f"from passages of {', '.join(names)}" if names else ""


def what_is_left_out(parts: Parts) -> str:
    """A line for each attachment that the model doesn't get whole."""
    partial = (part for part in parts if isinstance(part, Document) and part.name and part.left_out)
    return "\n".join(f"Left out of {part.name}: {part.left_out}." for part in partial)


def without_folders(parts: Parts) -> Parts:
    """With no sign of where on the user's machine its attachments and passages lie."""

    def bare(name: str) -> str:
        is_absolute = name.startswith(("/", "~")) or PureWindowsPath(name).is_absolute()
        return PureWindowsPath(name).name if is_absolute else name

    def without_folder(part: Part) -> Part:
        if isinstance(part, Recalled):
            start = "all of " if part.is_notes else ""
            return replace(part, source=start + bare(part.source.removeprefix(start)), path="")
        return part if isinstance(part, Text) else replace(part, name=bare(part.name))

    return tuple(map(without_folder, parts))
