"""Puts conversations into the test's store."""

from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore


def stored(*lines, store=None, name=""):
    """The lines alternate between the user and the assistant. Each is text or parts."""
    conversation = (store or ConversationStore.on_disk()).new(name)
    for number, text in enumerate(lines):
        parts = from_text(text) if isinstance(text, str) else text
        conversation.append(Message(role=("user", "assistant")[number % 2], parts=parts))
    conversation.save()
    return conversation


def texts(conversation):
    return [message.text for message in conversation.messages]
