"""`chatui ask`."""

import asyncio
import difflib
import os
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from chatui.api.asynchronous import AsyncChat
from chatui.api.fields import passages_json
from chatui.attachments.files import read_files
from chatui.backends import outcome
from chatui.chat.chat import Chat
from chatui.chat.recall import When, recalled_tokens
from chatui.chat.tool_use import unanswered
from chatui.chat.writing.whole_document import reading_for
from chatui.cli import last_model
from chatui.cli.console import complain, load_model, output_json, print_warnings, warn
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
from chatui.cli.printing import Printer, stop_on_interrupt
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message, new_id
from chatui.conversation.parts import basis_of, from_text, recalled, what_is_left_out
from chatui.conversation.store import ConversationStore, models_used
from chatui.conversation.summaries import end_of_talk
from chatui.errors import (
    CancelledBeforeStart,
    ChatuiError,
    ContextOverflow,
    MessageTooLong,
    UsageError,
)
from chatui.files.text import argument_text, read_output
from chatui.library.models.catalogue import catalogue
from chatui.protocol.capabilities import Capability
from chatui.protocol.messages import (
    MAX_LOGPROBS,
    Preview,
    Previewed,
)
from chatui.settings import AnswerFormat
from chatui.settings.config import Config
from chatui.transfer.message_list import MessageList
from chatui.transfer.reading import read_message_list


@with_model_options
def ask(
    model: Annotated[
        str | None,
        typer.Argument(
            help=f"{MODEL_HELP} You can omit it, to use your last model, unless the prompt is "
            "one word with nothing piped in or attached.",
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
    config = read_config()
    is_persistent = resume or chat_name is not None
    if options.settings.get("quick_swap") and not is_persistent:
        raise UsageError("--quick-swap needs a conversation.", "Give --chat or --continue.")
    if attach and os.path.isfile(prompt):
        warn(f"{prompt} is taken as the PROMPT. Give -a for each file, or put a pattern in quotes.")
    files = read_files(attach)  # First, for /dev/stdin.
    earlier = read_message_list(Path(messages)) if messages else MessageList("", [])
    piped = _piped()
    if model and not prompt:
        goes_on = resume or _is_saved(chat_name)
        if _is_prompt(model, config, goes_on=goes_on, has_input=bool(piped or files)):
            prompt = model
            model = None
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
        taken = f'"{model}" was taken as the MODEL. ' if model else ""
        hint = f"{taken}Give a PROMPT after the MODEL, or pipe text in."
        raise UsageError("There is nothing to answer.", hint)
    if options.message and not (prompt or piped.strip() or files or sys.stdin.isatty()):
        warn("Nothing was piped in, so the preset's message is sent alone.")

    with ExitStack() as stack:
        store = None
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
        if earlier.system and options.system is None:
            options = replace(options, system=earlier.system)
        chat = stack.enter_context(
            options.open_chat(
                model,
                conversation,
                config,
                store=store,
                vocabulary_only=dry_run,
                tools=tool_flags(mcp_config, allow_tool, tools),
            )
        )
        if messages and conversation.has_only_greeting:
            conversation.retract()  # The given turns have their own beginning.
        if is_persistent and not dry_run:
            stack.enter_context(saving_on_exit(chat.app))
        try:
            if dry_run:
                asyncio.run(_preview(chat, earlier.messages))
            else:
                asyncio.run(_answer(chat, earlier.messages, as_json=as_json, logprobs=logprobs))
        except CancelledBeforeStart:
            raise typer.Exit(130) from None
        except (MessageTooLong, ContextOverflow) as error:
            if not piped:
                raise
            hint = "Or give it with -a, which takes a file that is larger than the window."
            raise ChatuiError(error.cause, f"{error.hint} {hint}") from None
        if not dry_run and chat.model.loading().cache_disk:
            last_model.note_asked(chat.model.source)
    if store_error := conversation.store_error:
        raise ChatuiError(f"The conversation was not saved. {store_error.cause}", store_error.hint)


def _is_prompt(argument: str, config: Config, *, goes_on: bool, has_input: bool) -> bool:
    """A lone word is, if there is something for it to be about and it isn't a model's name."""
    is_clear = goes_on or last_model.is_sentence(argument)
    is_word = has_input and argument.rstrip(".:").isalpha()
    if last_model.could_be_model(argument) or not (is_clear or is_word):
        return False
    listed = catalogue(config.library.model_dirs, models_used())
    names = [file.name.lower().removesuffix(":latest") for file in listed]
    is_mistyped = not is_clear and difflib.get_close_matches(argument.lower(), names, cutoff=0.8)
    return not (argument.lower() in names or is_mistyped)


def _is_saved(name: str | None) -> bool:
    if name is None:
        return False
    with closing(ConversationStore.on_disk(create=False)) as store:
        return not store.named(name, create=True).is_empty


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
    return read_output(sys.stdin.buffer, "The piped input", complain).rstrip("\n")


async def _answer(
    chat: Chat, messages: list[Message], *, as_json: bool, logprobs: int | None
) -> None:
    """The last of the messages is the question, or a tool's result."""
    await load_model(chat.model)
    script = AsyncChat._of(chat)
    printer = Printer(chat, quiet=as_json)
    chat.events.subscribe(printer.show)
    stop_on_interrupt(asyncio.get_running_loop(), chat.stop)
    question = messages.pop() if messages[-1].role == "user" else None
    if messages:
        chat.conversation.extend(messages)
    try:
        if question:
            reply = await script._send(question.parts, logprobs=logprobs)
        else:
            reply = await script.regenerate(logprobs=logprobs)
    finally:
        printer.end()
        await chat.app.toolbox.close()

    _tell_if_nothing_matched(chat, bool(reply.recalled))
    if chat.settings.shared.flags.get("quick_swap") and not reply.borrowed_tokens:
        needs = "a long chat that a running engine has read under other adapters"
        complain(f"--quick-swap had no effect: it needs {needs}.")
    if basis := basis_of(reply._reply.passages):
        complain(f"Answered {basis}.")
    if as_json:
        output_json(reply.as_json())
    else:
        if reply.dropped_messages:
            complain(f"{reply.dropped_messages} earlier messages are outside the model's context.")
        for call in unanswered(chat.conversation):
            complain(f"Not run: {call.name}({call.arguments}). --allow-tool lets a tool run.")
    last = chat.conversation.messages[end_of_talk(chat.conversation.messages) - 1]
    if reply.finish_reason == "loop":
        complain("The reply was ended, since it kept repeating itself. Give -n N to allow that.")
    if last.lacks_answer:
        hint = "Raise --max-tokens, or end the thinking sooner with --reasoning-budget."
        complain(f"The reply ended inside its thinking, so there is no answer. {hint}")
    if reply.finish_reason == "length" and printer.is_inside_a_call:
        complain("The reply reached the token limit inside a tool call. Raise --max-tokens.")
    if reply.finish_reason == "length" and chat.settings.get(AnswerFormat) != AnswerFormat():
        complain("The reply reached the token limit before its schema or grammar was complete.")
    if reply.finish_reason == "cancelled" or (last.run and last.run.state == "stopped"):
        raise typer.Exit(130)
    if chat.conversation.is_persistent:
        await chat.summary.wait()


async def _preview(chat: Chat, messages: list[Message]) -> None:
    chat.model.require(Capability.TOKENIZE, "--dry-run")
    await load_model(chat.model)
    chat.events.subscribe(print_warnings)
    chat.conversation.extend(messages)
    warn(what_is_left_out(messages[-1].parts))
    try:
        question = messages[-1] if messages[-1].role == "user" else None
        if question:
            question.parts = await chat.planner.with_large_documents_aside(question)
            can_recall = chat.recall.is_on_for(question)
            if reading := await reading_for(question, chat.conversation, can_recall=can_recall):
                complain(f"Without --dry-run, the model first reads all of {reading.name}.")
        plan = await chat.planner.plan_prompt(question, recall=When.UNHURRIED)
    finally:
        await chat.app.toolbox.close()
    request = Preview(new_id(), msgspec.structs.replace(plan.dialogue, adapters=()))
    preview = await outcome(chat.model.backend, request, Previewed)
    passages = recalled(plan.question)
    _tell_if_nothing_matched(chat, bool(passages))
    output_json(
        {
            "prompt": preview.prompt,
            "tokens": preview.tokens,
            "recalled": passages_json(passages),
            "recalled_tokens": await recalled_tokens(chat.model, passages),
        }
    )


def _tell_if_nothing_matched(chat: Chat, has_passages: bool) -> None:
    if chat.settings.options.knowledge and not has_passages:
        complain("Nothing in your files matched. Try words that appear in them.")
