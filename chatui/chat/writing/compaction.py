"""Has the model summarise a conversation, so that its older part can leave the context window.

The request and its answer are a pinned exchange. They go on from the cache, and they are shown,
stored and edited as all messages are.
"""

from typing import NamedTuple

from chatui.backends import outcome
from chatui.chat.writing.exchange import Exchange
from chatui.conversation.changes import SummaryAdded
from chatui.conversation.context_window import pinned_indices, window_start
from chatui.conversation.message import Message, new_id
from chatui.conversation.parts import from_text
from chatui.conversation.summaries import end_of_talk, latest_summary
from chatui.errors import CancelledBeforeStart, ChatuiError, ReplyNotStarted
from chatui.phrases import plural
from chatui.protocol.messages import Fitted, FitWindow

SUMMARY_REQUEST = (
    "Summarise our conversation so far, for your own later use. Keep the names, facts and "
    "decisions, and what is still open. Give only the summary."
)


class Compaction(NamedTuple):
    summary: Message
    change: SummaryAdded
    replaced: int
    unseen: int
    """How many of those had to leave the window before the model could summarise them."""

    @property
    def notice(self) -> str:
        text = (
            f"The summary replaces {plural(self.replaced, 'message')} for the model. The chat "
            "keeps everything."
        )
        if self.unseen:
            text += f" It lacks the oldest {self.unseen:,}, for which there was no room."
        return f"{text} You can edit it, and /undo takes it back."


def summary_request() -> Message:
    return Message(role="user", kind="summary_request", parts=from_text(SUMMARY_REQUEST))


async def compact(exchange: Exchange) -> Compaction:
    """If it is stopped or fails, the conversation is as it was."""
    try:
        return await _compact(exchange)
    except ReplyNotStarted:
        raise
    except ChatuiError as error:
        raise ReplyNotStarted(error.cause, error.hint) from error


async def _compact(exchange: Exchange) -> Compaction:
    chat = exchange.chat
    conversation = chat.conversation
    messages = chat.conversation.messages
    before = conversation.place
    start = window_start(conversation)
    end = len(messages)
    if (earlier := latest_summary(messages)) and earlier.request == end - 2:
        hint = "/regenerate writes it again." if end_of_talk(messages) == end else ""
        raise ReplyNotStarted("Nothing has been said since the summary.", hint)
    if end - start < 4:
        raise ReplyNotStarted("There is too little to summarise yet.")

    request = summary_request()
    dialogue = (await chat.planner.plan_prompt(request)).dialogue
    fit = await outcome(chat.models.current.backend, FitWindow(new_id(), dialogue, 0), Fitted)
    if fit.start == request.id:
        hint = "A larger --ctx-size would make room."
        raise ReplyNotStarted("The last exchange is too long to leave room for a summary.", hint)
    first_seen = messages.position(fit.start) or 0

    exchange.begin()
    conversation.append(request)
    try:
        reply = await exchange.answer()
        if reply.provenance and reply.provenance.finish_reason == "cancelled":
            raise CancelledBeforeStart
        if reply.calls or not reply.text.strip():
            raise ReplyNotStarted(
                "The model gave no summary.", "Try again, perhaps after /tools none."
            )
    except BaseException:
        conversation.retract(end)
        conversation.return_to(before)
        raise
    conversation.pin(end)

    summary = latest_summary(messages)
    assert summary
    first_kept = summary.first_kept(messages, dialogue.window.size)
    replaced = set(range(start, first_kept)).difference(pinned_indices(messages))
    unseen = sum(index < first_seen for index in replaced)
    return Compaction(reply, SummaryAdded(request.id, before), len(replaced), unseen)
