"""Puts conversations into the test's store."""

from itertools import cycle

from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore


def stored(*lines, store=None, name=""):
    """The lines alternate between the user and the assistant. Each is text or parts."""
    conversation = (store or ConversationStore.on_disk()).new(name)
    parts = [from_text(line) if isinstance(line, str) else line for line in lines]
    roles = cycle(("user", "assistant"))
    conversation.extend(Message(role=next(roles), parts=each) for each in parts)
    return conversation


def texts(conversation):
    return [message.text for message in conversation.messages]
