"""Has the model summarise a conversation, so that its older part can leave the context window.

The request and its answer are a pinned exchange like any other. They go on from the cache, and
they are shown, stored and edited as all messages are.
"""

from typing import NamedTuple

from chatui.backends import outcome
from chatui.chat.responder import Responder
from chatui.conversation.context_window import window_start
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import SUMMARY_REQUEST, Message, new_id
from chatui.conversation.parts import from_text
from chatui.conversation.summaries import latest_summary
from chatui.errors import ReplyNotStarted
from chatui.protocol.messages import Fitted, FitWindow


class Compaction(NamedTuple):
    request: Message
    replaced: int
    unseen: int
    """How many of those had to leave the window before the model could summarise them."""

    def undo(self, conversation: Conversation) -> None:
        """Whatever has been said since stays."""
        path = conversation.messages
        if (index := path.position(self.request.id)) is None:
            return
        if not any(map(path.children, path.children(self.request.id))):
            path.remove(index, branch=True)
        elif index + 2 < len(path):
            conversation.delete(index, alone=True)
        else:  # The chat goes on from another version of the summary.
            path[index].pinned = False
            path.touch(path[index])
        conversation.save()


async def compact(session: Responder) -> Compaction | None:
    """If it is stopped or fails, the conversation is as it was."""
    conversation, path = session.conversation, session.conversation.messages
    size = (await session.model.load()).window
    start, end, window = window_start(conversation), len(path), conversation.window
    if (earlier := latest_summary(path)) and earlier.request == end - 2:
        raise ReplyNotStarted(
            "Nothing has been said since the summary.", "/regenerate writes it again."
        )
    if end - start < 4:
        raise ReplyNotStarted("There is too little to summarise yet.")
    request = conversation.append(Message(role="user", parts=from_text(SUMMARY_REQUEST)))
    try:
        fit = FitWindow(new_id(), await session.dialogue(), 0)
        first = path.position((await outcome(session.model.backend, fit, Fitted)).start) or 0
        if first >= end:
            hint = "A larger --ctx-size would make room."
            raise ReplyNotStarted("The last exchange leaves no room for a summary's request.", hint)
        if session.is_stopped:
            return None
        reply = await session.answer()
        assert reply.provenance
        if reply.provenance.finish_reason == "cancelled":
            return None
        if reply.calls or not reply.text.strip():
            raise ReplyNotStarted("The model gave no summary.", "Try again, or with its tools off.")
        request.pinned = True
        path.touch(request)
        summary = latest_summary(path)
        assert summary
        replaced = max(0, summary.first_kept(path, size) - start)
        return Compaction(request, replaced, max(0, min(replaced, first - start)))
    finally:
        if not request.pinned:
            path.remove(end, branch=True)
            conversation.window = window
        conversation.save()
