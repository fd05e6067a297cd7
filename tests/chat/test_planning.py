"""Planning a prompt changes nothing, and what was too large for one window is tried afresh."""

import asyncio

import pytest

from chatui.chat.inspection import next_prompt
from chatui.conversation.context_window import window_start
from chatui.conversation.parts import Document, from_text, recalled
from chatui.conversation.store import ConversationStore
from tests.support.chats import finish, loaded_chat
from tests.support.conversations import stored
from tests.support.encodings import put
from tests.support.rig import Rig

FILLER = [f"Line {n} is about nothing much, and takes up some room." for n in range(80)]
DRAFT = from_text("What is my dog called? " + "I can't think of it just now. " * 12)


@pytest.fixture
def full(small_model):
    """A chat whose window is full, and whose first message has left it."""
    rig = Rig(small_model, ctx_size=512, cache_disk=0)
    conversation = stored("My dog is called Biscuit.", "Noted.", *FILLER, name="Dog")
    flags = {"temp": 0, "max_tokens": 2, "recall": 200}
    chat = loaded_chat(rig, small_model, flags, conversation)
    rig.say(chat, "Thanks")
    return chat


@pytest.mark.parametrize(
    "look_ahead",
    [next_prompt, lambda chat, draft: chat.read_ahead.read_draft(draft)],
    ids=["preview", "read ahead"],
)
def test_a_draft_that_is_never_sent_leaves_the_window(full, look_ahead):
    conversation = full.conversation
    before = conversation.window
    start = window_start(conversation)
    asyncio.run(look_ahead(full, DRAFT))
    conversation.save()
    assert ConversationStore.on_disk().named("Dog").window == before

    finish(full.submit, DRAFT)
    assert recalled(conversation.messages[-2].parts)
    assert window_start(conversation) > start, "sending it does move the window"


@pytest.mark.parametrize("in_a_new_chat", [False, True])
def test_a_file_that_was_too_large_is_read_whole_in_a_larger_window(
    tiny, tmp_path, monkeypatch, in_a_new_chat
):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "big.txt", "".join(f"Line {n}\n" for n in range(120)))
    draft = from_text("@big.txt summarise")
    flags = {"max_tokens": 1, "recall": 64}
    chat = loaded_chat(Rig(tiny(), ctx_size=640), tiny(), flags)
    finish(chat.submit, draft)
    assert chat.conversation.messages[0].parts[0].for_recall

    chat.model.backend = Rig(tiny(), ctx_size=4096)
    asyncio.run(chat.model.load())
    if in_a_new_chat:
        chat = chat.replace_with(chat.app.store.new())
    finish(chat.submit, draft)
    document = chat.conversation.messages[-2].parts[0]
    assert isinstance(document, Document)
    assert not document.for_recall
