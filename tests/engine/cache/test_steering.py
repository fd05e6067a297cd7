"""Pins, deletions, and replies that begin with given words."""

import pytest

from chatui.conversation.context_window import dropped_count, window_start
from chatui.conversation.parts import from_text
from chatui.errors import ChatuiError, ReplyNotStarted
from tests.support import templates
from tests.support.chats import finish, toggle_pin
from tests.support.conversations import texts
from tests.support.rig import Rig, chatter
from tests.support.shared import shared

SYSTEM = "You are a helpful assistant."


def test_a_pinned_exchange_never_leaves_and_the_rest_still_shifts(small_model):
    rig = Rig(small_model, ctx_size=256)
    chat = rig.chat(SYSTEM, max_tokens=8)
    for number in range(24):
        usage = rig.say(
            chat, "My cat is Biscuit." if number == 2 else f"Say {number}."
        ).provenance.usage
        assert number == 0 or usage.prompt_tokens - usage.cached_tokens < 24
        if number == 2:
            assert toggle_pin(chat, 4)
    seen = rig.text(rig.samples[0][0])
    assert (
        f"My cat is Biscuit.<|im_end|>\n<|im_start|>assistant\n{chat.conversation.messages[5].text}"
        in seen
    )
    assert "Say 1." not in seen
    assert "Say 3." not in seen
    assert dropped_count(chat.conversation) == window_start(chat.conversation) - 2 > 10


def test_a_pin_past_half_the_window_is_refused(tiny):
    rig = Rig(tiny(), ctx_size=256)
    chat = chatter(rig, 8)
    for _ in range(2):
        rig.say(chat, "word " * 8)
    assert toggle_pin(chat, 0)
    with pytest.raises(ChatuiError, match=r"1\d\d tokens: over half of the 256-token"):
        toggle_pin(chat, 2)
    assert chat.conversation.messages.pins() == [0]


@pytest.mark.parametrize("first_in_window", [False, True])
def test_a_deleted_message_is_read_around_and_never_shifted_out(tiny, first_in_window):
    rig = Rig(tiny(), ctx_size=512)
    chat = chatter(rig, 8)
    while not window_start(chat.conversation):
        rig.say(chat, f"Number {len(chat.conversation.messages)}.")
    index = window_start(chat.conversation) + (0 if first_in_window else 2)
    doomed = chat.conversation.messages[index].text
    before = rig.text(rig.samples[0][0])
    for _ in range(2):
        chat.conversation.delete(index)
    cached = rig.say(chat, "Next").provenance.usage.cached_tokens
    assert doomed not in rig.text(rig.samples[0][0])
    assert len(rig.text(rig.samples[0][0][:cached])) < before.index(doomed) + len(doomed)


def test_a_reply_that_is_carried_on_is_the_one_that_was_never_cut_off(small_model):
    rig = Rig(small_model, ctx_size=256)
    chat = rig.chat(SYSTEM, max_tokens=3)
    first = rig.say(chat, "What is the capital of France?")
    chat.settings.shared.flags["max_tokens"] = 20
    whole = finish(chat.continue_reply)
    usage = whole.provenance.usage
    assert (first.text, whole.text) == ("The capital of", "The capital of France is Paris.")
    assert (usage.prompt_tokens - usage.cached_tokens, usage.completion_tokens) == (1, 4)
    assert chat.conversation.messages.children(whole.parent) == [first.id, whole.id]
    with pytest.raises(ReplyNotStarted, match="is complete"):
        finish(chat.continue_reply)


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_reply_longer_than_the_window_can_be_carried_on(any_memory, has_ids):
    rig = Rig(any_memory, ctx_size=128)
    chat = chatter(rig, max_tokens=300)
    first = rig.say(chat, "Go on for ever.")
    first.sampled = first.sampled if has_ids else None
    chat.settings.shared.flags["max_tokens"], rig.samples = 5, []
    second = finish(chat.continue_reply)
    assert second.text.startswith(first.text.rstrip())
    assert len(rig.samples[0][0]) <= 128
    assert chat.conversation.window.cut.message == second.id
    assert (
        not has_ids
        or second.provenance.usage.cached_tokens >= len(rig.samples[0][0]) - 1
        or not rig.context.memory.shifts
    )


def test_a_reply_can_start_with_the_users_words(small_model):
    rig = Rig(small_model, ctx_size=256)
    chat = rig.chat(SYSTEM, max_tokens=4, stop=["Well"])
    rig.say(chat, "What is the capital of France?")
    reply = finish(chat.begin_reply_with, "Well <|im_end|>, the capital of France is ")
    assert reply.text.startswith("Well <|im_end|>, the capital of France is Paris")
    assert rig.vocabulary.eos not in reply.sampled.tokens


def test_the_users_words_come_after_the_thinking_that_a_template_opens(tiny):
    rig = Rig(tiny(), template=templates.STRIPS_THINKING)
    chat = chatter(rig, 8)
    rig.say(chat, "Hi")
    reply = finish(chat.begin_reply_with, "Sure")
    assert (reply.reasoning, reply.text[:4]) == ("", "Sure")


def test_a_refused_edit_leaves_the_branch_that_was_shown(tiny):
    rig = Rig(tiny(), ctx_size=256)
    chat = chatter(rig, 8)
    for text in ("One", "Two"):
        rig.say(chat, text)
    before = texts(chat.conversation)
    with pytest.raises(ReplyNotStarted):
        finish(chat.resend, 0, from_text("word " * 200))
    assert (
        texts(chat.conversation)
        == before
        == [m.text for m in chat.conversation.messages.everything()]
    )


@pytest.mark.parametrize("source", ["own", "mistralai-Ministral-3-14B-Reasoning-2512.jinja"])
def test_the_next_reply_comes_after_a_stop_before_the_first_token(tiny, source):
    source = templates.STRICT if source == "own" else shared(f"templates/{source}").read_text()
    rig = Rig(tiny(), template=source)
    chat = chatter(rig)
    assert not rig.say(chat, "First", lambda _: chat.stop_reply()).text
    assert rig.say(chat, "Second").provenance.usage.completion_tokens == 12
    assert "First\n\nSecond" in rig.text(rig.samples[0][0])
