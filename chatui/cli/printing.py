"""Prints one turn: its answer as it streams, or all of it as JSON."""

import asyncio
import signal
from typing import Any

import msgspec
import typer

from chatui.chat.events import Progressed, SessionEvent, ToolChanged, Warned
from chatui.chat.recall import recalled_tokens
from chatui.chat.session import Session
from chatui.chat.settings import constraint_of
from chatui.chat.tool_use import unanswered
from chatui.cli.console import complain, load_model, output, output_json, status, warn
from chatui.completion.request import call_json, logprobs_json
from chatui.conversation.context_window import dropped_count
from chatui.conversation.message import Message
from chatui.conversation.parts import Parts, recalled
from chatui.protocol.messages import (
    Delta,
    Notice,
    Progress,
    TokenLogprobs,
    WasThinking,
)
from chatui.render.sanitise import one_line


async def print_turn(session: Session, question: Parts | None, *, as_json: bool) -> None:
    """Without a question, it answers the tool results that the conversation ends with."""
    await load_model(session.model)
    printer = Printer(session, quiet=as_json)
    session.listener = printer.show
    stop_on_interrupt(session)
    try:
        before = len(session.conversation.messages)
        reply = await (session.answer() if question is None else session.send(question))
    finally:
        printer.end()
        await session.tools.toolbox.close()

    assert reply.provenance
    dropped = dropped_count(session.conversation)
    passages = await recalled_json(session, session.conversation.messages[before])
    if as_json:
        output_json(
            {
                "text": reply.text,
                "reasoning": reply.reasoning,
                "finish_reason": reply.provenance.finish_reason,
                **msgspec.structs.asdict(reply.provenance.usage),
                "model": reply.provenance.model,
                "adapters": [adapter.as_json() for adapter in reply.provenance.adapters],
                "dropped_messages": dropped,
                "seed": reply.provenance.seed,
                "tool_calls": _calls_json(session.conversation.messages[before:]),
                **passages,
            }
            | (
                {}
                if session.top_logprobs is None
                else {"logprobs": logprobs_json(printer.logprobs)}
            )
        )
    elif dropped:
        complain(f"{dropped} earlier messages are outside the model's context.")
    for call in () if as_json else unanswered(session.conversation):
        complain(f"Not run: {call.name}({call.arguments}). --allow-tool lets a tool run.")
    if reply.lacks_answer:
        hint = "Raise --max-tokens, or end the thinking sooner with --reasoning-budget."
        complain(f"The reply ended inside its thinking, so there is no answer. {hint}")
    if reply.provenance.finish_reason == "length" and printer.calling:
        complain("The reply reached the token limit inside a tool call. Raise --max-tokens.")
    sampling = reply.provenance.sampling
    if reply.provenance.finish_reason == "length" and sampling and constraint_of(sampling):
        complain("The reply reached the token limit before its schema or grammar was complete.")
    run = session.conversation.messages[-1].run
    if reply.provenance.finish_reason == "cancelled" or (run and run.state == "stopped"):
        raise typer.Exit(130)


def stop_on_interrupt(session: Session) -> None:
    loop = asyncio.get_running_loop()

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second one doesn't wait.
        loop.call_soon_threadsafe(session.stop)

    signal.signal(signal.SIGINT, interrupt)


async def recalled_json(session: Session, question: Message) -> dict[str, Any]:
    """Also says so if the model has got nothing from the folders that were named."""
    if session.settings.sampling().knowledge and not recalled(question.parts):
        complain("No passage was recalled: only those that share rare words with the message are.")
    return {
        "recalled": [{"source": p.source, "text": p.text} for p in recalled(question.parts)],
        "recalled_tokens": await recalled_tokens(session.model, question),
    }


def _calls_json(messages: list[Message]) -> list[dict[str, Any]]:
    calls: list[dict[str, Any]] = []
    for message in messages:
        calls += map(call_json, message.calls)
        if message.role == "tool":
            next(c for c in reversed(calls) if c["id"] == message.call_id)["result"] = message.text
    return calls


class Printer:
    """Streams the answer, with a status line until it begins."""

    def __init__(self, session: Session, *, quiet: bool) -> None:
        self._session, self._quiet = session, quiet
        self._last = ""
        self.calling = False
        self.logprobs: list[TokenLogprobs] = []

    def show(self, event: SessionEvent) -> None:
        event = event.as_text() if isinstance(event, WasThinking) else event
        if isinstance(event, Delta):
            self.logprobs += event.logprobs
            self.calling = bool(event.calling)
        if isinstance(event, Warned | Notice):
            warn(event.text, in_mid_line=bool(self._last) and not self._last.endswith("\n"))
        elif isinstance(event, ToolChanged) and (run := event.result.run):
            self.end()
            self._last, self.logprobs = "", []
            if run.state == "failed":
                complain(f"{run.tool} failed. {event.result.text[:300]}")
            status(f"Running {one_line(run.tool)[:28]}…" * (run.state == "running"))
        elif isinstance(event, Delta) and event.text and not self._quiet:
            if not self._last:
                status("")
            output(event.text)
            self._last = event.text
        elif self._last:
            return
        elif isinstance(event, Progressed):
            status(one_line(self._session.recall.indexing))
        elif isinstance(event, Progress):
            status(f"Reading… {event.done:,} of {event.total:,} tokens")
        elif isinstance(event, Delta):
            status("Thinking…" if event.reasoning else "")

    def end(self) -> None:
        if not self._last:
            status("")
        elif not self._last.endswith("\n"):
            output("\n")
