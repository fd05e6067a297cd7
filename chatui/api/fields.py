"""What a script can read of a reply or a message."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec.structs import asdict

from chatui.chat.writing.reply import Reply
from chatui.completion.request import call_json, logprobs_json
from chatui.conversation import message as stored
from chatui.conversation.parts import Recalled

T = TypeVar("T")
Json = dict[str, Any]

UNWRITTEN = stored.Message(
    role="assistant", provenance=stored.Provenance(finish_reason="cancelled")
)
"""What a reply ends with if it is cancelled before it begins."""


class Message(NamedTuple):
    """`role` is user, assistant or tool. `kind` is message, summary_request or summary."""

    role: str
    text: str
    kind: str = "message"


class _Field(Generic[T]):
    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, reply: "ReplyFields | None", _: type) -> T:
        return self if reply is None else reply.as_json().get(self._name)  # type: ignore[return-value]


class ReplyFields:
    """Those of `chatui ask --json`."""

    text = _Field[str]()
    reasoning = _Field[str]()
    finish_reason = _Field[str]()
    prompt_tokens = _Field[int]()
    cached_tokens = _Field[int]()
    completion_tokens = _Field[int]()
    first_token_ms = _Field[float]()
    tokens_per_second = _Field[float]()
    speculated_tokens = _Field[int]()
    borrowed_tokens = _Field[int]()
    model = _Field[str]()
    adapters = _Field[list[Json]]()
    dropped_messages = _Field[int]()
    seed = _Field[int | None]()
    tool_calls = _Field[list[Json]]()
    recalled = _Field[list[Json]]()
    recalled_tokens = _Field[int]()
    logprobs = _Field[list[Json] | None]()

    def as_json(self) -> Json:
        """All of the fields."""
        raise NotImplementedError


def reply_json(reply: Reply, message: stored.Message, *, with_logprobs: bool) -> Json:
    """`message` is the one that it has ended with."""
    provenance = message.provenance
    assert provenance
    fields = {
        "text": message.text,
        "reasoning": message.reasoning,
        "finish_reason": provenance.finish_reason,
        **asdict(provenance.usage),
        "model": provenance.model,
        "adapters": [adapter.as_json() for adapter in provenance.adapters],
        "dropped_messages": reply.dropped_messages,
        "seed": provenance.seed,
        "tool_calls": _calls_json(reply),
        "recalled": passages_json(reply.passages),
        "recalled_tokens": reply.recalled_tokens,
    }
    return fields | {"logprobs": logprobs_json(reply.logprobs)} if with_logprobs else fields


def passages_json(passages: Sequence[Recalled]) -> list[Json]:
    return [{"source": passage.source, "text": passage.text} for passage in passages]


def _calls_json(reply: Reply) -> list[Json]:
    calls: list[Json] = []
    for message in reply.messages:
        calls += map(call_json, message.calls)
        if message.role == "tool":
            next(c for c in reversed(calls) if c["id"] == message.call_id)["result"] = message.text
    return calls
