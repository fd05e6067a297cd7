"""The part of a conversation that the model gets to see."""

from bisect import bisect_left

from msgspec.structs import replace

from chatui.conversation.conversation import Conversation
from chatui.conversation.notes import notes_of
from chatui.conversation.parts import render
from chatui.conversation.summaries import is_withdrawn, latest_summary
from chatui.conversation.tree import MessageTree
from chatui.protocol.dialogue import MOST_CHARACTERS_PER_TOKEN, Dialogue, Turn, Window


def window_start(conversation: Conversation) -> int:
    """The index from which the model sees every message."""
    return conversation.messages.position(conversation.window.start) or 0


def dropped_count(conversation: Conversation) -> int:
    start = window_start(conversation)
    return start and start - sum(index < start for index in pinned_indices(conversation.messages))


def still_has(conversation: Conversation) -> str:
    """What the model has of the messages that have left, in words for the user."""
    window, messages = conversation.window, conversation.messages
    kept = []
    if count := len(window.noted) + len(window.partly_noted):
        kept.append(f"your words from {count:,} of them")
    if latest_summary(messages):
        kept.append("a summary")
    return ", and ".join(kept)


def characters_lost(messages: MessageTree, window: Window, index: int) -> int | None:
    """If the start of this message has left the window, how much of its text has."""
    message = messages[index]
    lost = window.cut.text if window.cut and window.cut.message == message.id else None
    first = messages.position(window.shortened.exchange) if window.shortened else None
    if window.shortened and first is not None and first <= index:
        is_in_it = all(messages[at].role != "user" for at in range(first + 1, index + 1))
        turn = message.as_turn()
        start = window.shortened.start_in(replace(turn, text=turn.text[lost:])) if is_in_it else 0
        return (lost or 0) + start if start else lost
    return lost


def pinned_indices(messages: MessageTree, *more: int) -> list[int]:
    """A pin keeps its whole exchange, so that questions and answers still alternate.

    Of the summaries, only the latest is kept.
    """
    latest = summary.request if (summary := latest_summary(messages)) else None
    pins = (at for at in messages.pins() if at == latest or messages[at].kind != "summary_request")
    indices: set[int] = set()
    for pin in (*pins, *more):
        first = pin
        end = pin + 1
        while first > 0 and messages[first].role != "user":
            first -= 1
        while end < len(messages) and messages[end].role != "user":
            end += 1
        indices.update(range(first, end))
    return sorted(indices)


def dialogue(conversation: Conversation, window: Window, *, without_last: bool = False) -> Dialogue:
    """The pinned exchanges, all from the window's start on, and the notes of the rest."""
    messages = conversation.messages
    start = messages.position(window.start) or 0
    pinned = pinned_indices(messages)
    end = len(messages) - 1 if without_last else len(messages)
    seen = [*(index for index in pinned if index < start), *range(start, end)]
    seen = [index for index in seen if not is_withdrawn(messages, index)]
    turns = [replace(messages[index].as_turn(), pinned=index in pinned) for index in seen]

    notes = conversation.notebook.before(messages, start, conversation.revision, window.size)
    if seen and seen[0] < start:
        notes = [
            replace(note, place=bisect_left(seen, messages.position(note.message) or 0))
            for note in notes
        ]
    for place, index in enumerate(seen):
        if index >= start:
            notes += notes_of(messages[index], place, is_first=index == 0)
    return replace(dialogue_of(conversation, turns, window), notes=tuple(notes))


def dialogue_of(conversation: Conversation, turns: list[Turn], window: Window) -> Dialogue:
    return Dialogue(
        conversation=conversation.id,
        is_persistent=conversation.is_persistent,
        revision=conversation.revision,
        system=conversation.system,
        turns=tuple(turns),
        window=window,
        date=conversation.created,
    )


def next_window(messages: MessageTree, window: Window, size: int) -> Window:
    """The last one, unless the size, the branch or the summary is another now.

    It starts early enough for all that could fit into `size` tokens, which is 0 if unknown.
    """
    start = messages.position(window.start)
    summary = latest_summary(messages)
    request = messages[summary.request].id if summary else None
    is_same = start is not None and request == window.summary
    if summary is None:
        kept = 0
    elif start and is_same and (window.size == size or start <= summary.request):
        kept = start
    else:
        kept = summary.first_kept(messages, size)
    if start is None or window.size != size or (not is_same and start > kept):
        earliest = _earliest_within(messages, size * MOST_CHARACTERS_PER_TOKEN) if size else 0
        start = earliest if window.size == size else max(earliest, kept)
    due = window.due if request == window.summary else None
    if kept > max(start, messages.position(due) or 0):
        due = messages[kept].id  # The cache can then shift, and the rest isn't read again.
    if window.size != size:
        window = Window(size)
    return replace(window, start=messages[start].id if start else None, due=due, summary=request)


def _earliest_within(messages: MessageTree, characters: int) -> int:
    for index in range(len(messages) - 1, 0, -1):
        message = messages[index]
        shown = message.run and message.run.shown
        characters -= (shown or len(render(message.parts))) + MOST_CHARACTERS_PER_TOKEN
        if characters < 0 and message.role == "user":
            return index
    return 0
