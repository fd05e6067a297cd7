"""`chatui export`, `picks`, `backup` and `import`."""

import os
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from chatui.cli.console import complain, file_progress, output, output_json, status
from chatui.cli.subcommands.chats import SearchOption, TagOption, matching
from chatui.conversation.store import Added, ConversationStore, check_name
from chatui.errors import ChatuiError, UsageError
from chatui.phrases import plural
from chatui.render.sanitise import one_line

_FORMATS = "markdown, json, html, replies, openai or sharegpt"


def export(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Its name, the start of that, or its id.", metavar="NAME"),
    ] = None,
    kind: Annotated[
        str,
        typer.Option(
            "--format",
            help=f"{_FORMATS}. JSON has every branch, and imports back whole. "
            "The last two are JSON Lines for training, and take several conversations.",
            metavar="FORMAT",
        ),
    ] = "markdown",
    search: SearchOption = None,
    tag: TagOption = None,
    everything: Annotated[bool, typer.Option("--all", help="Take every conversation.")] = False,
) -> None:
    """Print a conversation as Markdown, JSON or a web page, or several as a set for training."""
    from chatui.transfer import training
    from chatui.transfer.documents import SUFFIXES, WRITERS

    line_of = {"openai": training.to_openai, "sharegpt": training.to_sharegpt}.get(kind)
    known = SUFFIXES.get({"markdown": ".md", "replies": ".txt"}.get(kind, f".{kind}"))
    if not (write := line_of or (WRITERS[known] if known and known != "picks" else None)):
        raise UsageError(f"--format takes {_FORMATS}, not {kind}.")
    if bool(names) == (everything or search is not None or tag is not None):
        raise UsageError("Give either a conversation's NAME, or --search, --tag or --all.")
    if not line_of and len(names or ()) != 1:
        hint = "--format openai and sharegpt take several, and `chatui backup` saves all."
        raise UsageError(f"A {kind} export has one conversation.", hint)
    with closing(ConversationStore.on_disk(create=False)) as store:
        ids = [store.named(name).id for name in names or ()]
        if not ids:
            # Hugging Face's `datasets` refuses a field that the first 10 MB didn't have.
            oldest_first = matching(store, search, tag)[0][::-1]
            calling = store.with_calls()
            ids = sorted((each.id for each in oldest_first), key=lambda id: id not in calling)
        written = 0
        for conversation in store.each(dict.fromkeys(ids)):
            document = write(conversation)
            if conversation.store_error:
                raise conversation.store_error
            output(document)
            written += bool(document)
    if line_of:
        complain(f"Exported {written:,}. Left out, with no reply: {len(set(ids)) - written:,}.")


def picks(
    name: Annotated[
        str | None, typer.Argument(help="One conversation; by default, all.", metavar="NAME")
    ] = None,
) -> None:
    """Print the picks from comparisons as JSON Lines of prompt, chosen and rejected."""
    from chatui.transfer.picks import to_picks

    with closing(ConversationStore.on_disk(create=False)) as store:
        conversations = store.with_picks() if name is None else [store.named(name)]
        lines = "".join(map(to_picks, conversations))
    if not lines:
        complain("There are no picks between different replies yet. /compare makes them.")
    output(lines)


def backup(
    file: Annotated[Path, typer.Argument(help="The zip to write.", metavar="FILE")],
) -> None:
    """Save your conversations, config, presets and themes in one file that `import` restores."""
    from chatui.transfer.backup import LEFT_OUT, write_backup

    if os.path.lexists(file):
        raise ChatuiError(f"{file} exists already.", "Give another name, or delete it.")
    with closing(ConversationStore.on_disk(create=False)) as store:
        count = write_backup(store, file, lambda done, of: status(f"{done:,} of {of:,}"))
    status("")
    complain(
        f"Saved {plural(count, 'conversation')} in {file}, with your config, presets and themes."
    )
    complain(LEFT_OUT)


def import_(
    file: Annotated[
        Path,
        typer.Argument(
            help="An export, a backup or a character card: a file, a zip or a folder.",
            metavar="PATH",
        ),
    ],
    name: Annotated[
        str | None, typer.Option("--name", help="What to call it.", metavar="NAME")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would come, and store nothing.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each conversation and notice as a line of JSON.")
    ] = False,
) -> None:
    """Add conversations from chatui, ChatGPT, Claude and others, or characters. None twice."""
    from chatui.transfer.importer import Importer

    wanted = "" if name is None else check_name(name)

    def show(added: Added) -> None:
        if wanted and not added.created and wanted != added.name:
            complain(f'"{added.name}" is here already, and keeps its name.')
        if as_json:
            output_json({"conversation": added._asdict()})
        else:
            output(f"{one_line(added.name)}\n")

    def show_preset(preset: str, is_new: bool) -> None:
        if as_json:
            output_json({"preset": {"name": preset, "created": is_new}})
        else:
            output(f"{one_line(preset)}\n")

    def tell(kind: str, text: str) -> None:
        if as_json:
            output_json({kind: text})
        else:
            complain(text)

    with closing(ConversationStore.on_disk(create=not dry_run)) as store:
        importer = Importer(store, show, partial(tell, "damaged"), name=wanted, dry_run=dry_run)
        importer.on_preset = show_preset
        try:
            with file_progress() as importer.report:
                importer.run(file)
        except ChatuiError as error:
            if as_json:
                tell("error", str(error))
            raise
        finally:
            if importer.sources:
                tell("summary", importer.summary())
    if importer.counts["damaged"]:
        raise typer.Exit(1)
