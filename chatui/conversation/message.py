"""A message in a conversation's tree."""

import secrets
import time
from typing import Any, Literal

from msgspec import Struct, field

from chatui.conversation.parts import Parts, content, embedded, render, searchable
from chatui.protocol.dialogue import Adapter, Role, Sampled, Turn
from chatui.protocol.messages import FinishReason, Usage
from chatui.protocol.tools import ToolCall

MessageKind = Literal["message", "summary_request", "summary"]


def new_id() -> str:
    return secrets.token_hex(8)


class ComparisonEntry(Struct):
    """A reply's part in a comparison. Its rivals have the same `round`."""

    round: str
    system: str
    picked: bool = False
    tied: bool = False


class Provenance(Struct, kw_only=True):
    """How a reply came to be. `finish_reason` is None while it is being written."""

    model: str = ""
    adapters: tuple[Adapter, ...] = ()
    sampling: dict[str, Any] | None = None
    """The sampling and reasoning settings, by name."""
    seed: int | None = None
    finish_reason: FinishReason | None = None
    usage: Usage = Usage()
    thinking_s: float = 0.0
    entry: ComparisonEntry | None = None
    unasked: bool = False
    """Whether it is a summary that the chat wrote by itself."""


RunState = Literal["asking", "running", "done", "failed", "refused", "stopped"]


class ToolRun(Struct):
    """How a tool's result came to be. One that is stored as asking or running was interrupted."""

    tool: str
    arguments: str
    state: RunState
    seconds: float = 0.0
    shown: int | None = None
    """If the result is too large for the window, how many of its characters the model gets."""


class Message(Struct, kw_only=True):
    id: str = field(default_factory=new_id)
    parent: str | None = None
    role: Role
    parts: Parts = ()
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """The call that a tool's message answers."""
    created: float = field(default_factory=time.time)
    pinned: bool = False
    sampled: Sampled | None = None
    provenance: Provenance | None = None
    run: ToolRun | None = None
    kind: MessageKind = "message"
    copy_of: str | None = None
    """The id of the original, if an edit of an earlier message has copied this one."""

    @property
    def text(self) -> str:
        return content(self.parts)

    @property
    def searchable(self) -> str:
        return searchable(self.parts) + "".join(f"\n{c.name} {c.arguments}" for c in self.calls)

    @property
    def original(self) -> str:
        """An id that a message shares with all of its copies."""
        return self.copy_of or self.id

    @property
    def is_being_written(self) -> bool:
        """It is also true of a reply whose writer has crashed."""
        return self.provenance is not None and self.provenance.finish_reason is None

    @property
    def lacks_answer(self) -> bool:
        """Whether it is a reply with nothing but thinking."""
        return bool(self.reasoning) and not (self.parts or self.calls)

    @property
    def is_unfinished(self) -> bool:
        was_cut = self.provenance and self.provenance.finish_reason not in ("stop", "tool_calls")
        return bool(was_cut) or self.lacks_answer

    def as_turn(self) -> Turn:
        text = render(self.parts)
        if self.run and self.run.shown is not None:
            rest = len(text) - self.run.shown
            text = f"{text[: self.run.shown]}\n[Cut to fit: {rest:,} more characters are left out.]"
        return Turn(
            self.id,
            self.role,
            text,
            reasoning=self.reasoning,
            sampled=self.sampled,
            pinned=self.pinned,
            calls=self.calls,
            call_id=self.call_id,
            media=embedded(self.parts),
        )
