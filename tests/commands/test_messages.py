"""Commands about messages and replies, without a screen."""

import asyncio
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from chatui.backends.endpoint import parse_endpoint
from chatui.chat.writing.compaction import SUMMARY_REQUEST
from chatui.chat.writing.running_summary import RunningSummary
from chatui.conversation.parts import Document
from chatui.conversation.summaries import latest_summary
from chatui.errors import ChatuiError
from chatui.protocol.capabilities import Capability
from chatui.protocol.messages import AnswerNow
from tests.support.chats import until
from tests.support.encodings import put
from tests.support.scripted import Scripted
from tests.support.servers.canned import OLLAMA, canned, ollama_stream

LINES = ("Q1", "A1", "Q2", "A2", "Q3", "A3")


async def test_a_message_sent_during_an_edits_reply_goes_out_when_that_ends(plain):
    backend = Scripted()
    user = plain(backend, "one", "A1")
    user.begin("/edit uno")
    await until(lambda: backend.requests)
    user.begin("second")
    backend.replies = ["A2", "A3"]
    backend.put("A1 again")
    backend.end()
    await user.chat.wait()
    assert user.texts == ["uno", "A1 again", "second", "A2"]
    await user.say("third")
    assert user.texts[-2:] == ["third", "A3"]


async def test_undo_takes_an_edit_back(plain):
    user = plain(Scripted("A2"), "one", "A1")
    assert "/undo" in await user.say("/edit uno")
    await user.say("/undo")
    assert user.texts == ["one", "A1"]


async def test_answer_now_does_not_wait_for_a_shell_command(plain):
    backend = Scripted()
    user = plain(backend)
    user.begin("Think hard")
    backend.put(reasoning="Hm")
    await until(lambda: user.chat.writing and user.chat.writing.reasoning)
    user.begin(f'/shell "{sys.executable}" -c "import time; time.sleep(600)"')
    await asyncio.sleep(0)
    user.begin("/answer")
    await until(lambda: any(isinstance(each, AnswerNow) for each in backend.chores))
    assert user.chat.stop()
    await user.chat.wait()
    assert not user.front.composer.draft


async def test_ollama_can_write_a_summary(plain):
    with canned(["m"], ollama_stream({"content": "In short"}), pages=OLLAMA) as (url, bodies):
        user = plain(Scripted(), *LINES, model=parse_endpoint(url))
        await user.say("/compact")
    assert user.chat.conversation.messages[-1].kind == "summary"
    assert user.texts[-1] == "In short"
    assert bodies[0]["think"] is False


@pytest.fixture
async def summarised(plain):
    user = plain(Scripted("In short", "A3 again"), *LINES)
    user.chat.model.backend.capabilities -= {Capability.TOKENIZE}
    await user.say("/compact")
    assert user.texts[-1] == "In short"
    return user


async def test_save_takes_the_last_real_reply_after_a_summary(summarised):
    await summarised.say("/save out.md")
    assert Path("out.md").read_text() == "A3\n"


async def test_copy_takes_the_last_real_reply_after_a_summary(summarised, monkeypatch):
    copied = []
    monkeypatch.setattr("chatui.cli.plain.copy_locally", lambda text: not copied.append(text))
    await summarised.say("/copy")
    assert copied == ["A3"]


async def test_pin_takes_the_last_real_exchange_after_a_summary(summarised):
    await summarised.say("/pin")
    messages = summarised.chat.conversation.messages
    assert messages[4].pinned
    assert latest_summary(messages)


async def test_edit_takes_the_last_real_message_after_a_summary(summarised):
    await summarised.say("/edit Q3 again")
    assert summarised.texts == [*LINES[:4], "Q3 again", "A3 again"]


async def test_a_message_in_the_words_of_a_summarys_request_is_an_ordinary_one(summarised):
    await summarised.say("/undo")
    await summarised.say(SUMMARY_REQUEST, "/pin")
    messages = summarised.chat.conversation.messages
    assert {message.kind for message in messages} == {"message"}
    assert latest_summary(messages) is None


@pytest.mark.parametrize("again", ["", "Sum it up"], ids=["by Enter", "in new words"])
async def test_a_refused_message_keeps_its_attachment(plain, again):
    put(Path("notes.txt"), "Buy milk\n")
    user = plain(Scripted(ChatuiError("The server is busy."), "Milk."))
    printed = await user.say("/attach notes.txt", "Sum it up")
    assert "The server is busy." in printed
    assert "It was not sent." in printed
    await user.say(again)
    question, _ = user.chat.conversation.messages
    assert question.parts[0] == Document("notes.txt", "Buy milk")
    assert question.text.count("Sum it up") == 1


@pytest.mark.parametrize(("odd", "usual"), [("\r\n", "\n"), ("\n", "\r\n")])
async def test_saving_into_one_line_leaves_the_other_line_ends(plain, monkeypatch, odd, usual):
    lines = [f"a = 1{usual}", f"b = 2{odd}", f"c = 3{usual}", f"d = 4{usual}"]
    Path("f.py").write_bytes("".join(lines).encode())
    monkeypatch.setattr("builtins.input", lambda _: "yes")
    await plain(Scripted(), "Q", "```python\nc = 30\n```").say("/save f.py:3")
    lines[2] = f"c = 30{usual}"
    assert Path("f.py").read_bytes() == "".join(lines).encode()


async def test_a_file_is_replaced_only_on_a_yes(plain, monkeypatch):
    put(Path("out.md"), "Mine\n")
    monkeypatch.setattr("builtins.input", lambda _: "")
    printed = await plain(Scripted(), "Q", "Theirs").say("/save out.md")
    assert "-Mine\n+Theirs" in printed
    assert Path("out.md").read_text() == "Mine\n"


async def test_a_commands_output_goes_with_the_next_message(plain):
    user = plain(Scripted("Yes"))
    await user.say(f'/shell "{sys.executable}" -c "print(6 * 7)"', "Is that right?")
    assert "42" in user.texts[0]
    assert user.texts[0].endswith("Is that right?")


async def test_new_words_keep_a_file_that_the_refused_message_mentioned(plain):
    put(Path("notes.txt"), "Buy milk\n")
    user = plain(Scripted(ChatuiError("The server is busy."), "Milk."))
    await user.say("Sum up @notes.txt", "What is in it?")
    assert user.chat.conversation.messages[0].parts[0] == Document("notes.txt", "Buy milk")


async def test_a_refused_message_can_be_discarded(plain):
    put(Path("notes.txt"), "Buy milk\n")
    user = plain(Scripted(ChatuiError("The server is busy."), "A"))
    await user.say("Sum up @notes.txt", "/attach none", "Q")
    assert user.texts == ["Q", "A"]


async def test_undo_during_an_edits_reply_takes_back_no_older_change(plain):
    backend = Scripted("A")
    user = plain(backend, "Q", "A")
    first = user.chat.conversation
    await user.say("/system Mine.", "/new", "one")
    user.begin("/edit uno")
    with pytest.raises(ChatuiError, match="still being written"):
        user.begin("/undo")
    assert user.chat.app.get_conversation(first.id).system == "Mine."
    user.chat.close()


async def test_the_plain_chat_collects_a_summary_that_was_written_while_a_line_was_typed(plain):
    backend = Scripted("A4")
    user = plain(backend, *LINES, flags={"summary": "on"})
    with patch.object(RunningSummary, "is_due", True):
        await user.say("Q4")
    assert backend.requests[-1].dialogue.turns[-1].text == SUMMARY_REQUEST
    backend.put("In short")
    backend.end()
    backend.replies = ["A5"]
    await user.say("Q5")
    assert user.texts[-3:] == ["In short", "Q5", "A5"]
