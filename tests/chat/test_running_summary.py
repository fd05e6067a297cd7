"""The summary that a chat brings up to date by itself, on real llama.cpp."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from chatui.chat.writing.running_summary import supported
from chatui.conversation.context_window import window_start
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.transfer.native import to_json
from tests.support.chats import current_prompt, loaded_chat
from tests.support.rig import Rig

REPLY = "It counts things, as numbers do. " * 3


@pytest.fixture
def rig(tiny):
    return Rig(tiny(), ctx_size=1536)


@pytest.fixture
def chat(rig, tiny):
    conversation = ConversationStore.on_disk().new("c")
    return loaded_chat(
        rig, tiny(), {"summary": "on", "speculation": False, "max_tokens": 200}, conversation
    )


async def say(rig, chat, text, reply=REPLY):
    tokens = [*rig.vocabulary.tokenize(reply), rig.vocabulary.eos]
    rig.script(tokens[: chat.settings.shared.flags["max_tokens"]])
    return await chat.send(text)


async def fill(rig, chat):
    """Until a summary is about to be written."""
    await say(rig, chat, "Hello")
    await say(rig, chat, "The secret is heron.")
    while not chat.summary.is_due:
        await say(rig, chat, f"Why is {len(chat.conversation.messages)} a number?")


async def summarised(rig, chat, text="We spoke of a heron."):
    await fill(rig, chat)
    rig.script(text)
    await chat.summary.wait()
    return chat.conversation.messages[-1]


async def test_it_is_written_from_the_cache_before_anything_leaves(rig, chat):
    summary = await summarised(rig, chat)
    assert (summary.kind, summary.text) == ("summary", "We spoke of a heron.")
    assert window_start(chat.conversation) == 0
    usage = summary.provenance.usage
    assert usage.prompt_tokens - usage.cached_tokens < 160


async def test_the_next_message_has_it_and_reads_only_itself(rig, chat):
    await summarised(rig, chat)
    usage = (await say(rig, chat, "Go on")).provenance.usage
    assert window_start(chat.conversation) > 4
    assert usage.prompt_tokens - usage.cached_tokens < 30
    prompt = (await current_prompt(chat)).prompt
    assert "We spoke of a heron." in prompt
    assert "The secret is heron." in prompt


async def test_a_message_does_not_wait_for_it(rig, chat):
    await fill(rig, chat)
    rig.script("Long. " * 25)
    rig.samples = []
    while len(rig.samples) < 3:
        await asyncio.sleep(0)
    reply = chat.send("Go on")
    written = len(rig.samples)
    rig.script("Yes")
    assert (await reply).text == "Yes"
    assert len(rig.samples) - written <= 5
    assert {message.kind for message in chat.conversation.messages} == {"message"}
    chat.close()


async def test_regenerating_writes_the_last_reply_again_and_not_the_summary(rig, chat):
    await summarised(rig, chat)
    question = chat.conversation.messages[-4]
    rig.script("Again")
    reply = await chat.regenerate()
    assert (reply.kind, reply.parent) == ("message", question.id)
    chat.close()


@pytest.mark.parametrize("how", ["edit", "delete"])
async def test_words_that_are_taken_back_leave_it_too(rig, chat, how):
    await summarised(rig, chat)
    await say(rig, chat, "Go on")
    if how == "edit":
        chat.edit(2, from_text("There is no secret."))
    else:
        chat.delete(2)
        assert "heron" not in to_json(ConversationStore.on_disk().named("c"))
        assert not json.loads(to_json(chat.conversation))["tree"][-3]["sampled"]
    prompt = (await current_prompt(chat)).prompt
    assert not [word for word in ("heron", "Summarise") if word in prompt]
    chat.undo()
    assert "We spoke of a heron." in (await current_prompt(chat)).prompt


async def test_a_sentence_with_a_name_that_nobody_said_is_left_out(rig, chat):
    summary = await summarised(rig, chat, "We spoke of a heron. It lives in Oslo.")
    assert summary.text == "We spoke of a heron."


def test_names_and_numbers_must_have_been_said():
    sentences = ["Her name is Ada.", " She is 36.", " She has 2 cats.", " Nothing more."]
    assert supported(sentences, "ada is 36") == [*sentences[:2], sentences[3]]


@pytest.mark.parametrize(
    ("parameters", "window", "interactive", "is_on"),
    [
        (8e9, 4096, True, True),
        (1.7e9, 4096, True, False),
        (8e9, 512, True, False),
        (8e9, 4096, False, False),
    ],
)
def test_by_default_only_a_capable_model_writes_it_and_only_in_a_chat(
    rig, tiny, parameters, window, interactive, is_on
):
    assert 0 < rig.info.parameters < 1e6
    rig.info = replace(rig.info, parameters=int(parameters), window=window)
    chat = loaded_chat(rig, tiny(), interactive=interactive)
    asyncio.run(chat.model.load())
    assert chat.summary.is_on == is_on


async def test_it_is_dropped_if_another_script_has_gone_on_meanwhile(rig, chat):
    await fill(rig, chat)
    rig.script("We spoke of a heron.")
    other = ConversationStore.on_disk().named("c")
    other.extend(Message(role=role, parts=from_text("Theirs")) for role in ("user", "assistant"))
    await chat.summary.wait()
    assert ConversationStore.on_disk().named("c").messages[-1].text == "Theirs"


async def test_a_reply_that_was_cut_off_is_summarised_and_can_still_be_continued(rig, chat):
    chat.settings.shared.flags["max_tokens"] = 40
    await summarised(rig, chat)
    cut_off = chat.conversation.messages[-3]
    rig.script(" The end.")
    assert (await chat.continue_reply()).text == f"{cut_off.text} The end."
    chat.close()


async def test_a_long_last_reply_stays_beside_it(rig, chat):
    chat.settings.shared.flags["max_tokens"] = 2000
    await say(rig, chat, "Hello")
    story = await say(rig, chat, "Tell a story.", "Once upon a time. " * 65 + "The end.")
    rig.script("A story.")
    await chat.summary.wait()
    assert chat.conversation.messages[-1].kind == "summary"
    assert story.text in (await current_prompt(chat)).prompt
