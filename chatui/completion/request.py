"""One reply that belongs to no stored conversation, as the server and a batch ask for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time
from typing import Any

from msgspec.structs import replace

from chatui.conversation.message import new_id
from chatui.errors import UsageError
from chatui.protocol.dialogue import Adapter, Dialogue, TemplateOptions, Turn
from chatui.protocol.messages import (
    Candidate,
    Constraint,
    Delta,
    Event,
    Finished,
    Generate,
    TokenLogprobs,
    WasThinking,
)
from chatui.protocol.tools import (
    Definition,
    ToolCall,
    ToolChoice,
    encode_tools,
    read_choice,
    read_tools,
)
from chatui.settings import AnswerFormat, Decoding, Overrides, Reasoning, Sampling, resolve


def request_for(
    turns: Sequence[Turn],
    settings: Overrides,
    *,
    system: str = "",
    adapters: Sequence[Adapter] = (),
    constraint: Constraint | None = None,
    top_logprobs: int | None = None,
    raw: bool = False,
    lenient: bool = False,
    tools: Sequence[Definition] = (),
    tool_choice: ToolChoice | None = None,
) -> Generate:
    """Nobody is there to see turns being dropped, so a prompt that is too long is refused.

    If it is `lenient`, a reasoning effort that the template rejects is left out.
    """
    if not turns or turns[-1].role == "assistant":
        raise UsageError("The last message must be the user's, or a tool's.")
    reasoning = resolve(Reasoning, settings)
    options = TemplateOptions.of(reasoning, encode_tools(tools))
    dialogue = Dialogue(
        conversation=new_id(),
        is_stateless=True,
        system=system,
        turns=tuple(turns),
        adapters=tuple(adapters),
        options=replace(options, effort_is_optional=True) if lenient else options,
        raw=raw,
        date=datetime.combine(date.today(), time()),  # The same all day, so prefixes are shared.
    )
    constraint = constraint or Constraint.of(resolve(AnswerFormat, settings))
    return Generate(
        new_id(),
        dialogue,
        resolve(Sampling, settings),
        reasoning=reasoning,
        decoding=resolve(Decoding, settings),
        constraint=constraint,
        top_logprobs=top_logprobs,
        must_fit=True,
        tool_choice=tool_choice or ToolChoice(),
    )


def take_tools(
    fields: dict[str, Any], default: Sequence[Definition] = ()
) -> tuple[Sequence[Definition], ToolChoice]:
    """Removes the OpenAI API's three fields about tools, and gives what they ask for."""
    tools = read_tools(fields.pop("tools"), "tools") if "tools" in fields else default
    wanted = fields.pop("tool_choice", "auto")
    choice = read_choice(wanted, fields.pop("parallel_tool_calls", True), tools)
    return () if wanted == "none" else tools, choice


def call_json(call: ToolCall) -> dict[str, Any]:
    """As `ask --json` and a batch's rows have it."""
    return {"id": call.id, "name": call.name, "arguments": call.values() or {}}


@dataclass
class Completion:
    """Gathers a reply's events."""

    text: str = ""
    reasoning: str = ""
    logprobs: list[TokenLogprobs] = field(default_factory=list)
    finished: Finished = field(default_factory=lambda: Finished("", "cancelled"))

    def take(self, event: Event) -> None:
        if isinstance(event, Delta):
            self.text += event.text
            self.reasoning += event.reasoning
            self.logprobs += event.logprobs
        elif isinstance(event, WasThinking):
            self.text, self.reasoning = "", self.text.strip()
        elif isinstance(event, Finished):
            self.finished = event


def logprobs_json(every: Sequence[TokenLogprobs]) -> list[dict[str, Any]]:
    """As the OpenAI API has them. `bytes` is exact where a token is part of a character."""

    def entry(candidate: Candidate) -> dict[str, Any]:
        text = candidate.piece.decode(errors="replace")
        return {
            "token": text,
            "logprob": max(candidate.logprob, -9999.0),
            "bytes": list(candidate.piece),
        }

    return [
        entry(logprobs.chosen) | {"top_logprobs": list(map(entry, logprobs.top))}
        for logprobs in every
    ]
