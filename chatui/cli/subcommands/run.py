"""`chatui run`."""

import os
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from chatui.attachments.files import read_files
from chatui.backends.endpoint import parse_endpoint
from chatui.cli.console import complain, started
from chatui.cli.last_model import note_asked, remembered_model
from chatui.cli.opening import ModelOptions, read_config
from chatui.cli.options import (
    MODEL_HELP,
    AllowToolOption,
    AttachOption,
    ChatOption,
    McpConfigOption,
    model_names,
    tool_flags,
    with_model_options,
)
from chatui.commands.typed import escaped
from chatui.conversation.conversation import Conversation
from chatui.conversation.database.connection import StoreError
from chatui.conversation.parts import from_text, join_drafts
from chatui.conversation.store import ConversationStore, models_used
from chatui.errors import ChatuiError, UsageError
from chatui.library.models.catalogue import facts_for
from chatui.settings.config import Config
from chatui.transfer.rescue import rescue


@with_model_options
def run(
    model: Annotated[
        str | None,
        typer.Argument(
            help=f"{MODEL_HELP} By default the last used, or a list.",
            metavar="MODEL",
            autocompletion=model_names,
        ),
    ] = None,
    attach: AttachOption = None,
    chat_name: ChatOption = None,
    resume: Annotated[
        bool, typer.Option("--continue", help="Reopen the most recent conversation.")
    ] = False,
    incognito: Annotated[
        bool, typer.Option("--incognito", help="Save nothing: no text, no cache and no log.")
    ] = False,
    plain: Annotated[
        bool,
        typer.Option("--plain", help="Chat line by line, for screen readers. TERM=dumb does too."),
    ] = False,
    mcp_config: McpConfigOption = None,
    allow_tool: AllowToolOption = None,
    *,
    options: ModelOptions,
) -> None:
    """Open the chat."""
    if (chat_name is not None) + resume + incognito > 1:
        raise UsageError("Give only one of --chat, --continue and --incognito.")
    plain = plain or os.environ.get("TERM") == "dumb"
    if not (plain or (sys.stdin.isatty() and sys.stdout.isatty())):
        raise UsageError(
            "`chatui run` needs a terminal.", "For pipes and scripts, use `chatui ask`."
        )
    files = read_files(attach)
    tools = tool_flags(mcp_config, allow_tool)
    store, conversation = _open(chat_name, resume=resume, incognito=incognito)
    with closing(store):
        store.make_interactive()
        remark = "" if chat_name is None else store.about_new(conversation)
        message = escaped(from_text(options.message))
        conversation.set_draft((*files, *join_drafts(message, conversation.draft)))
        if not incognito:
            note_asked(None)
        named = model is not None
        model_error = None
        if not named and (model := remembered_model(conversation, store.models_used)):
            try:
                if not parse_endpoint(model):
                    facts_for(Path(model), remember=False)
            except ChatuiError as error:
                model = None
                model_error = error
        if plain and model is None:
            raise model_error or UsageError("Give a MODEL.", "`chatui models` lists them.")
        fixed = {"cache_disk": 0} if incognito else {}
        with options.open_chat(
            model,
            conversation,
            read_config() if plain else Config(),
            store=store,
            interactive=True,
            fixed=fixed,
            logged=not incognito,
            tools=tools,
        ) as chat:
            if plain:
                from chatui.cli.plain import run_plain

                return run_plain(chat, remark)
            from chatui.tui.app import ChatApp  # Imported while the worker loads the model.
            from chatui.tui.chat_screen import Start

            asked_for = (
                chat_name is not None or resume or bool(files) or options.set_up_a_conversation
            )
            chat.app.pool.added_adapters[:0] = store.added_adapters
            app = ChatApp(chat, Start(asked_for, named, model_error, remark))
            app.on_first_frame = started
            app.on_saved = partial(rescue, store, complain)
            try:
                failure = app.run()
            finally:
                store.added_adapters = chat.app.pool.added_adapters
                app.save()
                if app.leaves_a_saved_chat:
                    complain("Saved. `chatui run --continue` goes on from here.")
    if app.crash:
        from chatui.cli.crashes import explain

        failure = explain(app.crash, logged=not incognito)
    if failure:
        raise failure
    raise typer.Exit(app.return_code or 0)


def _open(
    name: str | None, *, resume: bool, incognito: bool
) -> tuple[ConversationStore, Conversation]:
    """If the store can't be used, the chat goes on in memory."""

    def first(store: ConversationStore) -> tuple[ConversationStore, Conversation]:
        if name is not None:
            return store, store.named(name, create=True)
        latest = store.listings(1, archived=False)
        return store, store.open(latest[0].id) if resume and latest else store.new()

    try:
        return first(_incognito() if incognito else ConversationStore.on_disk())
    except StoreError as error:
        return first(ConversationStore.in_memory(error))


def _incognito() -> ConversationStore:
    """In memory, and knowing nothing of the store but which models were used."""
    store = ConversationStore.in_memory()
    for model in reversed(models_used()):
        store.note_model(model)
    return store
