"""A conversation as a model is given it, and the rules for that which every backend shares."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from chatui.protocol.media import Embedded, not_taken
from chatui.protocol.tools import ToolCall
from chatui.settings import Reasoning

MOST_CHARACTERS_PER_TOKEN = 12
"""No ordinary text averages more, so what is longer can be left out of a window uncounted."""

NOT_RUN = "This call was not run."
_DROPPED = "[This result no longer fits the context window.]"
_CHARACTERS_FOR_MEDIA = 200
"""A message that is shortened to fewer loses its pictures and sounds."""
_BOUNDARIES = [re.compile(each) for each in (r"\n+", r"[.!?] |[。！？]", " ")]

Role = Literal["user", "assistant", "tool"]
AdapterKind = Literal["lora", "control"]


class Adapter(Struct, frozen=True):
    """A LoRA adapter or a control vector, and how strongly it applies. Engines get only GGUFs."""

    path: str
    name: str
    kind: AdapterKind = "lora"
    scale: float = 1.0
    layers: tuple[int, int] | None = None
    """The first and last that a control vector steers, or None for all."""
    digest: str = ""
    """Of its content when it was last used. A server's adapter has none."""
    follows: bool = False
    """Whether each new checkpoint of its training run takes its place."""

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, "scale": self.scale, "digest": self.digest}


class Sampled(Struct, frozen=True):
    """A reply's token ids as they were sampled, which its text may not tokenize back to."""

    vocabulary: str
    tokens: tuple[int, ...]


class Turn(Struct, frozen=True):
    """A message as a prompt needs it, with its parts rendered to the text that the model reads."""

    id: str
    role: Role | Literal["system"]
    """Only a request to `serve` can have a system message after the first."""
    text: str
    reasoning: str = ""
    sampled: Sampled | None = None
    pinned: bool = False
    """True for every turn of a pinned exchange."""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """The call that a tool's message answers."""
    media: tuple[Embedded, ...] = ()

    def pieces(self, kinds: Collection[str]) -> list[str | Embedded]:
        """Its text, with the media of those kinds in their places."""
        pieces: list[str | Embedded] = []
        at = 0
        for each in self.media:
            if each.kind in kinds:
                pieces = [*pieces, self.text[at : each.start], each]
                at = each.end
        return [piece for piece in (*pieces, self.text[at:]) if piece]

    def after(self, text: str) -> "Turn":
        """With that text before its own."""
        by = len(text)
        media = tuple(replace(m, start=m.start + by, end=m.end + by) for m in self.media)
        return replace(self, text=text + self.text, media=media)

    def as_chat_message(self) -> dict[str, Any]:
        """In the shape that chat templates and the OpenAI API share."""
        message: dict[str, Any] = {"role": self.role, "content": self.text}
        if self.calls:
            message["tool_calls"] = [call.as_api() for call in self.calls]
        return message | ({"tool_call_id": self.call_id} if self.call_id else {})


class Cut(Struct, frozen=True):
    """How much of its own beginning a reply lost by outgrowing the window."""

    message: str
    tokens: int
    text: int
    reasoning: int


class Shortened(Struct, frozen=True):
    """The latest exchange didn't fit, so each of its messages keeps only its last `characters`."""

    exchange: str
    """The id of its first message."""
    characters: int

    def start_in(self, turn: Turn) -> int:
        """Where the part that stays begins: at a line, a sentence or a word, if one is near."""
        start = max(0, len(turn.text) - self.characters)
        near = start + min(200, self.characters // 4)
        found = (boundary.search(turn.text, start, near) for boundary in _BOUNDARIES)
        if start and (boundary := next(filter(None, found), None)):
            start = boundary.end()
        keeps_media = self.characters > _CHARACTERS_FOR_MEDIA
        lost = (media.end for media in turn.media if media.start < start or not keeps_media)
        return max([start, *lost])

    def of(self, turn: Turn) -> Turn:
        """It gets no mark of its loss, since a model would imitate that."""
        start = self.start_in(turn)
        kept = (m for m in turn.media if m.start >= start)
        media = tuple(replace(m, start=m.start - start, end=m.end - start) for m in kept)
        return replace(turn, text=turn.text[start:], reasoning="", media=media)


class Note(Struct, frozen=True, array_like=True):
    """A sentence that the user typed, which can stay when the rest of its exchange leaves."""

    message: str
    number: int
    sentences: int
    """How many that message has."""
    text: str
    weight: int
    place: int
    """How many of the dialogue's turns come before its message."""


class Window(Struct, frozen=True):
    """What the model sees: the system prompt, notes, pinned exchanges, and all from `start` on."""

    size: int = 0
    start: str | None = None
    cut: Cut | None = None
    due: str | None = None
    """Where the next request must move `start` to, for recalled passages or after a summary."""
    summary: str | None = None
    """The request for the summary that stands in for what lies before `start`."""
    shortened: Shortened | None = None
    noted: tuple[str, ...] = ()
    """The messages that have left, and whose typed words the model still has."""
    partly_noted: tuple[str, ...] = ()

    def renamed(self, new_id: Callable[[str], str | None]) -> "Window":
        """For copies of its messages. `new_id` gives None for one that has no copy."""
        start, due, summary = (old and new_id(old) for old in (self.start, self.due, self.summary))
        message = self.cut and new_id(self.cut.message)
        cut = replace(self.cut, message=message) if self.cut and message else None
        exchange = self.shortened and new_id(self.shortened.exchange)
        shortened = (
            replace(self.shortened, exchange=exchange) if self.shortened and exchange else None
        )
        noted = tuple(filter(None, map(new_id, self.noted)))
        partly_noted = tuple(filter(None, map(new_id, self.partly_noted)))
        return Window(self.size, start, cut, due, summary, shortened, noted, partly_noted)


class TemplateOptions(Struct, frozen=True):
    """What a chat template is told besides the messages."""

    thinking: bool | None = None
    """None leaves it to the template."""
    effort: str = ""
    kwargs: str = ""
    """A JSON object."""
    effort_is_optional: bool = False
    """Whether a level that the template rejects is left out, rather than being an error."""
    tools: str = ""
    """As `encode_tools` gives them."""

    @classmethod
    def of(cls, reasoning: Reasoning, tools: str = "") -> "TemplateOptions":
        return cls(
            thinking=reasoning.thinking,
            effort=reasoning.effort,
            kwargs=reasoning.chat_template_kwargs,
            effort_is_optional=reasoning.effort == "none",  # Only some templates know that level.
            tools=tools,
        )


class Dialogue(Struct, frozen=True, kw_only=True):
    """A conversation's window. `turns` holds no message that has already left it."""

    conversation: str
    is_persistent: bool = False
    """Whether the conversation is stored, and so likely to be reopened."""
    is_stateless: bool = False
    """Whether its ids are new with each request, so that it is known again only by its words."""
    revision: int = 0
    """Changes when messages are deleted."""
    system: str
    turns: tuple[Turn, ...]
    notes: tuple[Note, ...] = ()
    """Of its turns, and the best of those that have left."""
    window: Window = Window()
    adapters: tuple[Adapter, ...] = ()
    options: TemplateOptions = TemplateOptions()
    raw: bool = False
    """Whether the last turn is the whole prompt, with no template."""
    # Templates that print the date get this one, so that the cache outlives midnight.
    date: datetime

    @property
    def preamble(self) -> str:
        """All that a prompt has before its messages."""
        return self.system + self.options.tools


def exchanges(turns: Sequence[Turn]) -> list[list[Turn]]:
    """Each question with its replies. They leave the window together, or are pinned together."""
    groups: list[list[Turn]] = []
    for turn in turns:
        # A reply whose question was deleted may follow a pinned exchange that it isn't part of.
        if turn.role == "user" or not groups or groups[-1][-1].pinned > turn.pinned:
            groups.append([])
        groups[-1].append(turn)
    return groups


def count_before(groups: Sequence[Sequence[Turn]], message: str | None) -> int:
    """How many exchanges come before the one that starts with it; 0 if none does."""
    return next((count for count, turns in enumerate(groups) if turns[0].id == message), 0)


def is_pinned(exchange: Sequence[Turn]) -> bool:
    return any(turn.pinned for turn in exchange)


def alternating(turns: Sequence[Turn], *, bridged: bool = False) -> list[Turn]:
    """User first, then turn about, with no empty reply: many templates refuse anything else.

    Each tool call is followed by its result. If `bridged`, a made-up reply stands between a result
    and the user's next message. A model may imitate that, so it is for templates that demand one.
    """
    merged: list[Turn] = []
    for turn in with_results(turns):
        if turn.role == "assistant" and not (turn.text.strip() or turn.calls):
            continue
        if bridged and merged and merged[-1].role == "tool" and turn.role == "user":
            merged.append(Turn("", "assistant", "…"))
        if merged and merged[-1].role == turn.role != "tool" and not merged[-1].calls:
            first = merged[-1]
            both = turn.after(f"{first.text}\n\n")
            merged[-1] = replace(
                first, text=both.text, calls=turn.calls, media=first.media + both.media
            )
        else:
            merged.append(turn)
    return merged if merged and merged[0].role == "user" else [Turn("", "user", ""), *merged]


def with_results(turns: Sequence[Turn]) -> Iterator[Turn]:
    """A call that was never run gets a result that says so, and a result without its call goes."""
    for index, turn in enumerate(turns):
        if turn.role != "tool":
            yield turn
        if turn.calls:
            after = (turns[at] for at in range(index + 1, len(turns)))
            results = list(takewhile(lambda each: each.role == "tool", after))
            for call in turn.calls:
                result = next((each for each in results if each.call_id == call.id), None)
                yield result or Turn("", "tool", NOT_RUN, call_id=call.id)
                results = [each for each in results if each is not result]


def refuse_untaken_media(turns: Sequence[Turn], takes: Collection[str], model: str) -> None:
    """A tool's picture is left as its name, since an agent can't take that result back."""
    for media in (each for turn in turns if turn.role != "tool" for each in turn.media):
        if media.kind not in takes:
            raise not_taken(media.kind, media.name, model)


def without_oldest_result(exchange: Sequence[Turn]) -> list[Turn] | None:
    """For when a turn's own tool rounds outgrow the window. Only the last result always stays."""
    for index, turn in enumerate(exchange[:-1]):
        if turn.role == "tool" and len(turn.text) > len(_DROPPED):
            return [*exchange[:index], replace(turn, text=_DROPPED), *exchange[index + 1 :]]
    return None
