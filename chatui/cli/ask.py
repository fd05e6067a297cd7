"""`chatui ask`."""

import asyncio
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from chatui.attachments.files import read_files
from chatui.cli.console import complain, load_model, output_json, warn
from chatui.cli.opening import ModelOptions, read_config
from chatui.cli.options import (
    MODEL_HELP,
    AllowToolOption,
    AttachOption,
    ChatOption,
    McpConfigOption,
    ToolsOption,
    tool_flags,
    with_model_options,
)
from chatui.cli.printing import print_turn, recalled_json
from chatui.conversation.archive import Archive
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import Document, from_text
from chatui.errors import ChatuiError, TooLarge, TooLong, UsageError
from chatui.files.text import argument_text, read_stream
from chatui.protocol.capabilities import Capability
from chatui.protocol.messages import (
    MAX_LOGPROBS,
)
from chatui.session.events import Warned
from chatui.session.inspection import current_prompt
from chatui.session.session import Session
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
    mcp_config: McpConfigOption = None,
    allow_tool: AllowToolOption = None,
    tools: ToolsOption = None,
    *,
    options: ModelOptions,
) -> None:
    """Print one reply, for pipes and scripts."""
    if logprobs is not None and not as_json:
        raise UsageError("--logprobs needs --json.")
    files = read_files(attach)  # First, for /dev/stdin.
    earlier = read_message_list(Path(messages)) if messages else MessageList("", [])
    piped = _piped()
    if text := "\n\n".join(part for part in (argument_text(prompt), piped) if part.strip()):
        earlier.messages.append(Message(role="user", parts=from_text(text)))
    last = earlier.messages[-1].role if earlier.messages else "assistant"
    if files and last == "user":
        earlier.messages[-1].parts = (*files, *earlier.messages[-1].parts)
    elif files:
        earlier.messages.append(Message(role="user", parts=files))
    elif last == "assistant":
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
                model,
                conversation,
                read_config(),
                fixed={"parallel": 1},
                vocabulary_only=dry_run,
                tools=tool_flags(mcp_config, allow_tool, tools),
            )
        )
        session.top_logprobs = logprobs
        if chat_name is not None and not dry_run:
            stack.enter_context(_kept(archive, session))
        is_sent = earlier.messages[-1].role == "user" and not dry_run
        question = earlier.messages.pop().parts if is_sent else None
        for message in earlier.messages:
            conversation.append(message)
        try:
            asyncio.run(
                _preview(session) if dry_run else print_turn(session, question, as_json=as_json)
            )
        except (TooLarge, TooLong) as error:
            if not (piped or any(isinstance(part, Document) for part in files)):
                raise
            hint = "Or give the file to --knowledge, and the model gets the passages that match."
            raise ChatuiError(error.cause, f"{error.hint} {hint}") from None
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
    session.listener = lambda event: warn(event.text if isinstance(event, Warned) else "")
    if (question := session.conversation.path[-1]).role == "user":
        await session.recall_for(question)
    preview = await current_prompt(session)
    await session.tools.toolbox.close()
    passages = await recalled_json(session, question)
    output_json({"prompt": preview.prompt, "tokens": preview.tokens, **passages})
