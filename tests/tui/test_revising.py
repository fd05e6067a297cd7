"""Edits that keep what follows, and summaries."""

import asyncio

from msgspec.structs import replace

from chatui.chat.writing.compaction import summary_request
from chatui.conversation.context_window import window_start
from chatui.conversation.message import Message, Provenance
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.protocol.dialogue import Shortened, Window
from tests.support.chats import current_prompt, finish, seen_in_window
from tests.support.conversations import stored, texts
from tests.support.driver import running
from tests.support.program import chatui
from tests.support.rig import Rig, chatter
from tests.support.scripted import Scripted

STORY = [f"{'QA'[n % 2]}{n:02}" for n in range(16)]


async def test_a_mended_reply_keeps_all_sixteen_on_screen_in_the_export_and_in_the_prompt():
    backend, store = Scripted("Next"), ConversationStore.on_disk()
    mended = ["Q00", "A01!", *STORY[2:]]
    async with running(backend, stored(*STORY, store=store), (80, 80), store=store) as user:
        await user.press("shift+tab", "home", "down", "e", "end", "!", "enter")
        await user.sees(*mended, "14 later messages stay", "‹ 2/2 ›")
        await user.enter("/undo")
        await user.until(lambda: texts(user.pane.chat.conversation) == STORY)
        await user.press("shift+tab", "home", "down", "right", "escape")
        await user.say("More")
    assert [turn.text for turn in backend.requests[0].dialogue.turns] == [*mended, "More"]
    exported = chatui("export", "Q00", "--format", "replies").stdout
    assert exported.split() == [*mended[1::2], "Next"]


async def test_an_edited_question_can_keep_its_answers_too():
    backend, store = Scripted(), ConversationStore.on_disk()
    async with running(backend, stored(*STORY[:4], store=store), store=store) as user:
        await user.press("shift+tab", "home", "e", "end", "!", "ctrl+o")
        await user.sees("3 later messages stay")
    assert (texts(ConversationStore.on_disk().named("Q00")), backend.requests) == (
        ["Q00!", *STORY[1:4]],
        [],
    )


def test_after_an_edit_that_keeps_what_follows_the_logits_are_a_fresh_reads(any_memory):
    rig = Rig(any_memory, ctx_size=1024)
    chat = chatter(rig, max_tokens=6)
    for number in range(8):
        rig.say(chat, f"Question {number}")
    chat.conversation.revise(1, from_text("Mended"), keep_later=True)
    rig.say(chat, "More")
    prompt = rig.text(rig.samples[0][0])
    assert prompt.index("Mended") < prompt.index("Question 1") < prompt.index("Question 7")
    assert rig.error_against_cold() < 0.01


def test_a_summary_goes_on_from_the_cache_and_takes_the_older_messages_place(tiny):
    rig = Rig(tiny(), ctx_size=4096)
    chat = chatter(rig, max_tokens=20)
    for number in range(12):
        rig.say(chat, f"Question {number}. " + "More words. " * 12)
    before = len(asyncio.run(current_prompt(chat)).tokens)
    rig.script("It was all about questions.")
    finish(chat.compact)
    assert chat.conversation.messages[-1].provenance.usage.cached_tokens >= before - 20
    rig.say(chat, "Go on")
    prompt = rig.text(rig.samples[0][0])
    assert "all about questions" in prompt
    assert chat.conversation.messages[7].text not in prompt
    assert (len(chat.conversation.messages), window_start(chat.conversation) >= 12) == (28, True)


async def test_a_summary_can_be_undone_and_a_failed_one_changes_nothing():
    backend, store = Scripted(ChatuiError("It broke."), "In short"), ConversationStore.on_disk()
    conversation = stored(*STORY, store=store)
    async with running(backend, conversation, store=store) as user:
        await user.say("/compact")
        await user.sees("It broke.")
        assert texts(conversation) == STORY
        await user.say("/compact")
        await user.sees("In short", "replaces 8 messages")
        window = seen_in_window(ConversationStore.on_disk().named("Q00"), 1024).window
        assert conversation.messages.find(window.due).text == "Q08"
        await user.enter("/undo")
        await user.sees("Summary undone")
    again = ConversationStore.on_disk().named("Q00")
    assert (texts(again), again.window.due, list(again.messages.pins())) == (STORY, None, [])


def test_a_summary_keeps_its_place_in_a_window_of_another_size(tiny):
    rig = Rig(tiny(), ctx_size=4096)
    chat = chatter(rig, max_tokens=20)
    for number in range(6):
        rig.say(chat, f"Question {number}.")
    rig.script("In short")
    finish(chat.compact)
    rig.say(chat, "Go on")
    for size in (2048, 8192):
        assert (
            seen_in_window(chat.conversation, size).turns
            == seen_in_window(chat.conversation, 4096).turns
        )


async def test_an_edit_keeps_the_marks_that_the_screen_cannot_show():
    text, store = "One\u2028two \u202bשלום\u202c \x1b[0m", ConversationStore.on_disk()
    async with running(Scripted(), stored(text, "A", store=store, name="c"), store=store) as user:
        await user.press("shift+tab", "home", "e", "end", "!", "ctrl+o")
        await user.sees("The later message stays")
    assert texts(ConversationStore.on_disk().named("c")) == [f"{text}!", "A"]


async def test_a_summary_that_nobody_asked_for_is_one_line_that_can_be_opened_and_edited():
    store = ConversationStore.on_disk()
    conversation = stored(*STORY[:4], store=store)
    provenance = Provenance(finish_reason="stop", unasked=True)
    summary = Message(
        role="assistant", kind="summary", parts=from_text("In short"), provenance=provenance
    )
    conversation.extend([replace(summary_request(), pinned=True), summary])
    async with running(Scripted(), conversation, store=store) as user:
        await user.sees("▸ Summary of the chat so far")
        assert not [text for text in ("In short", "Summarise our") if text in user.screen]
        await user.click("Summary of the chat")
        await user.sees("In short")
        await user.press("shift+tab", "up")
        assert user.pane.transcript.cursor == 3
        await user.press("down", "e", "end", "!", "enter")
        await user.until(lambda: texts(conversation)[-1] == "In short!")


async def test_the_transcript_says_what_the_model_still_has():
    store = ConversationStore.on_disk()
    conversation = stored(*STORY[:5], "Long. " * 40, store=store)
    ids = [message.id for message in conversation.messages]
    window = Window(1024, ids[4], None, None, None, Shortened(ids[4], 60), (ids[0],), (ids[2],))
    conversation.move_window(window)
    async with running(Scripted(), conversation, (100, 40), store=store) as user:
        await user.sees(
            "You · the model still has these words",
            "You · the model still has some of these words",
            "It still has your words from 2 of them",
            "the start of this reply is outside the model's context",
        )
