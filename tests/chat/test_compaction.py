"""What the model sees as summaries come and go."""

import asyncio
import re

import pytest
from msgspec.structs import replace

from chatui.chat.events import Warned
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.errors import ReplyNotStarted
from chatui.transfer.documents import WRITERS, to_html, to_markdown
from chatui.transfer.reading import read_conversations
from tests.support.chats import current_prompt, finish, loaded_chat, seen_in_window, toggle_pin
from tests.support.conversations import texts
from tests.support.rig import Rig, chatter


@pytest.fixture
def rig(tiny):
    return Rig(tiny(), ctx_size=4096)


@pytest.fixture
def chat(rig):
    chat = chatter(rig, max_tokens=3, recall=0)
    talk(rig, chat, "Old")
    return chat


def talk(rig, chat, word):
    for number in range(6):
        rig.say(chat, f"{word} {number}.")


def summarise(rig, chat, text):
    rig.script(text)
    finish(chat.compact)
    asyncio.run(chat.read_ahead.prefill())


def seen(chat, *words):
    """Those that are in the prompt, other than as notes of the messages that have left it."""
    prompt = asyncio.run(current_prompt(chat)).prompt
    prompt = re.sub(r"(?<=user\n)(?:(?:Old|New) .*\.\n)+", "", prompt)
    return [word for word in words if word in prompt]


@pytest.mark.parametrize(
    "lose",
    [
        lambda chat: finish(chat.resend, 10, from_text("Another way")),
        lambda chat: finish(chat.regenerate, at=11),
        lambda chat: chat.conversation.delete(13),
        lambda chat: chat.conversation.delete(12),
        lambda chat: toggle_pin(chat, 12),
        lambda chat: toggle_pin(chat, 13),
    ],
    ids=["edit", "regenerate", "delete it", "delete its request", "unpin", "unpin its reply"],
)
def test_the_older_messages_return_when_the_summary_goes(rig, chat, lose):
    summarise(rig, chat, "In short")
    assert seen(chat, "Old 0", "In short") == ["In short"]
    lose(chat)
    asyncio.run(chat.read_ahead.prefill())
    assert seen(chat, "Old 0") == ["Old 0"]
    assert chat.conversation.window.start is None


def test_each_branch_has_its_own_latest_summary(rig, chat):
    words, path = ("Old 0", "First", "New 0", "Second"), chat.conversation.messages
    summarise(rig, chat, "First")
    talk(rig, chat, "New")
    summarise(rig, chat, "Second")
    leaf = path[-1].id
    assert seen(chat, *words) == ["Second"]
    finish(chat.resend, len(path) - 4, from_text("Another way"))
    assert seen(chat, *words) == ["First", "New 0"]
    chat.conversation.show(leaf)
    assert seen(chat, *words) == ["Second"]


def test_after_a_second_summary_only_new_messages_are_read(rig, chat):
    summarise(rig, chat, "First")
    talk(rig, chat, "New")
    summarise(rig, chat, "Second")
    for _ in range(2):
        usage = rig.say(chat, "Go on.").provenance.usage
        assert usage.prompt_tokens - usage.cached_tokens < 40


def test_a_larger_window_takes_back_what_left_after_the_summary(rig, chat):
    summarise(rig, chat, "In short")
    talk(rig, chat, "New")
    conversation = chat.conversation
    conversation.move_window(replace(conversation.window, start=conversation.messages[20].id))
    said = [turn.text for turn in seen_in_window(conversation, 8192).turns]
    assert ("Old 0." in said, "New 0." in said) == (False, True)


def test_a_move_that_was_due_for_a_summary_goes_with_it(rig, chat):
    rig.script("In short")
    finish(chat.compact)
    chat.conversation.move_window(seen_in_window(chat.conversation, 4096).window)
    assert chat.conversation.window.due
    chat.undo()
    assert seen(chat, "Old 0") == ["Old 0"]


def test_a_summary_is_written_again_from_what_it_replaced_and_at_its_own_length(rig, chat):
    summarise(rig, chat, "First try")
    with pytest.raises(ReplyNotStarted, match="since the summary"):
        finish(chat.compact)
    rig.samples = []
    rig.script("A second and longer try")
    assert finish(chat.regenerate).text == "A second and longer try"
    assert "Old 0" in rig.text(rig.samples[0][0])
    assert seen(chat, "Old 0", "First try", "second") == ["second"]


def test_an_edit_withdraws_the_summary_and_the_users_own_takes_its_place(rig, chat):
    summarise(rig, chat, "In short")
    chat.conversation.revise(0, from_text("Old 0, mended."))
    assert seen(chat, "Old 0", "In short") == ["Old 0"], "the summary had the earlier words"
    chat.conversation.revise(13, from_text("In my words"))
    assert seen(chat, "Old 0", "In my words") == ["In my words"]
    fork = chat.sibling(ConversationStore.on_disk().fork(chat.conversation, 13))
    assert seen(fork, "Old 0", "In my words") == ["In my words"]


@pytest.mark.parametrize("versions", [1, 2])
def test_taking_a_summary_back_keeps_what_was_said_since(rig, chat, versions):
    before = texts(chat.conversation)
    summarise(rig, chat, "In short")
    for _ in range(versions - 1):
        rig.script("In short, again")
        finish(chat.regenerate)
    reply = rig.say(chat, "Later")
    chat.undo()
    assert texts(chat.conversation) == [*before, "Later", reply.text]
    assert seen(chat, "Old 0", "In short", "Later") == ["Old 0", "Later"]


@pytest.mark.parametrize("index", [12, 13])
def test_a_summary_and_its_request_are_deleted_together(rig, chat, index):
    before = texts(chat.conversation)
    summarise(rig, chat, "In short")
    rig.say(chat, "Later")
    chat.conversation.delete(index)
    assert texts(chat.conversation)[:-1] == [*before, "Later"]


def test_a_summary_says_what_had_to_leave_for_its_request_and_never_stands_for_nothing(tiny):
    rig = Rig(tiny(), ctx_size=512)
    chat = chatter(rig, max_tokens=3, system="word " * 84, recall=0)
    for words in (1, 1):
        rig.say(chat, "word " * words)
    before = texts(chat.conversation)
    with pytest.raises(ReplyNotStarted, match="too long to leave room"):
        finish(chat.compact)
    assert texts(chat.conversation) == before

    chat = chatter(rig, max_tokens=3, recall=0)
    for words in (80, 1, 1, 1):
        rig.say(chat, "word " * words)
    chat.events.subscribe((heard := []).append)
    summarise(rig, chat, "In short")
    assert "It lacks the oldest 2," in next(e.text for e in heard if isinstance(e, Warned))


def test_a_pinned_exchange_is_not_counted_as_replaced(rig, chat):
    warnings = []
    chat.events.subscribe(lambda event: isinstance(event, Warned) and warnings.append(event.text))
    toggle_pin(chat, 0)
    summarise(rig, chat, "Gist")
    assert "replaces 4 messages" in warnings[-1]


@pytest.mark.parametrize("write", [to_markdown, to_html])
def test_a_transcript_labels_a_summary_and_has_no_words_that_nobody_said(rig, chat, write):
    summarise(rig, chat, "Gist")
    assert re.search(r"Summary of the chat so far[^A-Z]+Gist", write(chat.conversation))
    assert "Summarise" not in write(chat.conversation)
    chat.conversation.delete(0)
    assert "Summar" not in write(chat.conversation)


def test_an_export_restores_a_deleted_message_in_place_though_a_summary_went_with_it(rig, tmp_path):
    store = ConversationStore.on_disk()
    chat = loaded_chat(rig, rig.adapters.model_path, {"max_tokens": 3}, store.new())
    talk(rig, chat, "Old")
    summarise(rig, chat, "Gist")
    (tmp_path / "export.json").write_text(WRITERS["json"](chat.conversation), encoding="utf-8")
    chat.conversation.delete(2)
    (added,) = store.add(read_conversations(tmp_path / "export.json"))
    assert (added.id, added.messages) == (chat.conversation.id, 1)
