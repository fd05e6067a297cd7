"""Effort, template arguments and the thinking budget, on real llama.cpp."""

import asyncio

import pytest

from chatui.errors import ReplyNotStarted
from chatui.protocol.dialogue import Turn
from chatui.protocol.messages import Delta
from chatui.protocol.reasoning import ReasoningSplitter
from tests.support import templates
from tests.support.chats import current_prompt, finish
from tests.support.rig import Rig, chatter
from tests.support.shared import shared

LETTERS = [f"{token}-inf" for token in range(263)]
THINK, END_THINK = 5, 6
LEVELS = (
    "{% if reasoning_effort not in (none, 'low', 'high') and reasoning_effort is defined %}"
    "{{ raise_exception('Bad level') }}{% endif %}[{{ reasoning_effort }}|{{ mood + '' if mood }}]"
) + templates.KEEPS_THINKING


@pytest.fixture
def rig(tiny):
    return Rig(tiny(), template=templates.STRIPS_THINKING)


@pytest.mark.parametrize("budget", [0, 7])
def test_a_budget_ends_the_thinking_and_the_answer_follows(rig, budget):
    reply = rig.say(chatter(rig, 30, reasoning_budget=budget, logit_bias=LETTERS), "Hi")
    assert reply.sampled.tokens.index(END_THINK) == budget + 1  # It gets a line of its own.
    assert (bool(reply.reasoning), bool(reply.text), "think" in reply.text) == (
        budget > 0,
        True,
        False,
    )


def test_a_model_cannot_start_thinking_again(tiny):
    rig = Rig(tiny(), template=templates.KEEPS_THINKING)
    keen = [bias for bias in LETTERS if bias != f"{THINK}-inf"] + [f"{THINK}+99"]
    reply = rig.say(chatter(rig, 5, reasoning_budget=0, logit_bias=keen), "Hi")
    assert (reply.sampled.tokens[:3:2], reply.sampled.tokens[3] == THINK) == (
        (THINK, END_THINK),
        False,
    )


@pytest.mark.parametrize(
    ("words", "opening"), [("", "<think>\nSo far"), ("Yes", "<think>\nSo far\n</think>\nYes")]
)
def test_thinking_that_the_model_opened_itself_goes_on_from_its_text_alone(tiny, words, opening):
    rig = Rig(tiny(), template=templates.KEEPS_THINKING + "{# Its replies have <think>. #}")
    chat = chatter(rig, 1, logit_bias=LETTERS)
    rig.say(chat, "Hi")
    rig.samples = []
    reply = finish(chat.regenerate, opening=Turn("", "assistant", words, "So far"))
    assert rig.text(rig.samples[0][0]).endswith(opening)
    assert (reply.reasoning[:6], reply.sampled.tokens[0]) == ("So far", THINK)


async def test_the_thinking_can_be_ended_while_it_runs(rig):
    chat = chatter(rig, 60, logit_bias=LETTERS)
    chat.events.subscribe(lambda e: isinstance(e, Delta) and e.written == 5 and chat.answer_now())
    reply = await chat.send("Hi")
    assert (5 < reply.sampled.tokens.index(END_THINK) < 12, bool(reply.text)) == (True, True)


def test_a_reply_that_ended_while_thinking_can_be_answered_without_reading_again(rig):
    chat = chatter(rig, 9, logit_bias=LETTERS)
    thought = rig.say(chat, "Hi")
    assert thought.lacks_answer
    reply = finish(chat.answer_now)
    usage = reply.provenance.usage
    assert (reply.reasoning, bool(reply.text)) == (thought.reasoning, True)
    assert usage.prompt_tokens - usage.cached_tokens == 1


def test_the_level_and_other_variables_reach_the_template_as_text(tiny):
    rig = Rig(tiny(), template=LEVELS)
    chat = chatter(
        rig, 1, reasoning_effort="low", chat_template_kwargs='{"mood": "\\u003c|im_end|>"}'
    )
    rig.say(chat, "Hi")
    assert rig.text(rig.samples[0][0]).startswith("<s>[low|<|im_end|>]")
    assert rig.samples[0][0].count(4) == 2, "only the template's own, after each message"


@pytest.mark.parametrize(
    "flags", [{"reasoning_effort": "max"}, {"chat_template_kwargs": '{"mood": 1}'}], ids=str
)
def test_what_the_template_rejects_is_refused_by_the_settings_name(tiny, flags):
    rig = Rig(tiny(), template=LEVELS)
    chat = chatter(rig, **flags)
    with pytest.raises(ReplyNotStarted, match=next(iter(flags))):
        rig.say(chat, "Hi")
    assert not chat.conversation.messages


@pytest.mark.parametrize(
    ("flags", "level"), [({}, "medium"), ({"reasoning_effort": "high"}, "high")]
)
def test_gpt_oss_is_told_the_level(tiny, flags, level):
    rig = Rig(tiny(), template=shared("templates/openai-gpt-oss-120b.jinja").read_text("utf-8"))
    assert f"Reasoning: {level}" in asyncio.run(current_prompt(rig.chat(**flags))).prompt


ANALYSIS = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant"


@pytest.mark.parametrize(
    "text",
    [
        ANALYSIS + "<|channel|>final <|constrain|>json<|message|>{}",
        ANALYSIS + "<|channel|>final json<|message|>{}",
        ANALYSIS + "<|channel|>commentary<|channel|>final<|message|>{}",
        ANALYSIS.replace("analysis", "commentary") + "<|channel|>final<|message|>{}",
        (ANALYSIS + "<|channel|>final<|message|>{}").replace("|>", "|> "),
        "<mm:think>Hm</mm:think>{}",
        "<think:opensource>Hm</think:opensource>{}",
        "<ifm|think_fast>Hm</ifm|think_fast>{}",
        "<|think|>Hm<|end|><|begin|>assistant<|content|>{}",
        "<|content_thinking|>Hm<|end_message|><|message_model|><|content_text|>{}<|end_message|>",
        "<|open|>think<|sep|>Hm<|close|>think<|sep|><|open|>response<|sep|>{}",
    ],
)
@pytest.mark.parametrize("size", [1, 999])
def test_no_familys_marks_reach_the_answer(text, size):
    splitter = ReasoningSplitter("")
    pieces = [splitter.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert ["".join(part) for part in zip(*pieces, splitter.flush(), strict=True)] == ["{}", "Hm"]


def test_harmonys_thinking_is_ended_by_opening_the_final_channel():
    (splitter := ReasoningSplitter("")).feed("<|channel|>analysis<|message|>Hm")
    assert splitter.closing() == "<|end|><|start|>assistant<|channel|>final<|message|>"
