"""`chatui ask`."""

import asyncio
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from chatui.attachments.files import read_file
from chatui.cli.console import complain, load_model, output, output_json, status, warn
from chatui.cli.opening import ModelOptions, read_config
from chatui.cli.options import MODEL_HELP, AttachOption, ChatOption, with_model_options
from chatui.conversation.archive import Archive
from chatui.conversation.context_window import dropped_count
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import Parts, from_text
from chatui.errors import ChatuiError, UsageError
from chatui.files.text import argument_text, read_stream
from chatui.protocol.capabilities import Capability
from chatui.protocol.messages import (
    MAX_LOGPROBS,
    Delta,
    Notice,
    Progress,
    TokenLogprobs,
    WasThinking,
)
from chatui.session.completion import logprobs_json
from chatui.session.events import SessionEvent, Warned
from chatui.session.inspection import current_prompt
from chatui.session.session import Session
from chatui.session.settings import constraint_of
from chatui.transfer.message_list import MessageList
from chatui.transfer.reading import read_message_list
from chatui.transfer.rescue import rescue, rescued

_LAST_TRIES = 20


@with_model_options
def ask(
    model: Annotated[str, typer.Argument(help=MODEL_HELP, metavar="MODEL")],
    prompt: Annotated[
        str, typer.Argument(help="The message. Piped input is added to it.", metavar="PROMPT")
    ] = "",
    attach: AttachOption = None,
    messages: Annotated[
        str | None,
        typer.Option(help="Earlier turns, as a JSON list of {role, content}.", metavar="FILE"),
    ] = None,
    chat_name: ChatOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the reply and its figures as one JSON object.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the prompt and its tokens, and stop.")
    ] = False,
    logprobs: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=MAX_LOGPROBS,
            metavar="N",
            help="With --json, give each token's log-probability and its N likeliest alternatives.",
        ),
    ] = None,
    *,
    options: ModelOptions,
) -> None:
    """Print one reply, for pipes and scripts."""
    if logprobs is not None and not as_json:
        raise UsageError("--logprobs needs --json.")
    files = tuple(map(read_file, dict.fromkeys(attach or ())))  # First, for /dev/stdin.
    earlier = read_message_list(Path(messages)) if messages else MessageList("", [])
    if text := "\n\n".join(part for part in (argument_text(prompt), _piped()) if part.strip()):
        earlier.messages.append(Message(role="user", parts=from_text(text)))
    is_asked = bool(earlier.messages) and earlier.messages[-1].role == "user"
    if files and is_asked:
        earlier.messages[-1].parts = (*files, *earlier.messages[-1].parts)
    elif files:
        earlier.messages.append(Message(role="user", parts=files))
    elif not is_asked:
        raise UsageError(
            "There is nothing to answer.", "Give a PROMPT after the MODEL, or pipe text in."
        )

    with ExitStack() as stack:
        conversation = Conversation()
        if chat_name is not None:
            archive = stack.enter_context(closing(Archive.on_disk(create=not dry_run)))
            conversation = archive.named(chat_name, create=True)
            conversation.read_only = dry_run
        if messages and conversation.path:
            raise UsageError(
                f'"{conversation.name}" has its own earlier turns.',
                "Leave out --messages, or give --chat a new name.",
            )
        conversation.system = earlier.system or conversation.system
        session = stack.enter_context(
            options.open_session(
                model, conversation, read_config(), fixed={"parallel": 1}, vocabulary_only=dry_run
            )
        )
        session.top_logprobs = logprobs
        if chat_name is not None and not dry_run:
            stack.enter_context(_kept(archive, session))
        *history, question = earlier.messages
        for message in earlier.messages if dry_run else history:
            conversation.append(message)
        asyncio.run(
            _preview(session) if dry_run else _answer(session, question.parts, as_json=as_json)
        )
    if trouble := conversation.trouble:
        raise ChatuiError(f"The conversation was not saved. {trouble.cause}", trouble.hint)


@contextmanager
def _kept(archive: Archive, session: Session) -> Iterator[None]:
    """However the command ends, its turn is stored or rescued."""
    if count := len(rescued()):
        complain(f"{count} unsaved chat{'s' * (count > 1)} can be recovered in `chatui run`.")
    for name in ("SIGTERM", "SIGHUP", "SIGQUIT"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    archive.make_interactive()
    try:
        yield
        for _ in range(_LAST_TRIES):  # Other scripts may be writing just now.
            if not session.conversation.unwritten:
                break
            time.sleep(0.1)
            session.conversation.save()
        archive.note_model(session.model.source, latest=False)
    finally:
        if session.conversation.unwritten:
            archive.leave(session.conversation)
            rescue(archive, complain)


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    return read_stream(sys.stdin.buffer, "The piped input", warn=complain).rstrip("\n")


async def _preview(session: Session) -> None:
    session.model.require(Capability.TOKENIZE, "--dry-run")
    await load_model(session.model)
    preview = await current_prompt(session)
    output_json({"prompt": preview.prompt, "tokens": preview.tokens})


async def _answer(session: Session, question: Parts, *, as_json: bool) -> None:
    await load_model(session.model)
    printer = _Printer(quiet=as_json)
    session.listener = printer.show
    loop = asyncio.get_running_loop()

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second one doesn't wait.
        loop.call_soon_threadsafe(session.stop)

    signal.signal(signal.SIGINT, interrupt)
    try:
        reply = await session.send(question)
    finally:
        printer.end()

    assert reply.provenance
    dropped = dropped_count(session.conversation)
    if as_json:
        output_json(
            {
                "text": reply.text,
                "reasoning": reply.reasoning,
                "finish_reason": reply.provenance.finish_reason,
                **msgspec.structs.asdict(reply.provenance.usage),
                "dropped_messages": dropped,
                "seed": reply.provenance.seed,
            }
            | (
                {}
                if session.top_logprobs is None
                else {"logprobs": logprobs_json(printer.logprobs)}
            )
        )
    elif dropped:
        complain(f"{dropped} earlier messages are outside the model's context.")
    if reply.lacks_answer:
        hint = "Raise --max-tokens, or end the thinking sooner with --reasoning-budget."
        complain(f"The reply ended inside its thinking, so there is no answer. {hint}")
    sampling = reply.provenance.sampling
    if reply.provenance.finish_reason == "length" and sampling and constraint_of(sampling):
        complain("The reply reached the token limit before its schema or grammar was complete.")
    if reply.provenance.finish_reason == "cancelled":
        raise typer.Exit(130)


class _Printer:
    """Streams the answer, with a status line until it begins."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._last = ""
        self.logprobs: list[TokenLogprobs] = []

    def show(self, event: SessionEvent) -> None:
        event = event.as_text() if isinstance(event, WasThinking) else event
        self.logprobs += event.logprobs if isinstance(event, Delta) else ()
        if isinstance(event, Warned | Notice):
            warn(event.text, in_mid_line=bool(self._last) and not self._last.endswith("\n"))
        elif isinstance(event, Delta) and event.text and not self._quiet:
            if not self._last:
                status("")
            output(event.text)
            self._last = event.text
        elif self._last:
            return
        elif isinstance(event, Progress):
            status(f"Reading… {event.done:,} of {event.total:,} tokens")
        elif isinstance(event, Delta):
            status("Thinking…" if event.reasoning else "")

    def end(self) -> None:
        if not self._last:
            status("")
        elif not self._last.endswith("\n"):
            output("\n")
