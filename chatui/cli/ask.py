"""`chatui ask`."""

import asyncio
import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from chatui.attachments.files import read_files
from chatui.chat.events import Warned
from chatui.chat.inspection import current_prompt
from chatui.chat.session import Session
from chatui.cli import last_model
from chatui.cli.console import complain, load_model, output_json, warn
from chatui.cli.keeping import saving_on_exit
from chatui.cli.opening import ModelOptions, read_config
from chatui.cli.options import (
    MODEL_HELP,
    AllowToolOption,
    AttachOption,
    ChatOption,
    McpConfigOption,
    ToolsOption,
    model_names,
    tool_flags,
    with_model_options,
)
from chatui.cli.printing import print_turn, recalled_json
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import Document, from_text
from chatui.conversation.store import ConversationStore, models_used
from chatui.errors import ChatuiError, ContextOverflow, MessageTooLong, UsageError
from chatui.files.text import argument_text, read_stream
from chatui.library.models.catalogue import catalogue
from chatui.protocol.capabilities import Capability
from chatui.protocol.messages import (
    MAX_LOGPROBS,
)
from chatui.settings.config import Config
from chatui.transfer.message_list import MessageList
from chatui.transfer.reading import read_message_list


@with_model_options
def ask(
    model: Annotated[
        str | None,
        typer.Argument(
            help=f"{MODEL_HELP} Before a sentence it may be left out, for the last used.",
            metavar="MODEL",
            autocompletion=model_names,
        ),
    ] = None,
    prompt: Annotated[
        str, typer.Argument(help="The message. Piped input is added to it.", metavar="PROMPT")
    ] = "",
    attach: AttachOption = None,
    messages: Annotated[
        str | None,
        typer.Option(help="Earlier turns, as a JSON list of {role, content}.", metavar="FILE"),
    ] = None,
    chat_name: ChatOption = None,
    resume: Annotated[
        bool, typer.Option("--continue", help="Go on with the most recent conversation.")
    ] = False,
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
    if resume and chat_name is not None:
        raise UsageError("Give only one of --chat and --continue.")
    config, is_persistent = read_config(), resume or chat_name is not None
    if model and not prompt and _is_prompt(model, config, resume=resume):
        prompt = model
        model = None
    if attach and os.path.isfile(prompt):
        warn(f"{prompt} is taken as the PROMPT. Give -a for each file, or put a pattern in quotes.")
    files = read_files(attach)  # First, for /dev/stdin.
    earlier = read_message_list(Path(messages)) if messages else MessageList("", [])
    piped = _piped()
    if text := "\n\n".join(
        part for part in (options.message, argument_text(prompt), piped) if part.strip()
    ):
        earlier.messages.append(Message(role="user", parts=from_text(text)))
    last = earlier.messages[-1].role if earlier.messages else "assistant"
    if files and last == "user":
        earlier.messages[-1].parts = (*files, *earlier.messages[-1].parts)
    elif files:
        earlier.messages.append(Message(role="user", parts=files))
    elif last == "assistant":
        taken = f'"{model}" was taken as the MODEL. ' * bool(model)
        hint = f"{taken}Give a PROMPT after the MODEL, or pipe text in."
        raise UsageError("There is nothing to answer.", hint)
    if options.message and not (prompt or piped.strip() or files or sys.stdin.isatty()):
        warn("Nothing was piped in, so the preset's message is sent alone.")

    with ExitStack() as stack:
        conversation = Conversation()
        if is_persistent:
            store = stack.enter_context(
                closing(ConversationStore.on_disk(create=not (dry_run or resume)))
            )
            conversation = _conversation(store, chat_name)
            conversation.read_only = dry_run
        if model is None:
            model = last_model.remembered_model(
                conversation, [*last_model.last_asked(), *models_used()]
            )
            if model is None:
                raise UsageError("No model has been used yet.", "Give one as MODEL, before PROMPT.")
            complain(f"Using {model}")
        if messages and conversation.messages:
            raise UsageError(
                f'"{conversation.name}" has its own earlier turns.',
                "Leave out --messages, or give --chat a new name.",
            )
        conversation.system = earlier.system or conversation.system
        session = stack.enter_context(
            options.open_session(
                model,
                conversation,
                config,
                fixed={"parallel": 1},
                vocabulary_only=dry_run,
                tools=tool_flags(mcp_config, allow_tool, tools),
            )
        )
        session.top_logprobs = logprobs
        if is_persistent and not dry_run:
            stack.enter_context(saving_on_exit(store, session))
        is_sent = earlier.messages[-1].role == "user" and not dry_run
        question = earlier.messages.pop().parts if is_sent else None
        for message in earlier.messages:
            conversation.append(message)
        try:
            asyncio.run(
                _preview(session) if dry_run else print_turn(session, question, as_json=as_json)
            )
        except (MessageTooLong, ContextOverflow) as error:
            if not (piped or any(isinstance(part, Document) for part in files)):
                raise
            hint = "Or give the file to --knowledge, and the model gets the passages that match."
            raise ChatuiError(error.cause, f"{error.hint} {hint}") from None
        if not dry_run and session.model.loading().cache_disk:
            last_model.note_asked(session.model.source)
    if trouble := conversation.store_error:
        raise ChatuiError(f"The conversation was not saved. {trouble.cause}", trouble.hint)


def _is_prompt(argument: str, config: Config, *, resume: bool) -> bool:
    if last_model.could_be_model(argument) or not (resume or last_model.is_sentence(argument)):
        return False
    listed = catalogue(config.library.model_dirs, models_used())
    return not any(argument.lower() == file.name.lower().removesuffix(":latest") for file in listed)


def _conversation(store: ConversationStore, name: str | None) -> Conversation:
    if name is not None:
        conversation = store.named(name, create=True)
        warn(store.about_new(conversation))
        return conversation
    if latest := store.listings(1, archived=False):
        return store.open(latest[0].id)
    raise ChatuiError("There is no conversation to go on with.", "--chat NAME starts one.")


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    return read_stream(sys.stdin.buffer, "The piped input", warn=complain).rstrip("\n")


async def _preview(session: Session) -> None:
    session.model.require(Capability.TOKENIZE, "--dry-run")
    await load_model(session.model)
    session.listener = lambda event: warn(event.text if isinstance(event, Warned) else "")
    if (question := session.conversation.messages[-1]).role == "user":
        await session.recall_for(question)
    preview = await current_prompt(session)
    await session.tools.toolbox.close()
    passages = await recalled_json(session, question)
    output_json({"prompt": preview.prompt, "tokens": preview.tokens, **passages})
