"""A reply that has fallen into a cycle is ended, and one that only looks so is not."""

import pytest

from chatui.chat.writing.loops import LoopWatcher
from tests.support.chats import finish
from tests.support.program import chatui_json
from tests.support.rig import Rig

SENTENCE = "I am sorry, but I can't help with that. "
PARAGRAPH = "".join(f"The {word} went home, and thought it all over again. " for word in "abcdefg")


def stops_after(text, question="Tell me a story."):
    watcher = LoopWatcher(question)
    return next((at for at in range(0, len(text), 5) if watcher.take(text[at : at + 5])), None)


@pytest.mark.parametrize(
    ("text", "within"),
    [
        ("Once upon a time. " + SENTENCE * 99, 900),
        (PARAGRAPH * 20, 1800),
        ("the " * 999, 800),
        ("\n" * 9999, 800),
        ("".join(f"{n}. Drink more water every day.\n" for n in range(1, 200)), 1000),
        ("```python\n" + "x = x + 1\n" * 9999, 7000),
        ("| a | b |\n" * 9999, 7000),
    ],
    ids=["sentence", "paragraph", "word", "blank lines", "list", "endless code", "endless table"],
)
def test_a_cycle_is_noticed(text, within):
    assert 0 < stops_after(text) <= within


@pytest.mark.parametrize(
    ("question", "text"),
    [
        (
            "Make an empty timetable.",
            "| Time | Mon | Tue |\n|---|---|---|\n" + "|  |  |  |\n" * 200,
        ),
        ("A zero matrix, please.", "```python\n" + "    [0, 0, 0, 0, 0, 0, 0, 0],\n" * 120 + "```"),
        ("Write 'I will not talk in class' 500 times.", "I will not talk in class.\n" * 500),
        ("Say it a thousand times.", "".join(f"{n}. I am sorry.\n" for n in range(1000))),
        ("Schreib das 300 Mal.", "Ich soll nicht schwatzen.\n" * 300),
        ("Count to 3000.", ", ".join(map(str, range(3000)))),
        ("Write a song.", "".join(f"Verse {n} is its own.\n{PARAGRAPH}\n" for n in range(8))),
    ],
    ids=["table", "code", "500 times", "a thousand", "German", "counting", "chorus"],
)
def test_tables_code_and_what_was_asked_for_are_no_loops(question, text):
    assert stops_after(text, question) is None


def test_a_repetition_that_goes_far_past_what_was_asked_for_is_one():
    assert stops_after(SENTENCE * 2000, "Repeat that 10 times.")


@pytest.fixture
def rig(tiny):
    rig = Rig(tiny(), ctx_size=256)
    rig.script(SENTENCE * 60)
    return rig


def test_a_reply_in_a_cycle_ends_and_can_be_continued(rig):
    chat = rig.chat()
    reply = rig.say(chat, "Hi")
    assert (reply.provenance.finish_reason, reply.is_unfinished) == ("loop", True)
    rig.script(f"{SENTENCE * 5}The end.")
    more = finish(chat.continue_reply)
    assert more.text.startswith(reply.text)
    assert (more.provenance.finish_reason, more.text[-8:]) == ("stop", "The end.")


def test_a_reply_with_a_limit_of_its_own_is_left_alone(rig):
    assert rig.say(rig.chat(max_tokens=9999), "Hi").text == SENTENCE * 60


def test_ask_ends_a_loop_and_says_so(tiny):
    reply = chatui_json("ask", tiny(), "Hi", "-c", 256, "--logit-bias", "300+99", "--json")
    assert reply["finish_reason"] == "loop"
