"""The tools that a conversation has switched on, and the running of a reply's calls."""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

from chatui import limits
from chatui.backends import outcome
from chatui.chat.events import Events, Progressed, ToolChanged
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
from chatui.tools.builtin import is_private
from chatui.tools.toolbox import Toolbox

_INTERRUPTED = "This call was interrupted. It may or may not have had its effect."
_WINDOW_ASSUMED_FOR_RESULTS = 32_768
_CHARACTERS_PER_TOKEN = 3


class Verdict(NamedTuple):
    allowed: bool
    always: bool = False
    reason: str = ""


class ToolUse:
    """Where nobody `can_be_asked`, a call that no flag allows is left to the caller."""

    def __init__(
        self, toolbox: Toolbox, conversation: Conversation, events: Events, *, can_be_asked: bool
    ) -> None:
        self.toolbox = toolbox
        self.flagged = toolbox.flagged
        """Patterns of the tools that flags have switched on, and that are still on in this chat."""
        self.result: Message | None = None
        """Of the call that is being asked about, or run."""
        self.asking: Tool | None = None
        """The tool whose call waits for `decide`."""
        self._conversation = conversation
        self._events = events
        self._can_be_asked = can_be_asked
        self._verdict: asyncio.Future[Verdict] | None = None
        self._task: asyncio.Task[None] | None = None
        self._told: set[str] = set()

    @property
    def patterns(self) -> tuple[str, ...]:
        return (*self.flagged, *self._conversation.tools)

    def switch(self, tool: Tool, *, on: bool) -> None:
        def without(patterns: tuple[str, ...]) -> tuple[str, ...]:
            others = self.toolbox.known([each for each in patterns if tool.matches(each)])
            kept = (each for each in patterns if not tool.matches(each))
            return (*kept, *(other.path for other in others if other != tool))

        conversation = self._conversation
        others = without(conversation.tools)
        conversation.set_setup(tools=(*others, tool.path) if on else others)
        if not on:
            self.flagged = without(self.flagged)
            conversation.set_approved_tools(set(conversation.approved_tools) - {tool.approval})

    def switch_all_off(self) -> None:
        self.flagged = ()
        self._conversation.set_setup(tools=())
        self._conversation.set_approved_tools(())

    def runs_unasked(self, tool: Tool) -> bool:
        """An approval that was given in the chat holds only in the chat."""
        is_approved = self._can_be_asked and tool.approval in self._conversation.approved_tools
        return is_approved or self.toolbox.allows(tool)

    def decide(self, verdict: Verdict) -> None:
        if self._verdict is None or self._verdict.done():
            raise ChatuiError("No tool call is waiting for an answer.")
        self.asking = None
        self._verdict.set_result(verdict)

    async def offer(self, model: Model) -> str:
        """The tools as a request carries them. What is amiss is told once."""
        tools, problems = await self.toolbox.find(self.patterns)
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
            self._events.warn("\n".join(new))
        self._told = set(notices)
        return encode_tools(offered)

    def retell(self) -> None:
        """Have the next `offer` say again what is amiss."""
        self._told.clear()

    async def run(self, calls: list[ToolCall], model: Model) -> bool:
        """Add a result for each call. False if one was stopped, or is left to the caller."""
        tools, _ = await self.toolbox.find(self.patterns)
        declared = [tool["name"] for tool in self.toolbox.flags.declared]
        is_complete = True
        for call in calls:
            tool = tools.get(call.name)
            is_left = tool and not (self._can_be_asked or self.runs_unasked(tool))
            if is_left or call.name in declared:
                is_complete = False
                continue
            run = ToolRun(tool.path if tool else call.name, call.arguments, "asking")
            result = Message(role="tool", parts=from_text(NOT_RUN), call_id=call.id, run=run)
            self.result = self._conversation.append(result, durable=False)
            task = self._task = asyncio.create_task(self._run(result, call, tool))
            try:
                await asyncio.wait([task])
                if not task.cancelled():
                    task.result()
                run.shown = await _fitting(result.text, model, len(calls))
            finally:
                task.cancel()
                self.result = self._task = self.asking = None
                state = "stopped" if run.state in ("asking", "running") else run.state
                self._note(result, state, result.text)
            if task.cancelled():
                return False
        return is_complete

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(self, result: Message, call: ToolCall, tool: Tool | None) -> None:
        if tool is None or (arguments := call.values()) is None:
            why = "Its arguments are not a JSON object." if tool else "There is no such tool."
            return self._note(result, "failed", f"Error: {why}")
        must_ask = not self.runs_unasked(tool) or is_private(tool, arguments)
        if must_ask and not self._can_be_asked:
            why = "That file is hidden or ignored by git, and nobody is here to allow it."
            return self._note(result, "failed", f"Error: {why}")
        if must_ask and (refusal := await self._ask(result, tool)):
            return self._note(result, "refused", refusal)
        self._note(result, "running", _INTERRUPTED)
        began = time.monotonic()
        state: RunState = "done"
        try:
            if not (server := self.toolbox.servers.get(tool.server)):
                raise ChatuiError(f"The server {tool.server} has been removed.")
            text = await server.call(tool.name, arguments)
        except ChatuiError as error:
            state = "failed"
            text = f"Error: {error.cause}"
        finally:
            assert result.run
            result.run.seconds = time.monotonic() - began
        if len(text) > limits.TEXT:
            state = "failed"
            text = f"Error: {limits.exceeded('The result', limits.TEXT).cause}"
        return self._note(result, state, text)

    async def _ask(self, result: Message, tool: Tool) -> str:
        """What the model is told if the call may not run, or else nothing."""
        self._verdict = asyncio.Future()
        self.asking = tool
        self._note(result, "asking", NOT_RUN)
        verdict = await self._verdict
        if not verdict.allowed:
            return f"The user refused this call. {verdict.reason}".strip()
        if verdict.always:
            conversation = self._conversation
            conversation.set_approved_tools((*conversation.approved_tools, tool.approval))
        return "" if any(map(tool.matches, self.patterns)) else "The tool has been switched off."

    def _note(self, result: Message, state: RunState, text: str) -> None:
        assert result.run
        is_new = result.run.state != state or state == "asking"
        result.run.state = state
        result.parts = from_text(valid_unicode(text))
        self._conversation.update(result)
        self._events.emit(ToolChanged(result) if is_new else Progressed())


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
    budget = ((model.info and model.info.window) or _WINDOW_ASSUMED_FOR_RESULTS) // (2 + calls)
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
