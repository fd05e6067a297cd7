"""Has the model summarise a conversation, so that its older part can leave the context window.

The request and its answer are a pinned exchange like any other. They go on from the cache, and
they are shown, stored and edited as all messages are.
"""

from typing import NamedTuple

from msgspec.structs import replace

from chatui.conversation.context_window import window_start
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import SUMMARY_REQUEST, Message
from chatui.conversation.parts import Media, from_text, render
from chatui.errors import Refused
from chatui.protocol.dialogue import Window
from chatui.session.responder import Responder

_UNKNOWN_WINDOW, _LONGEST_SUMMARY = 8192, 1024
_BYTES_PER_TOKEN, _TOKENS_PER_TURN, _TOKENS_PER_MEDIA = 3, 8, 512


class Summary(NamedTuple):
    request: str
    replaced: int
    window_before: Window
    earlier: list[str]
    """The requests for the summaries that it has taken the place of."""

    def undo(self, conversation: Conversation) -> None:
        path = conversation.path
        _pin(conversation, [self.request], pinned=False)
        _pin(conversation, self.earlier, pinned=True)
        if path.position(self.request) == len(path) - 2:
            path.remove(len(path) - 2, branch=True)
        conversation.window = self.window_before
        conversation.save()


async def compact(session: Responder) -> Summary | None:
    """If it is stopped or fails, the conversation is as it was."""
    conversation, path = session.conversation, session.conversation.path
    size = (await session.model.load()).window or _UNKNOWN_WINDOW
    start, end, window = window_start(conversation), len(path), conversation.window
    kept = _first_kept(conversation, size // 4)
    earlier = [path[at].id for at in path.pins() if path[at].asks_for_summary]
    request = conversation.append(Message(role="user", parts=from_text(SUMMARY_REQUEST)))
    try:
        longest = min(size // 8, _LONGEST_SUMMARY)
        reply = await session.answer_with(
            max_tokens=longest, reasoning_budget=0, json_schema="", grammar_file="", stop=()
        )
        assert reply.provenance
        if reply.provenance.finish_reason == "cancelled":
            return None
        if reply.calls or not reply.text.strip():
            raise Refused("The model gave no summary.", "Try again, or with its tools off.")
        _pin(conversation, earlier, pinned=False)
        _pin(conversation, [request.id], pinned=True)
        conversation.window = replace(conversation.window, due=path[kept].id)
        return Summary(request.id, kept - start, window, earlier)
    finally:
        if not request.pinned:
            path.remove(end, branch=True)
            conversation.window = window
        conversation.save()


def _first_kept(conversation: Conversation, tokens: int) -> int:
    """The start of the latest exchanges that have about that many tokens, and half at the most."""
    path, start = conversation.path, window_start(conversation)
    if len(path) - start < 4:
        raise Refused("There is too little to summarise yet.")
    kept = len(path)
    for index in range(len(path) - 1, (start + len(path)) // 2 - 1, -1):
        parts = path[index].parts
        tokens -= len(render(parts).encode()) // _BYTES_PER_TOKEN + _TOKENS_PER_TURN
        tokens -= _TOKENS_PER_MEDIA * sum(isinstance(part, Media) for part in parts)
        if tokens >= 0 and path[index].role == "user":
            kept = index
    return kept


def _pin(conversation: Conversation, ids: list[str], *, pinned: bool) -> None:
    for message in filter(None, map(conversation.path.find, ids)):
        message.pinned = pinned
        conversation.path.touch(message)
