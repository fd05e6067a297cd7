"""Takes a recorded change back. Whatever has been written since then stays."""

from typing import Any

from chatui.conversation.changes import (
    BranchChange,
    Change,
    Deletion,
    PinChange,
    SetupChange,
    SummaryAdded,
)
from chatui.conversation.conversation import Conversation
from chatui.conversation.summaries import ends_with


def can_revert(conversation: Conversation, change: Change) -> bool:
    messages = conversation.messages
    match change:
        case BranchChange(before, after):
            is_there = bool(before.leaf and messages.find(before.leaf))
            return is_there and ends_with(messages, after.leaf)
        case Deletion(removal):
            parent = removal.messages[0].parent
            return parent is None or messages.find(parent) is not None
        case PinChange(message) | SummaryAdded(message):
            return messages.position(message) is not None
        case SetupChange():
            return bool(_earlier_values(conversation, change))


def revert(conversation: Conversation, change: Change) -> None:
    match change:
        case BranchChange(before):
            conversation.return_to(before)
        case Deletion():
            conversation.undelete(change)
        case PinChange(message, pinned):
            conversation.pin(conversation.messages.position(message) or 0, not pinned)
        case SetupChange():
            conversation.set_setup(**_earlier_values(conversation, change))
        case SummaryAdded():
            _remove_summary(conversation, change)


def _earlier_values(conversation: Conversation, change: SetupChange) -> dict[str, Any]:
    """Of the fields that it changed, and that nothing has changed again."""
    now = vars(conversation.setup)
    after = vars(change.after)
    earlier = {
        name: value
        for name, value in vars(change.before).items()
        if value != after[name] and now[name] == after[name]
    }
    if now["adapters_model"] != after["adapters_model"]:  # They were for another model.
        earlier.pop("adapters", None)
    if "adapters" not in earlier:
        earlier.pop("adapters_model", None)
    return earlier


def _remove_summary(conversation: Conversation, change: SummaryAdded) -> None:
    messages = conversation.messages
    index = messages.position(change.request) or 0
    if not any(map(messages.children, messages.children(change.request))):
        conversation.delete(index, alone=True)
        if messages.leaf == change.before.leaf:
            conversation.return_to(change.before)
    elif index + 2 < len(messages):
        conversation.delete(index, alone=True)
    else:  # The chat goes on from another version of the summary.
        conversation.pin(index, False)
