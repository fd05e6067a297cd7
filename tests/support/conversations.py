"""Puts conversations into the test's store."""

from chatui.conversation.archive import Archive
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text


def stored(*lines, archive=None, name=""):
    """The lines alternate between the user and the assistant. Each is text or parts."""
    conversation = (archive or Archive.on_disk()).new(name)
    for number, text in enumerate(lines):
        parts = from_text(text) if isinstance(text, str) else text
        conversation.append(Message(role=("user", "assistant")[number % 2], parts=parts))
    conversation.save()
    return conversation


def texts(conversation):
    return [message.text for message in conversation.path]
