"""What the model sees as summaries come and go."""

import asyncio

import pytest
from msgspec.structs import replace

from chatui.chat.compaction import compact
from chatui.chat.inspection import current_prompt, toggle_pin
from chatui.conversation.context_window import dialogue
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.errors import ReplyNotStarted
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
    compaction = asyncio.run(compact(chat))
    asyncio.run(chat.prefill())
    return compaction


def seen(chat, *words):
    prompt = asyncio.run(current_prompt(chat)).prompt
    return [word for word in words if word in prompt]


@pytest.mark.parametrize(
    "lose",
    [
        lambda chat: asyncio.run(chat.send("Another way", at=10)),
        lambda chat: asyncio.run(chat.regenerate(at=11)),
        lambda chat: chat.conversation.delete(13),
        lambda chat: chat.conversation.delete(12),
        lambda chat: asyncio.run(toggle_pin(chat, chat.conversation.messages[12])),
        lambda chat: asyncio.run(toggle_pin(chat, chat.conversation.messages[13])),
    ],
    ids=["edit", "regenerate", "delete it", "delete its request", "unpin", "unpin its reply"],
)
def test_the_older_messages_return_when_the_summary_goes(rig, chat, lose):
    summarise(rig, chat, "In short")
    assert seen(chat, "Old 0", "In short") == ["In short"]
    lose(chat)
    assert seen(chat, "Old 0") == ["Old 0"]
    assert chat.conversation.window.start is None


def test_each_branch_has_its_own_latest_summary(rig, chat):
    words, path = ("Old 0", "First", "New 0", "Second"), chat.conversation.messages
    summarise(rig, chat, "First")
    talk(rig, chat, "New")
    summarise(rig, chat, "Second")
    leaf = path[-1].id
    assert seen(chat, *words) == ["Second"]
    asyncio.run(chat.send("Another way", at=len(path) - 4))
    assert seen(chat, *words) == ["First", "New 0"]
    path.show(leaf)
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
    conversation.window = replace(conversation.window, start=conversation.messages[20].id)
    said = [turn.text for turn in dialogue(conversation, 8192).turns]
    assert ("Old 0." in said, "New 0." in said) == (False, True)


def test_a_move_that_was_due_for_a_summary_goes_with_it(rig, chat):
    rig.script("In short")
    compaction = asyncio.run(compact(chat))
    chat.conversation.window = dialogue(chat.conversation, 4096).window
    assert chat.conversation.window.due
    compaction.undo(chat.conversation)
    assert seen(chat, "Old 0") == ["Old 0"]


def test_a_summary_is_written_again_from_what_it_replaced_and_at_its_own_length(rig, chat):
    summarise(rig, chat, "First try")
    with pytest.raises(ReplyNotStarted, match="since the summary"):
        asyncio.run(compact(chat))
    rig.samples = []
    rig.script("A second and longer try")
    assert asyncio.run(chat.regenerate()).text == "A second and longer try"
    assert "Old 0" in rig.text(rig.samples[0][0])
    assert seen(chat, "Old 0", "First try", "second") == ["second"]


def test_an_edit_or_a_fork_leaves_the_summary_in_its_place(rig, chat):
    summarise(rig, chat, "In short")
    chat.conversation.revise(0, from_text("Old 0, mended"))
    chat.conversation.revise(13, from_text("In my words"))
    assert seen(chat, "Old 0", "In my words") == ["In my words"]
    fork = chat.sibling(ConversationStore.on_disk().fork(chat.conversation, 13))
    assert seen(fork, "Old 0", "In my words") == ["In my words"]


@pytest.mark.parametrize("versions", [1, 2])
def test_taking_a_summary_back_keeps_what_was_said_since(rig, chat, versions):
    before, compaction = texts(chat.conversation), summarise(rig, chat, "In short")
    for _ in range(versions - 1):
        rig.script("In short, again")
        asyncio.run(chat.regenerate())
    reply = rig.say(chat, "Later")
    compaction.undo(chat.conversation)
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
    chat = chatter(rig, max_tokens=3, recall=0)
    for words in (1, 95):
        rig.say(chat, "word " * words)
    before = texts(chat.conversation)
    with pytest.raises(ReplyNotStarted, match="leaves no room"):
        asyncio.run(compact(chat))
    assert texts(chat.conversation) == before

    chat = chatter(rig, max_tokens=3, recall=0)
    for words in (80, 1, 1, 1):
        rig.say(chat, "word " * words)
    assert summarise(rig, chat, "In short").unseen == 2
