"""A backup: a zip of the conversations as JSON, each picture and sound once, and the config."""

import os
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import tomlkit
from msgspec.structs import replace

from chatui.conversation.database.rows import digest_of
from chatui.conversation.detached import ConversationTree
from chatui.conversation.parts import Media, Parts
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.files.text import read_stream, read_text, write_text
from chatui.transfer.bundle import Bundle
from chatui.transfer.native import encode
from chatui.transfer.paths import for_backup

LEFT_OUT = (
    "A backup leaves out MCP servers and their keys, the weights of models and adapters, and which "
    "tools and folders to recall from each chat had on."
)
_IN_BACKUP = b"sha256:"
_NOTE = "chatui-backup.txt"
_CONFIG = "config.toml"
_OWN_FILE = re.compile(r"(?i)config\.toml|prompts/[^/\\:]+\.md|themes/[^/\\:]+\.toml")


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
                backup.writestr(_NOTE, f"`chatui import` restores this.\n{LEFT_OUT}\n")
                for name, content in _own_files():
                    backup.writestr(f"config/{name}", content)
                for conversation in store.each(listing.id for listing in listings):
                    tree = _swap_media(for_backup(ConversationTree.of(conversation)), put_aside)
                    backup.writestr(f"conversations/{count:07}.json", encode(tree))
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


def _own_files() -> Iterator[tuple[str, str]]:
    """The config, presets and themes, by their paths in the config folder."""
    folder = folders.config()
    for path in sorted([folder / _CONFIG, *folder.glob("*/[!.]*")]):
        name = path.relative_to(folder).as_posix()
        if _OWN_FILE.fullmatch(name) and path.is_file():
            yield name, _without_servers(name, read_text(path))


def _without_servers(name: str, text: str) -> str:
    """They hold keys, and a backup that someone else made must not bring commands."""
    if name.lower() != _CONFIG:
        return text
    try:
        document = tomlkit.parse(text)
    except (ValueError, RecursionError, tomlkit.exceptions.TOMLKitError) as error:
        raise ChatuiError(f"{name} is not valid TOML: {error}.", "Mend it first.") from None
    document.pop("mcp_servers", None)
    return tomlkit.dumps(document)


def restore_files(bundle: Bundle, *, dry_run: bool) -> list[str] | None:
    """The names that they get, or None if it is no backup. No file is replaced."""
    if not (note := next((m.name for m in bundle.members if m.name.endswith(_NOTE)), None)):
        return None
    restored = []
    for member in bundle.members:
        name = member.name.removeprefix(f"{note.removesuffix(_NOTE)}config/")
        if name == member.name or not _OWN_FILE.fullmatch(name):
            continue
        with member.open() as file:
            text = _without_servers(name, read_stream(file, member.name))
        path = folders.config() / name
        while os.path.lexists(path) and _without_servers(name, read_text(path)) != text:
            path = path.with_stem(f"{path.stem}-restored")
        if not os.path.lexists(path):
            restored.append(path.relative_to(folders.config()).as_posix())
            if not dry_run:
                write_text(path, text)
    return restored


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
