"""A session alone, with no front, on real llama.cpp."""

import pytest

from chatui.chat import events
from chatui.chat.comparison import Comparison, Rival
from chatui.chat.inspection import current_prompt
from chatui.chat.session import Session
from chatui.conversation.conversation import Conversation
from chatui.conversation.parts import Document, Text, from_text
from chatui.conversation.store import ConversationStore
from chatui.protocol.messages import Delta
from tests.support.encodings import put
from tests.support.rig import Rig, chatter
from tests.support.scripted import Scripted
from tests.support.sessions import models_on


@pytest.fixture
def session(tiny, tmp_path, monkeypatch):
    put(tmp_path / "notes.txt", "Buy milk\n")
    put(tmp_path / "logo.png", b"\x89PNG\0\0")
    monkeypatch.chdir(tmp_path)
    session = chatter(Rig(tiny(), parallel=2), 20).sibling(ConversationStore.on_disk().new("Kept"))
    session.heard = []
    session.listener = session.heard.append
    return session


def heard(session, *kinds):
    return [event for event in session.heard if isinstance(event, kinds)]


async def test_a_turn_with_an_attachment_a_stop_and_a_regenerate(session):
    session.listener = lambda e: isinstance(e, Delta) and e.written == 3 and session.stop()
    session.submit(from_text("Sum up @notes.txt"))
    await session.turns.wait()
    question, stopped = ConversationStore.on_disk().named("Kept").messages
    assert question.parts == (Document("notes.txt", "Buy milk"), Text("Sum up @notes.txt"))
    assert stopped.provenance.finish_reason == "cancelled"
    assert 3 <= stopped.provenance.usage.completion_tokens < 20

    session.listener = session.heard.append
    session.start(session.regenerate)
    await session.turns.wait()
    path = ConversationStore.on_disk().named("Kept").messages
    usage = path[1].provenance.usage
    assert path.children(question.id) == [stopped.id, path[1].id]
    assert (usage.completion_tokens, usage.prompt_tokens - usage.cached_tokens) == (20, 1)
    assert "".join(delta.text for delta in heard(session, Delta)) == path[1].text
    assert heard(session, events.ReplyStarted, events.ReplyEnded) == [
        events.ReplyStarted(),
        events.ReplyEnded(),
    ]
    assert "Buy milk\n</file>\n\nSum up" in (await current_prompt(session)).prompt


async def test_drafts_wait_their_turn_and_a_refusal_returns_all_that_were_not_sent(session):
    first, refused, last = map(from_text, ("One", "See @logo.png", "Three"))
    for draft in (first, refused, last):
        session.submit(draft)
    await session.turns.wait()
    assert [m.parts for m in session.conversation.messages if m.role == "user"] == [first]
    assert [event.draft for event in heard(session, events.DraftReturned)] == [last, refused]
    assert [e.error.cause for e in heard(session, events.TaskFailed)] == [
        "logo.png is binary, not text."
    ]


async def test_a_stop_before_the_turn_begins_returns_the_draft(session):
    session.submit(draft := from_text("Sum up @notes.txt"))
    assert session.stop()
    await session.turns.wait()
    assert heard(session, events.DraftReturned) == [events.DraftReturned(draft)]
    assert not session.conversation.messages


async def test_a_comparison_is_a_session_for_each_side(session):
    comparison = Comparison(session, [Rival(session.conversation.setup)])
    comparison.submit(from_text("Sum up @notes.txt"))
    await session.turns.wait()
    comparison.pick(comparison.sides[1])
    question, reply = (path := ConversationStore.on_disk().named("Kept").messages)
    assert question.parts[0] == Document("notes.txt", "Buy milk")
    assert (reply.provenance.entry.picked, len(path.children(question.id))) == (True, 2)


async def test_reading_ahead_leaves_unfinished_thinking_in_the_cache_until_the_user_types():
    session = Session(models_on(backend := Scripted(), "model.gguf"), Conversation())
    backend.put(reasoning="Hm")
    backend.end("length")
    await session.send("Hi")
    await session.prefill()
    assert backend.chores == []
    await session.prefill(from_text("Next"))
    assert [chore.draft for chore in backend.chores] == ["Next"]
