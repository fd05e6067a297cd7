"""Recall in a turn, on real llama.cpp: what reaches the prompt, and what is decoded."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from chatui.chat.recall import When
from chatui.conversation.context_window import window_start
from chatui.conversation.message import Message, ToolRun
from chatui.conversation.parts import Document, Text, basis_of, from_text, recalled, render
from chatui.conversation.store import ConversationStore
from chatui.files import index_folder
from chatui.protocol.dialogue import Window
from chatui.transfer import native
from tests.support.chats import loaded_chat
from tests.support.conversations import stored
from tests.support.program import chatui, chatui_json
from tests.support.rig import Rig
from tests.support.servers.canned import canned, chat_with, stream

FACT, QUESTION = "My dog is called Biscuit.", "What is my dog called?"
FILLER = [f"Line {n} is about nothing much, and takes up some room." for n in range(80)]


@pytest.fixture(scope="module")
def rig(small_model):
    return Rig(small_model, ctx_size=512, cache_disk=0)


def chat_of(rig, *lines, conversation=None, **flags):
    flags = {"temp": 0, "max_tokens": 4, "recall": 128, "speculation": False} | flags
    return loaded_chat(rig, rig.adapters.model_path, flags, conversation or stored(*lines))


def passages(rig, chat, text):
    rig.say(chat, text)
    return "\n".join(part.text for part in recalled(chat.conversation.messages[-2].parts))


def test_a_fact_from_outside_the_window_is_added_once_and_only_it_is_decoded(rig):
    chat = chat_of(rig, FACT, "Noted.", *FILLER)
    assert passages(rig, chat, "Thanks") == ""
    assert passages(rig, chat, QUESTION) == f"User: {FACT}\nAssistant: Noted."
    question = chat.conversation.messages[-2]
    assert question.text == QUESTION
    assert rig.decoded <= len(rig.vocabulary.tokenize(render(question.parts))) + 20
    assert passages(rig, chat, QUESTION) == "", "it is still in the window"
    assert rig.decoded <= 26


@pytest.mark.parametrize("typed_ahead", [False, True])
def test_making_room_reads_nothing_again_even_around_a_pin(rig, typed_ahead):
    chat = chat_of(rig, FACT, "Noted.", *FILLER, recall=200)
    path = chat.conversation.messages
    rig.say(chat, "Thanks")
    start = window_start(chat.conversation)
    chat.conversation.pin(start + 2)
    rig.say(chat, "Thanks")

    async def type_it():
        chat.read_ahead.typed(from_text(QUESTION))
        await chat.read_ahead._prefills.wait()

    rig.decoded = 0
    if typed_ahead:
        asyncio.run(type_it())
    ahead = rig.decoded
    assert FACT in passages(rig, chat, QUESTION)
    assert window_start(chat.conversation) > start + 4
    assert ahead + rig.decoded <= len(rig.vocabulary.tokenize(render(path[-2].parts))) + 20
    assert (rig.decoded <= 5) == typed_ahead


def test_the_window_stays_when_all_that_matches_is_in_it(rig):
    chat = chat_of(rig, FACT, "Noted.", *FILLER[:16], recall=200)
    assert (passages(rig, chat, QUESTION), window_start(chat.conversation)) == ("", 0)


def test_attachments_and_tool_results_are_recalled(rig):
    conversation = stored((Document("kit.txt", "The tent weighs 3 kg."), Text("See this")), "Yes.")
    run = ToolRun("weather", "{}", "done")
    conversation.append(Message(role="tool", parts=from_text("Snow in Tromsø"), run=run))
    for number, text in enumerate(FILLER):
        conversation.append(Message(role=("user", "assistant")[number % 2], parts=from_text(text)))
    chat = chat_of(rig, conversation=conversation)
    assert "3 kg" in passages(rig, chat, "What does the tent weigh?")
    assert conversation.messages[-2].parts[0].source.startswith("kit.txt, line 1, 2")
    assert "Tool weather: Snow" in passages(rig, chat, "Was there snow in Tromso?")


def test_another_conversation_another_branch_and_edited_text_are_never_recalled(rig):
    chat = chat_of(rig, FACT, "Noted.", *FILLER)
    assert FACT in passages(rig, chat, QUESTION)
    assert passages(rig, chat_of(rig, *FILLER), QUESTION) == ""
    path, leaf = chat.conversation.messages, chat.conversation.messages[-1].id
    chat.conversation.rewind(0)
    for number, text in enumerate(["My dog is called Rex.", "Noted.", *FILLER]):
        chat.conversation.append(
            Message(role=("user", "assistant")[number % 2], parts=from_text(text))
        )
    assert passages(rig, chat, QUESTION) == "User: My dog is called Rex.\nAssistant: Noted."
    chat.conversation.show(leaf)
    chat.conversation.rewind(len(path) - 2)
    assert passages(rig, chat, QUESTION) == f"User: {FACT}\nAssistant: Noted."


@pytest.mark.parametrize("forked", [False, True])
def test_deleting_a_message_erases_its_copies_and_undo_brings_them_back(rig, home, forked):
    store = ConversationStore.on_disk()
    chat = chat_of(rig, conversation=stored(FACT, "Noted.", *FILLER, store=store), cache_disk=9)
    passages(rig, chat, QUESTION)
    for text in FILLER:  # So that the copy is not among the messages that load first.
        chat.conversation.append(Message(role="user", parts=from_text(text)))
    assert index_folder.size()
    conversation = store.fork(chat.conversation, len(chat.conversation.messages) - 1)
    store.delete(chat.conversation if forked else conversation)
    conversation = store.open((conversation if forked else chat.conversation).id)
    removal = conversation.delete(0)
    assert not any(recalled(m.parts) for m in store.open(conversation.id).messages)
    assert not index_folder.size()
    conversation.undelete(removal)
    assert FACT in recalled(store.open(conversation.id).messages[82].parts)[0].text


def test_passages_shrink_rather_than_cause_a_refusal(rig):
    chat = chat_of(rig, f"{'Some words. ' * 40}{FACT}", "Noted.", *FILLER, recall=250)
    found = passages(rig, chat, "the " * 200 + QUESTION)
    assert FACT in found
    assert len(found) < 400
    assert passages(rig, chat, "the " * 430 + "Whose dog is Biscuit?") == ""


def test_the_automatic_budget_follows_the_window_and_the_speed(rig):
    chat = chat_of(rig, "Hi")
    dialogue = asyncio.run(chat.planner.plan_prompt()).dialogue

    def budget(size, rate):
        recall = chat.sibling(chat.conversation).recall
        recall._rate = rate
        return recall._budget_for(replace(dialogue, window=Window(size)), -1)

    cases = [(512, 1000), (8192, None), (8192, 10), (8192, 200), (65536, 9000)]
    assert [budget(*case) for case in cases] == [128, 512, 256, 800, 2048]


def test_a_detail_of_a_document_larger_than_the_window_is_answered_from_passages(rig):
    chat = chat_of(rig)
    text = "\n\n".join([*FILLER, "The ferry leaves at noon.", *FILLER, "The hotel is the Ritz."])
    rig.say(chat, (Document("plan.txt", text), Text("When does the ferry leave?")))
    assert basis_of(chat.conversation.messages[0].parts) == "from passages of plan.txt"
    assert "at noon" in recalled(chat.conversation.messages[0].parts)[0].text
    assert text in chat.conversation.messages[0].text
    assert "Ritz" in passages(rig, chat, "Which hotel is it?")


async def test_a_server_gets_passages_too_and_none_if_it_refuses_them():
    too_long = (400, json.dumps({"error": {"message": "exceeds the available context size"}}))
    reply = stream({"content": "Biscuit"})
    with canned(["m"], reply, *[too_long] * 3, reply) as (url, bodies):
        chat = chat_with(url, ctx_size=512, recall=128)
        chat = chat.replace_with(stored(FACT, "Noted.", *FILLER))
        await chat.send(QUESTION)
        *earlier, last = (message["content"] for message in bodies[0]["messages"])
        assert ("Noted." in last, "Noted." in "".join(earlier)) == (True, False)
        first = chat.conversation.messages[window_start(chat.conversation)]
        assert earlier[0].startswith(FACT)
        assert earlier[0].endswith(f"\n{first.text}")
        chat = chat.replace_with(stored(FACT, "Noted.", *FILLER[:2]))
        chat.conversation.move_window(Window(512, chat.conversation.messages[2].id))
        await chat.send(QUESTION)
    assert ["Noted." in json.dumps(body) for body in bodies[1:]] == [True, True, True, False]


def test_scripts_recall_only_when_asked(small_model, tmp_path):
    lines = [FACT, "Noted.", *FILLER]
    turns = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(lines)]
    (tmp_path / "m.json").write_text(json.dumps(turns))
    ask = ("ask", small_model, QUESTION, "--messages", tmp_path / "m.json", "-c", 512, "-n", 2)
    plain = chatui_json(*ask, "--dry-run")
    assert (plain["recalled"], "Noted." in plain["prompt"]) == ([], False)
    dry, real = (chatui_json(*ask, "--recall", 100, how) for how in ("--dry-run", "--json"))
    assert FACT in dry["prompt"]
    assert (real["recalled"], real["prompt_tokens"]) == (dry["recalled"], len(dry["tokens"]))
    assert 20 < real["recalled_tokens"] <= 100


def test_ask_draws_on_a_large_file_as_an_attachment_or_as_knowledge(small_model, tmp_path):
    (book := tmp_path / "book.txt").write_text("\n\n".join([*FILLER, FACT, *FILLER]))
    ask = ("ask", small_model, QUESTION, "-c", 512, "--dry-run")
    assert FACT in chatui_json(*ask, "-a", book)["prompt"]
    (passage,) = chatui_json(*ask, "--knowledge", book)["recalled"]
    assert (FACT in passage["text"], passage["source"][:15]) == (True, "book.txt, lines")
    assert chatui_json(*ask, "--knowledge", book, "--recall", 0)["recalled"] == []
    assert chatui_json("cache", "--json")["index_bytes"] > 0
    assert chatui_json("cache", "--clear", "--json")["index_bytes"] == 0
    assert "no folder or file" in chatui(*ask, "--knowledge", tmp_path / "gone").stderr


def test_an_import_never_brings_a_folder():
    document = json.loads(native.to_json(stored("Hi")))
    document["settings"] = {"knowledge": ["/"], "temp": 0.5}
    document["preset"] = {"name": "p", "settings": {"knowledge": ["/"]}}
    record = native.from_json(document, "file").record
    assert (record.settings, record.preset.settings) == ({"temp": 0.5}, {})


DOGS = [line for n in range(8) for line in (f"My dog ate sock {n}, {'and so on ' * 6}", "Oh dear.")]
ASKED = "Which sock did my dog eat, the red sock?"


@pytest.fixture
def typing(rig):
    """An interactive chat with several passages to recall, on a slow machine."""
    flags = {"temp": 0, "max_tokens": 1, "recall": 200, "speculation": False}
    said = stored("Hi", "Hello", "My dog ate the red sock.", "Oh no.", *DOGS, *FILLER)
    chat = loaded_chat(rig, rig.adapters.model_path, flags, said, interactive=True)
    chat.read_ahead.start = lambda: None
    rig.say(chat, "Thanks")
    rig.engine.model.scheduler.full_batch_rate = 20
    return chat


def test_enter_without_a_pause_waits_only_for_the_best_passage(rig, typing):
    assert passages(rig, typing, ASKED) == "User: My dog ate the red sock.\nAssistant: Oh no."


def test_passages_that_were_read_while_typing_are_not_read_again(rig, typing):
    asyncio.run(typing.read_ahead.read_draft(from_text(ASKED[:-6]), When.TYPING))
    assert "red sock" in passages(rig, typing, ASKED)
    assert rig.decoded <= 12


def test_a_pause_fills_the_budget(rig, typing):
    asyncio.run(typing.read_ahead.read_draft(from_text(ASKED), When.PAUSED))
    assert passages(rig, typing, ASKED).count("My dog") > 2
    assert rig.decoded <= 2
