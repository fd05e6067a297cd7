"""A message in a conversation's tree."""

import secrets
import time

from msgspec import Struct, field

from chatui.conversation.parts import Parts, content, render
from chatui.protocol.dialogue import Adapter, Role, Sampled, ToolCall, Turn
from chatui.protocol.messages import FinishReason, Usage
from chatui.settings import Sampling


def new_id() -> str:
    return secrets.token_hex(8)


class ComparisonEntry(Struct):
    """A reply's part in a comparison. Its rivals have the same `round`."""

    round: str
    system: str
    picked: bool = False


class Provenance(Struct, kw_only=True):
    """How a reply came to be. `finish_reason` is None while it is being written."""

    model: str = ""
    adapters: tuple[Adapter, ...] = ()
    sampling: Sampling | None = None
    seed: int | None = None
    finish_reason: FinishReason | None = None
    usage: Usage = Usage()
    thinking_s: float = 0.0
    entry: ComparisonEntry | None = None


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

    @property
    def text(self) -> str:
        return content(self.parts)

    @property
    def lacks_answer(self) -> bool:
        """Whether it is a reply with nothing but thinking."""
        return bool(self.reasoning) and not (self.parts or self.calls)

    @property
    def is_unfinished(self) -> bool:
        was_cut = self.provenance and self.provenance.finish_reason in (None, "length", "cancelled")
        return bool(was_cut) or self.lacks_answer

    def as_turn(self) -> Turn:
        said = (self.role, render(self.parts), self.reasoning, self.sampled)
        return Turn(self.id, *said, self.pinned, self.calls, self.call_id)
