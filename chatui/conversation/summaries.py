"""Which summary stands in for the older messages of the shown branch, and for which of them."""

from typing import Any, NamedTuple

from chatui.conversation.parts import Media, render
from chatui.conversation.tree import MessageTree
from chatui.protocol.window import UNKNOWN_WINDOW

_LONGEST = 1024
_BYTES_PER_TOKEN = 3
_TOKENS_PER_TURN = 8
_TOKENS_PER_MEDIA = 512


class PinnedSummary(NamedTuple):
    request: int
    """The index of its request."""
    since: int
    """That of the first message after the summary before it."""

    def first_kept(self, messages: MessageTree, size: int) -> int:
        """The latest exchanges stay: up to a quarter of the window, and half of the messages.

        Unless the user has asked for the room, the very latest stays whatever its size.
        """
        provenance = messages[self.request + 1].provenance
        needs_one = bool(provenance and provenance.unasked)
        kept = self.request
        tokens = (size or UNKNOWN_WINDOW) // 4
        for index in range(self.request - 1, (self.since + self.request) // 2 - 1, -1):
            parts = messages[index].parts
            tokens -= len(render(parts).encode()) // _BYTES_PER_TOKEN + _TOKENS_PER_TURN
            tokens -= _TOKENS_PER_MEDIA * sum(isinstance(part, Media) for part in parts)
            if tokens < 0:
                break
            kept = index if messages[index].role == "user" else kept
        if needs_one and kept == self.request:
            questions = (at for at in range(kept - 1, -1, -1) if messages[at].role == "user")
            return next(questions, kept)
        return kept


def latest_summary(messages: MessageTree) -> PinnedSummary | None:
    """Only one that is pinned, and was written to its end, counts."""
    found = [at for at in messages.pins() if _is_answered_request(messages, at)]
    if not found:
        return None
    since = found[-2] + 2 if len(found) > 1 else 0
    return PinnedSummary(found[-1], since)


def summary_settings(size: int) -> dict[str, Any]:
    """What a summary is written with, whatever the conversation's settings are."""
    return {
        "max_tokens": min((size or UNKNOWN_WINDOW) // 8, _LONGEST),
        "reasoning_budget": 0,
        "json_schema": "",
        "grammar_file": "",
        "stop": (),
    }


def _is_answered_request(messages: MessageTree, index: int) -> bool:
    if messages[index].kind != "summary_request" or index + 1 == len(messages):
        return False
    reply = messages[index + 1]
    was_stopped = reply.provenance and reply.provenance.finish_reason in (None, "cancelled")
    return reply.kind == "summary" and bool(reply.text.strip()) and not was_stopped


def end_of_talk(messages: MessageTree) -> int:
    """The number of messages, without a last summary that nobody asked for."""
    provenance = messages[-1].provenance if messages else None
    return len(messages) - 2 if provenance and provenance.unasked else len(messages)


def ends_with(messages: MessageTree, message: str | None) -> bool:
    """Whether nothing has been said after it."""
    end = end_of_talk(messages)
    return message == messages.leaf or (end > 0 and message == messages[end - 1].id)


def is_withdrawn(messages: MessageTree, index: int) -> bool:
    """Whether it is a summary that has lost its text with a message's, or that one's request."""
    if messages[index].kind == "summary_request" and index + 1 < len(messages):
        index += 1
    message = messages[index]
    return message.kind == "summary" and not (message.parts or message.is_being_written)
