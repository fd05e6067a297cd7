"""A chat alone, with no front, on real llama.cpp."""

import pytest

from chatui.chat import events
from chatui.chat.comparison import Comparison
from chatui.conversation.parts import Document, Text, from_text
from chatui.conversation.store import ConversationStore
from chatui.protocol.messages import Delta
from tests.support.chats import chat_on, current_prompt
from tests.support.encodings import put
from tests.support.rig import Rig, chatter
from tests.support.scripted import Scripted


@pytest.fixture
def chat(tiny, tmp_path, monkeypatch):
    put(tmp_path / "notes.txt", "Buy milk\n")
    put(tmp_path / "logo.png", b"\x89PNG\0\0")
    monkeypatch.chdir(tmp_path)
    chat = chatter(Rig(tiny(), parallel=2), 20).sibling(ConversationStore.on_disk().new("Kept"))
    chat.heard = []
    chat.events.subscribe(chat.heard.append)
    return chat


def heard(chat, *kinds):
    return [event for event in chat.heard if isinstance(event, kinds)]


async def test_a_turn_with_an_attachment_a_stop_and_a_regenerate(chat):
    def stop_early(event):
        if isinstance(event, Delta) and event.written == 3:
            chat.stop()

    chat.events.subscribe(stop_early)
    chat.submit(from_text("Sum up @notes.txt"))
    await chat.turns.wait()
    question, stopped = ConversationStore.on_disk().named("Kept").messages
    assert question.parts == (Document("notes.txt", "Buy milk"), Text("Sum up @notes.txt"))
    assert stopped.provenance.finish_reason == "cancelled"
    assert 3 <= stopped.provenance.usage.completion_tokens < 20

    chat.events.unsubscribe(stop_early)
    chat.heard.clear()
    chat.regenerate()
    await chat.turns.wait()
    path = ConversationStore.on_disk().named("Kept").messages
    usage = path[1].provenance.usage
    assert path.children(question.id) == [stopped.id, path[1].id]
    assert (usage.completion_tokens, usage.prompt_tokens - usage.cached_tokens) == (20, 1)
    assert "".join(delta.text for delta in heard(chat, Delta)) == path[1].text
    assert heard(chat, events.ReplyStarted, events.ReplyEnded) == [
        events.ReplyStarted(),
        events.ReplyEnded(),
    ]
    assert "Buy milk\n</file>\n\nSum up" in (await current_prompt(chat)).prompt


async def test_drafts_wait_their_turn_and_a_refusal_returns_all_that_were_not_sent(chat):
    first, refused, last = map(from_text, ("One", "See @logo.png", "Three"))
    for draft in (first, refused, last):
        chat.submit(draft)
    await chat.turns.wait()
    assert [m.parts for m in chat.conversation.messages if m.role == "user"] == [first]
    assert [event.draft for event in heard(chat, events.DraftReturned)] == [last, refused]
    assert [e.error.cause for e in heard(chat, events.TaskFailed)] == [
        "logo.png is binary, not text."
    ]


async def test_a_stop_before_the_turn_begins_returns_the_draft(chat):
    chat.submit(draft := from_text("Sum up @notes.txt"))
    assert chat.stop()
    await chat.turns.wait()
    assert heard(chat, events.DraftReturned) == [events.DraftReturned(draft)]
    assert not chat.conversation.messages


async def test_a_comparison_is_a_session_for_each_side(chat):
    comparison = Comparison(chat)
    comparison.submit(from_text("Sum up @notes.txt"))
    await chat.turns.wait()
    comparison.pick(comparison.sides[1], lambda kept: None)
    question, reply = (path := ConversationStore.on_disk().named("Kept").messages)
    assert question.parts[0] == Document("notes.txt", "Buy milk")
    assert (reply.provenance.entry.picked, len(path.children(question.id))) == (True, 2)


async def test_reading_ahead_leaves_unfinished_thinking_in_the_cache_until_the_user_types():
    chat = chat_on(backend := Scripted(), "model.gguf")
    backend.put(reasoning="Hm")
    backend.end("length")
    await chat.send("Hi")
    await chat.read_ahead.prefill()
    assert backend.chores == []
    await chat.read_ahead.prefill(from_text("Next"))
    assert [chore.draft for chore in backend.chores] == ["Next"]
