"""A document that is larger than the window, on real llama.cpp."""

import asyncio

import pytest

from chatui.chat.events import DraftReturned, ReadingDocument
from chatui.chat.writing.whole_document import reading_for
from chatui.conversation.message import Message
from chatui.conversation.parts import Document, Recalled, Text, basis_of, from_text
from chatui.errors import CancelledBeforeStart, ReplyNotStarted
from chatui.protocol.dialogue import Window
from chatui.protocol.messages import Generate
from tests.support.chats import finish
from tests.support.conversations import stored
from tests.support.encodings import put
from tests.support.program import chatui
from tests.support.rig import Rig, chatter
from tests.support.servers.canned import canned, chat_with, stream

WINDOW = 1024


def book(pages):
    line = "Nothing much goes on here, and it takes up some room. "
    text = "\n\n".join(f"[Page {n}]\n{line * 4}Mark {n} ends it." for n in range(1, pages + 1))
    return Document("book.pdf", text.replace("Mark 7 ends it.", "The ferry leaves at noon."))


@pytest.fixture
def rig(tiny, monkeypatch):
    rig = Rig(tiny(), ctx_size=WINDOW, cache_disk=0)
    monkeypatch.setattr("chatui.chat.writing.whole_document._LONGEST_NOTES", 40)
    rig.prompts, request = [], rig.request

    def recorded(each):
        if isinstance(each, Generate):
            rig.prompts.append(each.dialogue.turns[-1].text)
        return request(each)

    rig.request = recorded
    return rig


def test_every_page_of_ten_windows_reaches_the_model_once(rig):
    chat, steps, document = chatter(rig), [], book(55)
    assert len(rig.vocabulary.tokenize(document.text)) > 10 * WINDOW
    rig.say(chat, (document, Text("Summarise this.")), steps.append)
    read = "".join(rig.prompts)
    assert [read.count(f"[Page {n}]") for n in range(1, 56)] == [1] * 55
    steps = [step.doing for step in steps if isinstance(step, ReadingDocument)]
    count = sum(step.startswith("Reading") for step in steps)
    assert steps[0] == f"Reading book.pdf: part 1 of {count}"
    question = chat.conversation.messages[0]
    assert basis_of(question.parts) == f"from all of book.pdf, in {count} parts"
    assert question.parts[1].text in rig.prompts[-1]


def test_twice_the_pages_take_about_twice_the_tokens(rig):
    decoded = []
    for pages in (20, 40):
        rig.say(chatter(rig), (book(pages), Text("Summarise this.")))
        decoded.append(rig.decoded)
    assert 1.7 < decoded[1] / decoded[0] < 2.4


def test_regenerating_does_not_read_it_again(rig):
    chat = chatter(rig)
    rig.say(chat, (book(8), Text("Summarise this.")))
    rig.regenerate(chat)
    assert rig.decoded <= 13


def test_stopping_gives_the_draft_back(rig):
    chat, heard, draft = chatter(rig), [], (book(20), Text("Summarise this."))

    def stop_at_the_second_part(event):
        heard.append(event)
        if isinstance(event, ReadingDocument) and "part 2 " in event.doing:
            asyncio.get_running_loop().call_soon(chat.stop)

    with pytest.raises(CancelledBeforeStart):
        rig.say(chat, draft, stop_at_the_second_part)
    assert len(rig.prompts) == 2
    assert DraftReturned(draft) in heard
    assert not chat.conversation.messages


def test_too_many_parts_are_refused_before_any_is_read(rig, monkeypatch):
    monkeypatch.setattr("chatui.limits.DOCUMENT_PARTS", 3)
    with pytest.raises(ReplyNotStarted, match="the limit is 3"):
        rig.say(chatter(rig), (book(20), Text("Summarise this.")))
    assert not rig.prompts


def test_a_small_file_beside_a_large_one_stays_whole(rig):
    chat = chatter(rig)
    rig.say(chat, (Document("a.txt", "Buy milk"), book(20), Text("When does the ferry leave?")))
    (prompt,) = rig.prompts
    assert ("Buy milk" in prompt, "at noon" in prompt) == (True, True)


def test_a_file_is_not_blamed_for_words_that_are_too_long(rig):
    with pytest.raises(ReplyNotStarted, match="too long"):
        rig.say(chatter(rig), (Document("a.txt", "Buy milk"), Text("word " * 400)))
    assert not rig.prompts[1:]


def is_read_whole(text, *earlier, attached=False, has_left=False):
    document = Document("book.pdf", book(20).text, for_recall=True)
    question = Message(role="user", parts=(document, Text(text)) if attached else from_text(text))
    conversation = stored((document, *earlier), "A", "Q", "A")
    if has_left:
        conversation.move_window(Window(WINDOW, conversation.messages[2].id))
    return bool(finish(reading_for, question, conversation, can_recall=True))


@pytest.mark.parametrize(
    ("text", "is_whole"),
    [
        ("Summarise this.", True),
        ("", True),
        ("What are the main points about the ferry?", True),
        ("Is it any good?", True),
        ("Who wrote this book?", True),
        ("How much room is taken up?", True),
        ("Fasse das bitte zusammen.", True),
        ("When does the ferry leave?", False),
        ("What is on page 12?", False),
    ],
)
def test_a_message_with_a_document_is_about_all_of_it_unless_it_asks_for_a_detail(text, is_whole):
    assert is_read_whole(text, attached=True) == is_whole


def test_a_later_message_has_to_ask_for_all_of_it():
    notes = Recalled("all of book.pdf", "Notes", ("id",), is_notes=True)
    assert is_read_whole("Now summarise it.")
    assert is_read_whole("List every date in the document.", notes)
    assert not is_read_whole("Thanks, is that all?")
    assert not is_read_whole("Summarise that in one line.", notes)


def test_a_document_that_has_left_the_window_is_read_again_if_it_is_named():
    assert is_read_whole("Summarise book.pdf.", has_left=True)
    assert not is_read_whole("Summarise it.", has_left=True)


def test_a_scripts_later_question_gets_passages_without_asking_for_recall(rig):
    chat = chatter(rig)
    rig.say(chat, (book(8), Text("What is on page 2?")))
    rig.say(chat, "When does the ferry leave?")
    assert "at noon" in rig.prompts[-1]


async def test_a_server_reads_it_in_parts_too():
    with canned(["m"], *[stream({"content": "Notes."})] * 40) as (url, bodies):
        await chat_with(url, ctx_size=WINDOW).send((book(30), Text("Summarise this.")))
    sent = "".join(body["messages"][-1]["content"] for body in bodies)
    assert [sent.count(f"[Page {n}]") for n in range(1, 31)] == [1] * 30


def test_ask_reads_it_all_and_says_so(tiny, tmp_path):
    put(tmp_path / "book.txt", book(8).text)
    result = chatui(
        "ask", tiny(), "Summarise.", "-a", "book.txt", "-c", WINDOW, "-n", 2, cwd=tmp_path
    )
    assert result.returncode == 0
    assert "Reading book.txt: part 1 of" in result.stderr
    assert "Answered from all of book.txt" in result.stderr
