"""`chatui cache`."""

from contextlib import closing, suppress
from datetime import datetime
from typing import Annotated

import typer

from chatui.backends.local import engines
from chatui.cli.console import JsonFlag, output, output_json
from chatui.conversation.database.connection import StoreError
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.files import conversion_folder, index_folder, kv_folder
from chatui.files.fingerprints import digest
from chatui.protocol.sharing import records
from chatui.render.sanitise import one_line


def cache(
    clear: Annotated[
        bool, typer.Option("--clear", help="Delete it. All of it is made again when needed.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the cache, which spares the model reading conversations again."""
    engines.save()
    for record in records() if clear else ():
        engines.stop(record, only_if_idle=True)  # Its cache is in memory too.
    before = kv_folder.listing()
    indexed = index_folder.size()
    converted = sum(adapter.size for adapter in conversion_folder.listing())
    if clear:
        kv_folder.trim(0)
        index_folder.clear()
        conversion_folder.clear()
    states = kv_folder.listing()[::-1]
    adapters = conversion_folder.listing()
    if clear and (left := states or adapters):
        raise ChatuiError(f"Can't delete {left[0].path}.", "Check its folder's permissions.")
    names = {}
    with suppress(StoreError), closing(ConversationStore.on_disk(create=False)) as store:
        names = {digest(listing.id): listing.name for listing in store.listings()}
    total = sum(state.size for state in states)
    times = {state: datetime.fromtimestamp(state.used).astimezone() for state in states}

    if as_json:
        snapshots = [
            {
                "chat": names.get(state.conversation),
                "bytes": state.size,
                "used": times[state].isoformat(timespec="seconds"),
            }
            for state in states
        ]
        sizes = {"bytes": total, "index_bytes": index_folder.size()}
        sizes["adapter_bytes"] = sum(adapter.size for adapter in adapters)
        lists = {
            "snapshots": snapshots,
            "adapters": [{"path": str(each.path), "bytes": each.size} for each in adapters],
        }
        output_json({"folder": str(kv_folder.location()), **sizes, **lists})
    elif clear:
        output(f"Cleared {_size(indexed + converted + sum(state.size for state in before))}.\n")
    else:
        for state in states:
            name = one_line(names.get(state.conversation, "(no saved conversation)"))
            output(f"{times[state]:%Y-%m-%d %H:%M} {_size(state.size):>12}  {name}\n")
        output(f"{_size(total)} in {kv_folder.location()}\n")
        if indexed:
            output(f"{_size(indexed)} of indexes in {index_folder.location()}\n")
        if adapters:
            folder = conversion_folder.location()
            for path, size in adapters:
                output(f"{_size(size):>29}  {path.relative_to(folder)}\n")
            output(f"{_size(converted)} of converted adapters in {folder}\n")


def _size(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"
