"""`chatui chats` and `tag`."""

from contextlib import closing
from datetime import datetime
from typing import Annotated

import typer

from chatui.cli.console import JsonFlag, complain, output, output_json
from chatui.conversation.database.tables import ConversationListing
from chatui.conversation.record import ARCHIVED, is_dated, tidy_tag
from chatui.conversation.store import ConversationStore, check_name
from chatui.errors import ChatuiError, UsageError
from chatui.render.sanitise import one_line
from chatui.transfer.rescue import erase_rescued

_MATCHES_SHOWN = 3

SearchOption = Annotated[
    str | None, typer.Option(help="Take only those with these words.", metavar="TEXT")
]
TagOption = Annotated[
    str | None,
    typer.Option("--tag", help="Take only those with this tag, such as chatgpt.", metavar="TAG"),
]


def matching(
    store: ConversationStore, search: str | None, tag: str | None
) -> tuple[list[ConversationListing], dict[str, list[str]]]:
    """The conversations, and the excerpts of each that match the search."""
    wanted = tidy_tag(tag or "")
    if tag is not None and wanted not in (known := store.tags()):
        hint = f"The tags are: {', '.join(known)}." if known else "`chatui tag` adds one."
        if wanted != ARCHIVED:
            raise ChatuiError(f"No conversation has the tag {tag}.", hint)
    listings = store.listings(tag=wanted)
    matches = dict[str, list[str]]()
    if search is not None:
        for hit in store.search(search, tag=wanted):
            matches.setdefault(hit.conversation, []).extend([hit.excerpt] if hit.message else [])
        listings = [listing for listing in listings if listing.id in matches]
    return listings, matches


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
    with closing(ConversationStore.on_disk(create=False)) as store:
        if rename or delete is not None:
            _change(store, rename, delete)
            return
        listings, matches = matching(store, search, tag)
    is_filtered = search is not None or tag is not None
    shown = [listing for listing in listings if is_filtered or ARCHIVED not in listing.tags]
    times = {s.id: datetime.fromtimestamp(s.updated).astimezone() for s in shown}
    if as_json:
        output_json(
            [
                listing._asdict()
                | {"updated": times[listing.id].isoformat(timespec="seconds")}
                | ({} if search is None else {"matches": matches[listing.id]})
                for listing in shown
            ]
        )
        return
    if not listings:
        complain("Nothing matches." if is_filtered else "There are no conversations yet.")
    for listing in shown:
        count = f"{listing.messages:>5} message{' ' if listing.messages == 1 else 's'}"
        date = f"{times[listing.id]:%Y-%m-%d %H:%M}" if is_dated(listing.updated) else "undated"
        tags = "".join(f"  #{each}" for each in listing.tags)
        output(f"{date:16} {count}  {one_line(listing.name)}{tags}\n")
        excerpts = matches.get(listing.id, [])
        for excerpt in excerpts[:_MATCHES_SHOWN]:
            output(f"    {one_line(excerpt)[:76]}\n")
        if (more := len(excerpts) - _MATCHES_SHOWN) > 0:
            output(f"    and {more:,} more, which --json lists\n")
    if hidden := len(listings) - len(shown):
        complain(f"--tag {ARCHIVED} lists {hidden:,} more.")


def _change(store: ConversationStore, rename: tuple[str, str] | None, delete: str | None) -> None:
    if rename:
        old = (conversation := store.named(rename[0])).name
        store.rename(conversation, rename[1])
        if conversation.store_error:
            raise conversation.store_error
        complain(f'Renamed "{old}" to "{conversation.name}".')
    if delete is not None:
        conversation = store.named(delete)
        if check_name(delete) not in (conversation.name, conversation.id):
            raise UsageError(
                "To delete a conversation, give its whole name.", f'That is "{conversation.name}".'
            )
        store.delete(conversation)
        erase_rescued(conversation.id)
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
    with closing(ConversationStore.on_disk(create=False)) as store:
        conversation = store.named(name)
        conversation.tag(tags or (), remove=remove)
        if conversation.store_error:
            raise conversation.store_error
    output("".join(f"{each}\n" for each in conversation.tags))
