"""`chatui chats`, `export`, `picks` and `import`."""

from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from chatui.cli.console import JsonFlag, complain, output, output_json
from chatui.conversation.archive import Archive, check_name
from chatui.errors import UsageError
from chatui.render.sanitise import one_line

_MATCHES_SHOWN = 3


def chats(
    search: Annotated[
        str | None, typer.Option(help="List only those with these words.", metavar="TEXT")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the saved conversations, the most recent first."""
    with closing(Archive.on_disk(create=False)) as archive:
        summaries = archive.summaries()
        matches: dict[str, list[str]] = {}
        if search is not None:
            for hit in archive.search(search):
                matches.setdefault(hit.conversation, []).extend(
                    [hit.excerpt] if hit.message else []
                )
            summaries = [summary for summary in summaries if summary.id in matches]
    times = {s.id: datetime.fromtimestamp(s.updated).astimezone() for s in summaries}
    if as_json:
        output_json(
            [
                summary._asdict()
                | {"updated": times[summary.id].isoformat(timespec="seconds")}
                | ({} if search is None else {"matches": matches[summary.id]})
                for summary in summaries
            ]
        )
        return
    if not summaries:
        complain("There are no conversations yet." if search is None else "Nothing matches.")
    for summary in summaries:
        count = f"{summary.messages:>5} message{' ' if summary.messages == 1 else 's'}"
        output(f"{times[summary.id]:%Y-%m-%d %H:%M} {count}  {one_line(summary.name)}\n")
        excerpts = matches.get(summary.id, [])
        for excerpt in excerpts[:_MATCHES_SHOWN]:
            output(f"    {one_line(excerpt)[:76]}\n")
        if (more := len(excerpts) - _MATCHES_SHOWN) > 0:
            output(f"    and {more:,} more, which --json lists\n")


def export(
    name: Annotated[
        str, typer.Argument(help="Its name, the start of that, or its id.", metavar="NAME")
    ],
    kind: Annotated[
        str,
        typer.Option(
            "--format",
            help="markdown, json or html. JSON has every branch, and imports back whole.",
            metavar="FORMAT",
        ),
    ] = "markdown",
) -> None:
    """Print a conversation as Markdown, JSON or a self-contained web page."""
    from chatui.transfer.documents import SUFFIXES, WRITERS

    known = SUFFIXES.get(".md" if kind == "markdown" else f".{kind}")
    if known is None or known == "picks":
        raise UsageError(f"--format takes markdown, json or html, not {kind}.")
    with closing(Archive.on_disk(create=False)) as archive:
        conversation = archive.named(name)
        conversation.read_only = True
        document = WRITERS[known](conversation)
    if conversation.trouble:
        raise conversation.trouble
    output(document)


def picks(
    name: Annotated[
        str | None, typer.Argument(help="One conversation; by default, all.", metavar="NAME")
    ] = None,
) -> None:
    """Print the picks from comparisons as JSON Lines of prompt, chosen and rejected."""
    from chatui.transfer.picks import to_picks

    with closing(Archive.on_disk(create=False)) as archive:
        conversations = archive.with_picks() if name is None else [archive.named(name)]
        lines = "".join(map(to_picks, conversations))
    if not lines:
        complain("There are no picks between different replies yet. /compare makes them.")
    output(lines)


def import_(
    file: Annotated[
        Path,
        typer.Argument(
            help="A chatui export, or message lists as JSON or JSON Lines.", metavar="FILE"
        ),
    ],
    name: Annotated[
        str | None, typer.Option("--name", help="What to call it.", metavar="NAME")
    ] = None,
) -> None:
    """Add the conversations in a file, and print their names. None is added twice."""
    from chatui.transfer.reading import read_conversations

    trees = read_conversations(file)
    for tree in trees if name is not None else ():
        tree.record.name = check_name(name or "")
    with closing(Archive.on_disk()) as archive:
        for added in archive.add(trees):
            if not added.created:
                gained = (
                    f"it gained {added.messages} messages" if added.messages else "nothing is new"
                )
                kept = ", and keeps its name" * (name is not None and name != added.name)
                complain(f'"{added.name}" is here already{kept}; {gained}.')
            output(f"{one_line(added.name)}\n")
