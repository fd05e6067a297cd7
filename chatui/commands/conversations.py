"""Commands about whole conversations."""

from contextlib import suppress

from chatui.chat.chat import Chat
from chatui.chat.events import Changed
from chatui.commands.command import Front, Values, listing
from chatui.commands.typed import unquoted
from chatui.conversation.conversation import Conversation
from chatui.conversation.database.search import SearchHit
from chatui.conversation.record import ARCHIVED
from chatui.errors import ChatuiError, UsageError
from chatui.phrases import plural

_LISTED = 20


def quit_(front: Front, _: str) -> None:
    front.quit()


def new(front: Front, _: str) -> None:
    front.open(fresh(front.chat))


def fresh(chat: Chat) -> Conversation:
    """A new conversation, set up as this chat's is."""
    return chat.app.store.new(setup=chat.conversation.setup)


def chats(front: Front, name: str) -> None:
    app = front.chat.app
    if name:
        front.open(app.get_conversation(app.store.named(unquoted(name)).id))
    elif latest := app.store.listings(_LISTED, archived=False):
        lines = listing({each.name: plural(each.messages, "message") for each in latest})
        front.show(f"{lines}\n/chats NAME opens one.")
    else:
        front.show("There are no conversations yet.")


def search(front: Front, text: str) -> None:
    if not text:
        raise UsageError("/search takes the words to look for.")
    if hits := front.chat.app.store.search(text, _LISTED):
        lines = [f"{hit.name}: {hit.excerpt}" if hit.excerpt else hit.name for hit in hits]
        front.show("\n".join([*lines, "/chats NAME opens one."]))
    else:
        front.show("Nothing was found.")


def show_hit(chat: Chat, hit: SearchHit) -> int | None:
    """Show the branch that has the match, or a copy of it. Returns its index there."""
    messages = chat.conversation.messages
    if not (hit.message and messages and (found := messages.find(hit.message))):
        return None
    if (index := messages.position(found.id)) is not None:
        return index
    for index, message in enumerate(messages):
        if message.original == found.original:
            return index
    chat.app.record(chat.conversation, chat.show(found.id), "Back on the earlier branch")
    chat.events.warn("That match is on another branch, now shown. /undo goes back.")
    return messages.position(found.id)


def fork(front: Front, _: str) -> None:
    fork_at(front, len(front.chat.conversation.messages) - 1)


def fork_at(front: Front, index: int) -> None:
    chat = front.chat
    chat.require_idle()
    if not chat.conversation.messages:
        raise ChatuiError("There are no messages to fork yet.")
    front.open(chat.app.store.fork(chat.conversation, index))
    front.chat.events.remark(f'Now in "{front.chat.conversation.name}"')


def rename(front: Front, name: str, conversation: Conversation | None = None) -> None:
    conversation = conversation or front.chat.conversation
    front.chat.app.store.rename(conversation, name)
    _saved(front, conversation, f'Renamed to "{conversation.name}"')


def tag(front: Front, text: str) -> None:
    """Each word is added, or taken off if it starts with a minus."""
    conversation = front.chat.conversation
    names = text.replace(",", " ").split()
    conversation.tag(name for name in names if not name.startswith("-"))
    conversation.tag((name for name in names if name.startswith("-")), remove=True)
    tags = " ".join(f"#{each}" for each in conversation.tags)
    _saved(front, conversation, f"Tagged {tags}" if tags else "It has no tags; /tag NAME adds one")


def tag_names(chat: Chat) -> Values:
    with suppress(ChatuiError):
        known = {name: f"{count:,} have it" for name, count in chat.app.store.tags().items()}
        return known | {f"-{name}": "Take it off" for name in chat.conversation.tags}
    return {}


def toggle_archived(front: Front, _: str, conversation: Conversation | None = None) -> None:
    conversation = conversation or front.chat.conversation
    was_archived = ARCHIVED in conversation.tags
    conversation.tag([ARCHIVED], remove=was_archived)
    remark = "Back in the list" if was_archived else f"Archived; search for #{ARCHIVED}"
    _saved(front, conversation, remark)


def _saved(front: Front, conversation: Conversation, remark: str) -> None:
    if conversation.store_error:
        raise conversation.store_error
    front.chat.events.emit(Changed())
    front.chat.events.remark(remark)


def delete(front: Front, _: str) -> None:
    app = front.chat.app
    conversation = front.chat.conversation
    app.delete(conversation, is_shown=True)
    front.open(app.store.new())
    tell_of_deletion(front.chat, conversation)


def tell_of_deletion(chat: Chat, conversation: Conversation) -> None:
    chat.events.emit(Changed())
    chat.events.warn(f'Deleted "{conversation.name}". /undo brings it back, until you quit.')


def undo(front: Front, _: str) -> None:
    before = front.chat.conversation.id
    remark, conversation = front.chat.undo()
    if conversation and conversation is not front.chat.conversation:
        front.open(conversation)
    if conversation and conversation.id != before:
        remark += f', in "{conversation.name}"'
    front.chat.events.emit(Changed())
    front.chat.events.remark(remark)
