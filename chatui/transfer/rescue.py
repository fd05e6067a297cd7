"""Files for what the store could not take by the time that chatui ended."""

import os
import tempfile
from collections.abc import Callable, Container, Iterator
from contextlib import closing, suppress
from pathlib import Path

from chatui.conversation.changes import Place
from chatui.conversation.conversation import Conversation
from chatui.conversation.detached import ConversationTree
from chatui.conversation.message import new_id
from chatui.conversation.record import Record
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.files.fingerprints import digest

Tell = Callable[[str], None]


def rescue(store: ConversationStore, tell: Tell) -> None:
    """Every ending comes through here. It waits for no lock, and raises nothing."""
    for conversation in store.at_risk():
        if path := _write(conversation):
            tell(
                f'"{conversation.name}" was not saved, but is kept in {path}\n'
                "The next `chatui run` offers to bring it back."
            )
        else:
            from chatui.transfer.documents import to_markdown

            tell(f"This could not be saved anywhere:\n\n{to_markdown(conversation)}")


def rescued() -> list[Path]:
    """The oldest first. Another user's file in the temporary folder doesn't count."""
    found = []
    for folder in _folders():
        with suppress(OSError):
            for path in folder.glob(f"{_prefix()}*.json"):
                status = path.lstat()
                if status.st_uid == getattr(os, "getuid", int)():
                    found.append((status.st_mtime, path))
    return [path for _, path in sorted(found)]


def recover(store: ConversationStore, path: Path) -> str:
    """Put a rescued conversation into the store, and give its name."""
    from chatui.transfer.reading import read_conversations

    if store.store_error:
        raise store.store_error
    name = store.recover(read_conversations(path)[0])
    with suppress(OSError):
        path.unlink()
    return name


def erase_rescued(conversation: str, messages: Container[str] | None = None) -> None:
    """Take a deleted conversation, or some of its messages, out of any file that has it."""
    for path in rescued():
        from chatui.transfer.reading import read_conversations

        with suppress(ChatuiError, OSError):
            (tree,) = read_conversations(path)
            if tree.record.id == conversation and (
                messages is None or _write_without(tree, messages)
            ):
                path.unlink()


def _write_without(tree: ConversationTree, deleted: Container[str]) -> bool:
    """Whether the rest is safe."""
    with closing(ConversationStore.in_memory()) as store:
        conversation = store.open(store.add([tree])[0].id)
        for message in reversed(tree.messages):
            if message.id in deleted and conversation.messages.find(message.id):
                conversation.show(message.id)
                conversation.delete(conversation.messages.position(message.id) or 0, alone=True)
        conversation.return_to(Place(tree.without(deleted).record.leaf, conversation.window))
        return conversation.is_empty or _write(conversation) is not None


def _folders() -> Iterator[Path]:
    """The second may be on another disk."""
    yield folders.data()
    with suppress(OSError):
        yield Path(tempfile.gettempdir())


def _prefix() -> str:
    return f"chatui-rescued-{digest(folders.data())[:8]}-"


def _write(conversation: Conversation) -> Path | None:
    for export in (_whole, _unsaved_part):
        for folder in _folders():
            path = folder / f"{_prefix()}{new_id()}.json"
            try:
                document = export(conversation).encode()
                with open(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), "wb") as file:
                    file.write(document)
                    file.flush()
                    os.fsync(file)
                return path
            except (OSError, ChatuiError):
                with suppress(OSError):
                    path.unlink()
    return None


def _whole(conversation: Conversation) -> str:
    from chatui.transfer.native import encode

    return encode(ConversationTree.of(conversation))


def _unsaved_part(conversation: Conversation) -> str:
    """As a conversation of its own, for when the whole can't be read or is too large to write."""
    messages = conversation.unwritten_messages
    tree = ConversationTree(Record(**conversation.values()), messages)
    tree = tree.with_ids(new_id(), {message.id: new_id() for message in messages})
    tree = tree.with_record(
        name=f"{conversation.name} (rescued)",
        named=True,
        length=len(messages),
        leaf=tree.messages[-1].id if messages else None,
    )
    with closing(ConversationStore.in_memory()) as store:
        return _whole(store.open(store.add([tree])[0].id))
