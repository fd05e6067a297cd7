"""Examples from the user's own conversations."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import Media
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.training.examples import Example, examples_in
from chatui.transfer.picks import pairs_in
from chatui.transfer.training import teachable_exchanges

EDITS = "edits"
PICKS = "picks"
THIS_CHAT = "chat"
_EARLIER_EXCHANGES = 2
"""With more, a long chat would cost the square of its length, and the model could just copy."""


def replies(conversations: Iterable[Conversation]) -> list[Example]:
    return [example for each in conversations for example in _examples(each, lambda _: True)]


def tagged(store: ConversationStore, tag: str) -> list[Example]:
    return replies(store.each(listing.id for listing in store.listings(tag=tag)))


def edits(store: ConversationStore) -> list[Example]:
    found: list[Example] = []
    for conversation in store.each(store.with_edits()):
        every = [m for m in conversation.messages.everything() if m.role == "assistant"]
        answered = {message.parent for message in every if message.provenance}
        own = {m.id for m in every if not m.provenance and m.parent in answered}
        found += _examples(conversation, own.__contains__)
    return found


def picks(store: ConversationStore) -> list[Example]:
    return [
        example
        for conversation in store.with_picks()
        for pair in pairs_in(conversation)
        for example in _picked(pair, f'a pick in "{conversation.name}"')
    ]


def every_source(conversation: str) -> dict[str, list[Example]]:
    """By the name that `/train` takes. It opens the store anew, so that it can run in a thread."""
    with closing(ConversationStore.on_disk(create=False)) as store:
        found = {THIS_CHAT: replies(store.each([conversation]))}
        found |= {EDITS: edits(store), PICKS: picks(store)}
        return found | {f"#{tag}": tagged(store, tag) for tag in store.tags()}


def _picked(pair: dict[str, list[object]], place: str) -> Iterator[Example]:
    try:
        (example,) = examples_in(pair, place)
    except ChatuiError:  # A side's first reply may be the same as the other's call.
        return
    questions = [at for at, turn in enumerate(example.turns) if turn.role == "user"]
    first = min(questions[-1 - _EARLIER_EXCHANGES :], default=0)
    if not any(turn.calls for turn in (*example.turns[first:], example.reply)):
        yield example._replace(turns=example.turns[first:])


def _examples(conversation: Conversation, is_wanted: Callable[[str], bool]) -> Iterator[Example]:
    """Without the tools' definitions or a projector, an exchange with calls or media is no use."""
    exchanges = [e for e in teachable_exchanges(conversation.messages) if all(map(_is_text, e))]
    for number, (*asked, reply) in enumerate(exchanges):
        if asked and is_wanted(reply.original):
            earlier = exchanges[max(0, number - _EARLIER_EXCHANGES) : number]
            # A style that is always in the history is copied from there, and never learnt.
            if number % 2 == 0 and any(is_wanted(each[-1].original) for each in earlier):
                earlier = []
            turns = [message.as_turn() for each in (*earlier, asked) for message in each]
            place = f'a reply in "{conversation.name}"'
            yield Example(place, conversation.system, tuple(turns), reply.as_turn())


def _is_text(message: Message) -> bool:
    return not (message.calls or any(isinstance(part, Media) for part in message.parts))
