"""A backup: a zip with each conversation's JSON export, and each picture and sound once."""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from chatui.conversation.database.rows import digest_of
from chatui.conversation.detached import ConversationTree
from chatui.conversation.parts import Media, Parts
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.transfer.native import to_json

_IN_BACKUP = b"sha256:"


def write_backup(store: ConversationStore, path: Path, report: Callable[[int, int], None]) -> int:
    """It appears whole or not at all. Returns how many conversations it has."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    listings = store.listings()[::-1]
    stored = set[str]()
    count = 0

    def put_aside(media: Media) -> bytes:
        if (name := digest_of(media)) not in stored:
            stored.add(name)
            backup.writestr(f"media/{name}", media.data, zipfile.ZIP_STORED)
        return _IN_BACKUP + name.encode()

    try:
        with open(os.open(partial, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), "wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as backup:
                for conversation in store.each(listing.id for listing in listings):
                    tree = _swap_media(ConversationTree.of(conversation), put_aside)
                    backup.writestr(f"conversations/{count:07}.json", to_json(conversation, tree))
                    report(count := count + 1, len(listings))
            file.flush()
            os.fsync(file)
        partial.replace(path)
    except OSError as error:
        raise ChatuiError(f"Can't write {path}: {error.strerror}.") from None
    finally:
        if os.path.lexists(partial):
            partial.unlink()
    return count


def restore_media(
    tree: ConversationTree, find: Callable[[str], bytes | None], source: str
) -> ConversationTree:
    def fetch(media: Media) -> bytes:
        if not media.data.startswith(_IN_BACKUP):
            return media.data
        if (data := find(media.data.removeprefix(_IN_BACKUP).decode(errors="replace"))) is None:
            raise ChatuiError(f"{source} lacks its {media.name}.", "Import the whole backup.")
        return data

    return _swap_media(tree, fetch)


def _swap_media(tree: ConversationTree, data_for: Callable[[Media], bytes]) -> ConversationTree:
    def swapped(parts: Parts) -> Parts:
        return tuple(replace(p, data=data_for(p)) if isinstance(p, Media) else p for p in parts)

    messages = [replace(message, parts=swapped(message.parts)) for message in tree.messages]
    return ConversationTree(tree.record, messages).with_record(draft=swapped(tree.record.draft))
