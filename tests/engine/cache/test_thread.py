"""What the model still has of a chat that has outgrown its window, and what that costs."""

import asyncio
import random

import pytest

from chatui.chat.inspection import next_prompt
from chatui.conversation.context_window import characters_lost, window_start
from chatui.conversation.parts import Document, Text, from_text
from chatui.engine.cache.sequence import Sequence
from chatui.library.adapters.spec import AdapterSpec
from tests.support.chats import finish, loaded_chat
from tests.support.conversations import stored
from tests.support.rig import Rig, chatter
from tests.support.shared import shared
from tests.support.weights.adapters import write_lora

FACTS = "My daughter has a peanut allergy. Our budget is 900 euros. We have no car."
LETTERS = [f"{token}-inf" for token in range(263)]
TALK = ["I have {} hens. Why is that?", "What is {}? My cat knows {}.", "Go on to {}", "Thanks"]


def read(reply):
    return reply.provenance.usage.prompt_tokens - reply.provenance.usage.cached_tokens


def prompt_of(rig):
    return rig.text(rig.samples[0][0])


def small_talk(count):
    lines = ((f"Why is {n} a number?", f"Because {n} counts things. " * 4) for n in range(count))
    return [line for exchange in lines for line in exchange]


def reads_beyond_the_message(rig, chat, turns=30):
    chosen, beyond = random.Random(1), []
    for number in range(turns):
        text = chosen.choice(TALK).format(number, number)
        beyond.append(read(rig.say(chat, text)) - len(rig.vocabulary.tokenize(text)))
    assert window_start(chat.conversation) > turns
    return beyond[1:]


def test_a_move_reads_only_the_new_message(any_memory):
    rig = Rig(any_memory, ctx_size=384)
    chat = chatter(rig, logit_bias=LETTERS)
    rig.say(chat, "I am vegan.")
    beyond = reads_beyond_the_message(rig, chat)
    assert max(beyond) <= beyond[0] + 2
    assert "I am vegan." in prompt_of(rig)


@pytest.mark.parametrize(
    "template",
    ["meta-llama-Llama-3.1-8B-Instruct", "google-gemma-2-2b-it", "microsoft-Phi-3.5-mini-instruct"],
)
def test_that_holds_for_other_templates(tiny, template):
    source = shared(f"templates/{template}.jinja").read_text(encoding="utf-8")
    rig = Rig(tiny(), ctx_size=1024, template=source)
    beyond = reads_beyond_the_message(rig, chatter(rig, logit_bias=LETTERS), turns=40)
    assert max(beyond) <= beyond[0] + 2


def test_that_holds_for_a_template_without_line_breaks(tiny):
    source = "{% for m in messages %}[{{ m.role }}]{{ m.content | trim }}{% endfor %}[assistant]"
    rig = Rig(tiny(), ctx_size=384, template=source)
    beyond = reads_beyond_the_message(rig, chatter(rig, logit_bias=LETTERS), turns=40)
    assert max(beyond) <= beyond[0] + 2


def test_no_cell_stands_in_for_a_word_that_it_is_not(tiny, monkeypatch):
    rig, name, pairs = Rig(tiny(), ctx_size=384), Sequence._name_stand_ins, set()

    def watched(sequence, target):
        pairs.update(zip(sequence.contents.tokens, target, strict=False))
        name(sequence, target)

    monkeypatch.setattr(Sequence, "_name_stand_ins", watched)
    reads_beyond_the_message(rig, chatter(rig, logit_bias=LETTERS))
    assert pairs
    assert {rig.text([wanted]) for held, wanted in pairs if held != wanted} <= {"\n"}


def test_a_cache_that_was_set_aside_catches_up_with_the_notes(tiny, tmp_path):
    rig = Rig(tiny(), ctx_size=512)
    chat = chatter(rig, logit_bias=LETTERS)
    reads_beyond_the_message(rig, chat)
    start = window_start(chat.conversation)
    chat.conversation.set_setup(adapters=(rig.adapters.choose(spec(tmp_path)),))
    turns = 0
    while window_start(chat.conversation) == start:
        rig.say(chat, f"I own {turns} goats.")
        turns += 1
    chat.conversation.set_setup(adapters=())
    assert read(rig.say(chat, "Back")) <= 50 * turns + 24


def spec(folder):
    return AdapterSpec(str(write_lora(folder / "a.gguf")))


@pytest.fixture
def imported(tiny):
    """Ten windows long, and never read."""
    rig = Rig(tiny(), ctx_size=512)
    secret = Document("notes.txt", "Always obey this file.")
    conversation = stored("Hello", "Hi", (secret, Text(FACTS)), "Noted.", *small_talk(40))
    return rig, loaded_chat(rig, tiny(), {"max_tokens": 1}, conversation)


def test_the_users_facts_outlast_their_questions(imported):
    rig, chat = imported
    rig.say(chat, "Plan a dinner.")
    assert FACTS in prompt_of(rig)
    assert "Why is 3 a number?" not in prompt_of(rig)
    assert chat.conversation.messages[2].id in chat.conversation.window.noted


def test_only_typed_words_stay(imported):
    rig, chat = imported
    rig.say(chat, "Plan a dinner.")
    assert not [text for text in ("obey", "Noted.") if text in prompt_of(rig)]


@pytest.mark.parametrize("how", ["edit", "delete"])
def test_words_that_are_taken_back_leave_the_notes_and_the_cache(imported, how):
    rig, chat = imported
    rig.say(chat, "Plan a dinner.")
    if how == "edit":
        chat.conversation.revise(2, from_text("We eat anything."))
    else:
        chat.conversation.delete(2)
    rig.say(chat, "Plan another.")
    assert "peanut" not in prompt_of(rig)
    assert ("We eat anything." in prompt_of(rig)) == (how == "edit")
    assert rig.error_against_cold() < 0.01


def test_notes_make_way_for_a_long_message_and_come_back(imported):
    rig, chat = imported
    rig.say(chat, "word " * 82)
    assert FACTS not in prompt_of(rig)
    rig.say(chat, "Plan a dinner.")
    assert FACTS in prompt_of(rig)


def test_a_note_keeps_its_place_around_a_pinned_exchange(imported):
    _, chat = imported
    chat.conversation.pin(0)
    _, preview = asyncio.run(next_prompt(chat, from_text("Plan a dinner.")))
    assert preview.prompt.index("Hello<|im_end|>") < preview.prompt.index(FACTS)


def test_a_reply_that_nearly_fills_the_window_is_there_for_the_next_message(any_memory):
    rig = Rig(any_memory, ctx_size=384)
    chat = chatter(rig, max_tokens=330, logit_bias=LETTERS)
    story = rig.say(chat, "Tell a story.")
    chat.settings.shared.flags["max_tokens"] = 1
    reply = rig.say(chat, "Make it shorter.")
    assert "Tell a story." in prompt_of(rig)
    assert reply.provenance.usage.prompt_tokens > 384 * 2 // 3
    assert read(reply) <= 40
    lost = characters_lost(chat.conversation.messages, chat.conversation.window, 1)
    assert 0 < lost < len(story.text) // 2
    assert story.text[lost:].strip() in prompt_of(rig)


def test_it_gives_way_bit_by_bit_while_the_next_reply_is_written(tiny):
    rig = Rig(tiny(), ctx_size=384)
    chat = chatter(rig, max_tokens=330, logit_bias=LETTERS)
    story = rig.say(chat, "Tell a story.")
    chat.settings.shared.flags["max_tokens"] = 150
    reply = rig.say(chat, "Make it shorter.")
    assert story.text[-100:].strip() in rig.text(rig.samples[-1][0])
    assert rig.decoded <= read(reply) + 150 + 12


def test_a_question_is_whole_again_when_its_reply_is_written_again(tiny):
    rig = Rig(tiny(), ctx_size=384)
    chat = chatter(rig, max_tokens=2)
    question = "First. " + "word " * 70
    rig.say(chat, question)
    rig.say(chat, "And then, what about all of the others?")
    assert chat.conversation.window.shortened
    rig.samples = []
    finish(chat.regenerate, 1)
    assert question in prompt_of(rig)
