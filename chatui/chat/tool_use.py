"""The tools that a conversation has switched on, and the running of a reply's calls."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from chatui import limits
from chatui.backends import outcome
from chatui.chat import events
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message, RunState, ToolRun, new_id
from chatui.conversation.parts import from_text
from chatui.errors import ChatuiError
from chatui.files.text import valid_unicode
from chatui.models.pool import Model
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import MOST_CHARACTERS_PER_TOKEN, NOT_RUN
from chatui.protocol.messages import Count, Counted
from chatui.protocol.tools import ToolCall, encode_tools
from chatui.tools import Tool
from chatui.tools.toolbox import Toolbox

_INTERRUPTED = "This call was interrupted. It may or may not have had its effect."
_UNKNOWN_WINDOW, _CHARACTERS_PER_TOKEN = 32_768, 3


class Verdict(NamedTuple):
    allowed: bool
    always: bool = False
    reason: str = ""


Approve = Callable[[Tool], Awaitable[Verdict]]


class ToolUse:
    def __init__(self, toolbox: Toolbox, tell: Callable[[events.SessionEvent], object]) -> None:
        self.toolbox, self._tell = toolbox, tell
        self.approve: Approve | None = None
        """Asks the user. Without it, a call that no flag allows is left to the caller."""
        self.result: Message | None = None
        """Of the call that is being asked about, or run."""
        self._task: asyncio.Task[None] | None = None
        self._told: set[str] = set()

    def patterns(self, conversation: Conversation) -> tuple[str, ...]:
        return (*self.toolbox.switched_on, *conversation.tools)

    def switch(self, conversation: Conversation, tool: Tool, *, on: bool) -> None:
        def without(patterns: tuple[str, ...]) -> tuple[str, ...]:
            others = self.toolbox.known([each for each in patterns if tool.matches(each)])
            kept = (each for each in patterns if not tool.matches(each))
            return (*kept, *(other.path for other in others if other != tool))

        conversation.tools = (*without(conversation.tools), *[tool.path] * on)
        if not on:
            self.toolbox.switched_on = without(self.toolbox.switched_on)
            conversation.approved_tools = tuple(set(conversation.approved_tools) - {tool.approval})

    def switch_all_off(self, conversation: Conversation) -> None:
        conversation.tools = conversation.approved_tools = self.toolbox.switched_on = ()

    def runs_unasked(self, conversation: Conversation, tool: Tool) -> bool:
        """An approval that was given in the chat holds only in the chat."""
        is_approved = bool(self.approve) and tool.approval in conversation.approved_tools
        return is_approved or any(map(tool.matches, self.toolbox.flags.allowed))

    async def offer(self, conversation: Conversation, model: Model) -> str:
        """The tools as a request carries them. What is amiss is told once."""
        tools, problems = await self.toolbox.find(self.patterns(conversation))
        offered = [tool.definition | {"name": name} for name, tool in tools.items()]
        offered += self.toolbox.flags.declared
        if len(offered) > limits.TOOLS:
            raise ChatuiError(f"{len(offered):,} tools are on, and the limit is {limits.TOOLS}.")
        notices = [str(problem) for problem in problems]
        if offered and model.info and not model.info.knows_tools:
            notices.append(
                f"{model.info.name}'s chat template has no tool calls, so the system prompt "
                "explains them. The model may use them poorly."
            )
        if new := [notice for notice in notices if notice not in self._told]:
            self._tell(events.Warned("\n".join(new)))
        self._told = set(notices)
        return encode_tools(offered)

    def retell(self) -> None:
        """Have the next `offer` say again what is amiss."""
        self._told.clear()

    async def run(self, conversation: Conversation, calls: list[ToolCall], model: Model) -> bool:
        """Add a result for each call. False if one was stopped, or is left to the caller."""
        tools = (await self.toolbox.find(self.patterns(conversation)))[0]
        declared, is_complete = [tool["name"] for tool in self.toolbox.flags.declared], True
        for call in calls:
            tool = tools.get(call.name)
            is_left = tool and not (self.approve or self.runs_unasked(conversation, tool))
            if is_left or call.name in declared:
                is_complete = False
                continue
            run = ToolRun(tool.path if tool else call.name, call.arguments, "asking")
            result = Message(role="tool", parts=from_text(NOT_RUN), call_id=call.id, run=run)
            self.result = conversation.append(result)
            task = self._task = asyncio.create_task(self._run(conversation, result, call, tool))
            try:
                await asyncio.wait([task])
                task.cancelled() or task.result()
                run.shown = await _fitting(result.text, model, len(calls))
            finally:
                task.cancel()
                self.result = self._task = None
                state = "stopped" if run.state in ("asking", "running") else run.state
                self._note(conversation, result, state, result.text)
            if task.cancelled():
                return False
        return is_complete

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(
        self, conversation: Conversation, result: Message, call: ToolCall, tool: Tool | None
    ) -> None:
        if tool is None or (arguments := call.values()) is None:
            why = "Its arguments are not a JSON object." if tool else "There is no such tool."
            return self._note(conversation, result, "failed", f"Error: {why}")
        if self.approve and not self.runs_unasked(conversation, tool):
            self._note(conversation, result, "asking", NOT_RUN)
            if not (verdict := await self.approve(tool)).allowed:
                refusal = f"The user refused this call. {verdict.reason}".strip()
                return self._note(conversation, result, "refused", refusal)
            conversation.approved_tools += (tool.approval,) * verdict.always
            if not any(map(tool.matches, self.patterns(conversation))):
                return self._note(
                    conversation, result, "refused", "The tool has been switched off."
                )
        self._note(conversation, result, "running", _INTERRUPTED)
        began = time.monotonic()
        state: RunState = "done"
        try:
            if not (server := self.toolbox.servers.get(tool.server)):
                raise ChatuiError(f"The server {tool.server} has been removed.")
            text = await server.call(tool.name, arguments)
        except ChatuiError as error:
            state, text = "failed", f"Error: {error.cause}"
        finally:
            assert result.run
            result.run.seconds = time.monotonic() - began
        if len(text) > limits.TEXT:
            state, text = "failed", f"Error: {limits.exceeded('The result', limits.TEXT).cause}"
        return self._note(conversation, result, state, text)

    def _note(
        self, conversation: Conversation, result: Message, state: RunState, text: str
    ) -> None:
        assert result.run
        is_new = result.run.state != state or state == "asking"
        result.run.state, result.parts = state, from_text(valid_unicode(text))
        conversation.messages.touch(result)
        conversation.save()
        self._tell(events.ToolChanged(result) if is_new else events.Progressed())


def unanswered(conversation: Conversation) -> list[ToolCall]:
    """The last reply's calls that have no result."""
    answered = set()
    for message in reversed(conversation.messages):
        if message.role != "tool":
            return [call for call in message.calls if call.id not in answered]
        answered.add(message.call_id)
    return []


async def _fitting(text: str, model: Model, calls: int) -> int | None:
    """How many characters of a result leave room for the others and for an answer. None for all."""
    budget = ((model.info and model.info.window) or _UNKNOWN_WINDOW) // (2 + calls)
    length = min(len(text), budget * _CHARACTERS_PER_TOKEN)
    if model.can(Capability.TOKENIZE) and len(text.encode()) > budget:
        with suppress(ChatuiError):  # The next request meets the same failure, and reports it.
            tried = min(len(text), budget * MOST_CHARACTERS_PER_TOKEN)
            while True:
                request = Count(new_id(), (text[:tried],))
                if (tokens := (await outcome(model.backend, request, Counted)).counts[0]) <= budget:
                    break
                tried = tried * budget // tokens
            length = tried
    return length if length < len(text) else None
