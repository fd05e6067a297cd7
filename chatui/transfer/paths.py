"""Takes the paths of the user's machine out of what leaves it, unless a restore needs them."""

import dataclasses
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from chatui.conversation.detached import ConversationTree
from chatui.conversation.message import Message
from chatui.conversation.parts import Recalled, without_folders
from chatui.protocol.dialogue import Adapter

_FILE_SETTINGS = ("json_schema", "grammar_file")

Rewrite = Callable[[str], str]


def for_sharing(messages: Iterable[Message]) -> list[Message]:
    """With only the names of attachments."""
    return [_unplaced(replace(each, parts=without_folders(each.parts))) for each in messages]


def for_export(tree: ConversationTree) -> ConversationTree:
    tree = ConversationTree(tree.record, for_sharing(tree.messages))
    return _with_paths(tree.with_record(draft=without_folders(tree.record.draft)), _from_home)


def for_backup(tree: ConversationTree) -> ConversationTree:
    """Attachments keep their paths, by which they are refreshed."""
    return _with_paths(
        ConversationTree(tree.record, list(map(_unplaced, tree.messages))), _from_home
    )


def on_this_machine(tree: ConversationTree) -> ConversationTree:
    return _with_paths(tree, lambda path: str(Path.home() / path[2:]) if path[:2] == "~/" else path)


def _from_home(path: str) -> str:
    """So that it doesn't name the user, and holds in another's home."""
    if not Path(path).is_relative_to(Path.home()):
        return path
    return f"~/{Path(path).relative_to(Path.home()).as_posix()}"


def _unplaced(message: Message) -> Message:
    """Without the paths of its passages, or those among the settings that 0.2.0 recorded."""
    parts = (replace(p, path="") if isinstance(p, Recalled) else p for p in message.parts)
    provenance = message.provenance
    if provenance and (sampling := provenance.sampling):
        bare: dict[str, Any] = {"knowledge": []}
        bare |= {name: os.path.basename(str(sampling.get(name))) for name in _FILE_SETTINGS}
        sampling = {name: bare.get(name, value) for name, value in sampling.items()}
        provenance = replace(provenance, sampling=sampling)
    return replace(message, parts=tuple(parts), provenance=provenance)


def _with_paths(tree: ConversationTree, rewrite: Rewrite) -> ConversationTree:
    """Those of its models, adapters, schemas and grammars."""

    def adapters(each: Iterable[Adapter]) -> tuple[Adapter, ...]:
        return tuple(replace(adapter, path=rewrite(adapter.path)) for adapter in each)

    def message(each: Message) -> Message:
        made = each.provenance
        return replace(each, provenance=made and replace(made, adapters=adapters(made.adapters)))

    def settings(values: dict[str, Any]) -> dict[str, Any]:
        """Never with `knowledge`: an import must not make the model read a folder here."""
        return {
            name: rewrite(str(value)) if name in _FILE_SETTINGS else value
            for name, value in values.items()
            if name != "knowledge"
        }

    record = tree.record
    return ConversationTree(record, list(map(message, tree.messages))).with_record(
        model=rewrite(record.model),
        adapters=adapters(record.adapters),
        adapters_model=rewrite(record.adapters_model),
        other_adapters={rewrite(m): adapters(each) for m, each in record.other_adapters.items()},
        settings=settings(record.settings),
        preset=dataclasses.replace(record.preset, settings=settings(record.preset.settings)),
    )
