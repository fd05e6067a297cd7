"""Which summary stands in for the older messages of the shown branch, and for which of them."""

from typing import NamedTuple

from chatui.conversation.parts import Media, render
from chatui.conversation.tree import MessageTree

_UNKNOWN_WINDOW, _LONGEST = 8192, 1024
_BYTES_PER_TOKEN, _TOKENS_PER_TURN, _TOKENS_PER_MEDIA = 3, 8, 512


class PinnedSummary(NamedTuple):
    request: int
    """The index of its request."""
    since: int
    """That of the first message after the summary before it."""

    def first_kept(self, path: MessageTree, size: int) -> int:
        """The latest exchanges stay: up to a quarter of the window, and half of the messages."""
        kept, tokens = self.request, (size or _UNKNOWN_WINDOW) // 4
        for index in range(self.request - 1, (self.since + self.request) // 2 - 1, -1):
            parts = path[index].parts
            tokens -= len(render(parts).encode()) // _BYTES_PER_TOKEN + _TOKENS_PER_TURN
            tokens -= _TOKENS_PER_MEDIA * sum(isinstance(part, Media) for part in parts)
            if tokens < 0:
                break
            kept = index if path[index].role == "user" else kept
        return kept


def latest_summary(path: MessageTree) -> PinnedSummary | None:
    """Only one that is pinned, and was written to its end, counts."""
    *_, before, latest = -2, -2, *(at for at in path.pins() if _is_summary(path, at))
    return PinnedSummary(latest, before + 2) if latest >= 0 else None


def summary_sampling(size: int) -> dict[str, object]:
    """What a summary is written with, whatever the conversation's settings are."""
    longest = min((size or _UNKNOWN_WINDOW) // 8, _LONGEST)
    plain = {"reasoning_budget": 0, "json_schema": "", "grammar_file": "", "stop": ()}
    return {"max_tokens": longest, **plain}


def _is_summary(path: MessageTree, index: int) -> bool:
    if not (path[index].asks_for_summary and index + 1 < len(path)):
        return False
    reply = path[index + 1]
    was_stopped = reply.provenance and reply.provenance.finish_reason in (None, "cancelled")
    return reply.role == "assistant" and bool(reply.text.strip()) and not was_stopped
