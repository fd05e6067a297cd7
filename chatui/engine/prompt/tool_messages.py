"""Puts tools, calls and results into the shape that a chat template can render."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from chatui.engine.calls.syntax import HERMES, CallSyntax
from chatui.files.fingerprints import digest
from chatui.protocol.dialogue import Turn
from chatui.protocol.tools import ToolCall

Message = dict[str, Any]

SAMPLE_ROUND = (
    Turn("", "user", "QUESTION"),
    Turn("", "assistant", "", calls=(ToolCall("idaaaaaa1", "name_a", '{"key_a": "value_a"}'),)),
    Turn("", "tool", "OUTCOME", call_id="idaaaaaa1"),
)


@dataclass(frozen=True)
class CallSupport:
    """What a template does by itself. For the rest, we write plain text in Hermes' style."""

    syntax: CallSyntax = HERMES
    renders_calls: bool = False

    def instructions(self, tools: str) -> str:
        """For the system prompt, where the template doesn't list the tools."""
        listed = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in json.loads(tools))
        return (
            f"You can call these tools:\n<tools>\n{listed}\n</tools>\n\n"
            f"To call one, write this and then wait for its result:\n{self.syntax.example()}"
        )

    def messages(self, turns: Sequence[Turn]) -> list[Message]:
        """Each call in `turns` is followed by its result."""
        messages: list[Message] = []
        for index, turn in enumerate(turns):
            message = {"role": turn.role, "content": turn.text}
            message |= {"reasoning_content": turn.reasoning} if turn.reasoning else {}
            if turn.calls:
                results = turns[index + 1 : index + 1 + len(turn.calls)]
                write = self._native if self.renders_calls else self._plain
                messages += write(message, turn, results)
            elif turn.role == "user" and messages and messages[-1]["role"] == "user":
                messages[-1]["content"] += f"\n\n{turn.text}"  # After results in plain text.
            elif turn.role != "tool":
                messages.append(message)
        return messages

    def _native(self, message: Message, turn: Turn, results: Sequence[Turn]) -> Iterator[Message]:
        calls = []
        answers = []
        for call, result in zip(turn.calls, results, strict=True):
            id = call.id if re.fullmatch("[A-Za-z0-9]{9}", call.id) else digest(call.id)[:9]
            function = {"name": call.name, "arguments": call.values() or {}}
            calls.append({"id": id, "type": "function", "function": function})
            answers.append(
                {"role": "tool", "tool_call_id": id, "name": call.name, "content": result.text}
            )
        size = len(calls) if self.syntax.separator else 1
        for at in range(0, len(calls), size):
            yield message | {"tool_calls": calls[at : at + size]}
            yield from answers[at : at + size]
            message = {"role": "assistant", "content": ""}

    def _plain(self, message: Message, turn: Turn, results: Sequence[Turn]) -> Iterator[Message]:
        calls = (
            f"{HERMES.opening}{call.name}{HERMES.middle}{call.arguments}{HERMES.closing}"
            for call in turn.calls
        )
        yield message | {"content": "\n".join(filter(None, [turn.text, *calls]))}
        answers = (f"<tool_response>\n{result.text}\n</tool_response>" for result in results)
        yield {"role": "user", "content": "\n".join(answers)}
