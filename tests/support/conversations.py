"""Puts conversations into the test's store."""

from chatui.conversation.archive import Archive
from chatui.conversation.message import Message


def stored(*lines, archive=None, name=""):
    """The lines alternate between the user and the assistant."""
    conversation = (archive or Archive.on_disk()).new(name)
    for number, text in enumerate(lines):
        conversation.append(Message(role=("user", "assistant")[number % 2], text=text))
    conversation.save()
    return conversation


def texts(conversation):
    return [message.text for message in conversation.path]
