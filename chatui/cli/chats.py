"""`chatui chats` and `tag`."""

from contextlib import closing
from datetime import datetime
from typing import Annotated

import typer

from chatui.cli.console import JsonFlag, complain, output, output_json
from chatui.conversation.archive import Archive, check_name
from chatui.conversation.record import ARCHIVED, is_dated, tidy_tag
from chatui.conversation.store.tables import Summary
from chatui.errors import ChatuiError, UsageError
from chatui.render.sanitise import one_line

_MATCHES_SHOWN = 3

SearchOption = Annotated[
    str | None, typer.Option(help="Take only those with these words.", metavar="TEXT")
]
TagOption = Annotated[
    str | None,
    typer.Option("--tag", help="Take only those with this tag, such as chatgpt.", metavar="TAG"),
]


def matching(
    archive: Archive, search: str | None, tag: str | None
) -> tuple[list[Summary], dict[str, list[str]]]:
    """The conversations, and the excerpts of each that match the search."""
    wanted = tidy_tag(tag or "")
    if tag is not None and wanted not in (known := archive.tags()):
        hint = f"The tags are: {', '.join(known)}." if known else "`chatui tag` adds one."
        if wanted != ARCHIVED:
            raise ChatuiError(f"No conversation has the tag {tag}.", hint)
    summaries, matches = archive.summaries(tag=wanted), dict[str, list[str]]()
    if search is not None:
        for hit in archive.search(search, tag=wanted):
            matches.setdefault(hit.conversation, []).extend([hit.excerpt] if hit.message else [])
        summaries = [summary for summary in summaries if summary.id in matches]
    return summaries, matches


def chats(
    search: SearchOption = None,
    tag: TagOption = None,
    as_json: JsonFlag = False,
    rename: Annotated[
        tuple[str, str] | None, typer.Option(help="Rename one.", metavar="NAME NEW")
    ] = None,
    delete: Annotated[
        str | None,
        typer.Option(help="Delete one for good, by its whole name or id.", metavar="NAME"),
    ] = None,
) -> None:
    """List the saved conversations, the most recent first. Archived ones need a tag or a search."""
    with closing(Archive.on_disk(create=False)) as archive:
        if rename or delete is not None:
            _change(archive, rename, delete)
            return
        summaries, matches = matching(archive, search, tag)
    is_filtered = search is not None or tag is not None
    shown = [summary for summary in summaries if is_filtered or ARCHIVED not in summary.tags]
    times = {s.id: datetime.fromtimestamp(s.updated).astimezone() for s in shown}
    if as_json:
        output_json(
            [
                summary._asdict()
                | {"updated": times[summary.id].isoformat(timespec="seconds")}
                | ({} if search is None else {"matches": matches[summary.id]})
                for summary in shown
            ]
        )
        return
    if not summaries:
        complain("Nothing matches." if is_filtered else "There are no conversations yet.")
    for summary in shown:
        count = f"{summary.messages:>5} message{' ' if summary.messages == 1 else 's'}"
        date = f"{times[summary.id]:%Y-%m-%d %H:%M}" if is_dated(summary.updated) else "undated"
        tags = "".join(f"  #{each}" for each in summary.tags)
        output(f"{date:16} {count}  {one_line(summary.name)}{tags}\n")
        excerpts = matches.get(summary.id, [])
        for excerpt in excerpts[:_MATCHES_SHOWN]:
            output(f"    {one_line(excerpt)[:76]}\n")
        if (more := len(excerpts) - _MATCHES_SHOWN) > 0:
            output(f"    and {more:,} more, which --json lists\n")
    if hidden := len(summaries) - len(shown):
        complain(f"--tag {ARCHIVED} lists {hidden:,} more.")


def _change(archive: Archive, rename: tuple[str, str] | None, delete: str | None) -> None:
    if rename:
        old = (conversation := archive.named(rename[0])).name
        archive.rename(conversation, rename[1])
        if conversation.trouble:
            raise conversation.trouble
        complain(f'Renamed "{old}" to "{conversation.name}".')
    if delete is not None:
        conversation = archive.named(delete)
        if check_name(delete) not in (conversation.name, conversation.id):
            raise UsageError("Deleting needs the whole name.", f'That is "{conversation.name}".')
        archive.delete(conversation)
        complain(f'Deleted "{conversation.name}".')


def tag(
    name: Annotated[
        str, typer.Argument(help="Its name, the start of that, or its id.", metavar="NAME")
    ],
    tags: Annotated[
        list[str] | None,
        typer.Argument(help=f"The tag {ARCHIVED} takes it off the lists.", metavar="TAG"),
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take these tags off.")] = False,
) -> None:
    """Tag or archive a conversation, and print its tags."""
    with closing(Archive.on_disk(create=False)) as archive:
        conversation = archive.named(name)
        conversation.tag(tags or (), remove=remove)
        conversation.write()
    output("".join(f"{each}\n" for each in conversation.tags))
