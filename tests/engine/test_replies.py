"""Sampling, and the way from tokens to text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatui.engine import event_buffer
from chatui.engine.sampling.detokenizer import Detokenizer
from chatui.errors import ChatuiError
from chatui.protocol.messages import Delta, Finished
from chatui.settings import Sampling
from tests.support.rig import Rig
from tests.support.weights import tiny_models
from tests.support.weights.tiny_models import END_OF_TURN, NEVER_ENDING


def streamed(pieces, prompt="", stops=()):
    stream = Detokenizer(prompt, stops)
    parts = []
    for piece in pieces:
        parts.append(stream.feed(piece))
        if stream.stopped:
            break
    parts.append(stream.flush())
    return "".join(part[1] for part in parts), "".join(part[0] for part in parts)


def bytewise(text):
    return [bytes([byte]) for byte in text.encode()]


@pytest.mark.parametrize(
    ("prompt", "reply", "reasoning", "text"),
    [
        ("<think>", "x</think>y", "x", "y"),
        ("<think>\n", "\nx\n\nz\n</think>\n\ny\n", "x\n\nz", "y\n"),
        ("<think></think>", "y", "", "y"),
        ("", "<think>never closed", "never closed", ""),
        ("", "Use <think> and </think>.", "", "Use <think> and </think>."),
        ("", "<thing>", "", "<thing>"),
        ("", "<thi", "", "<thi"),
        ("", "[THINK]x[/THINK]y", "x", "y"),
        ("", "<seed:think>x</seed:think>y", "x", "y"),
        ("", "<|channel>thought\nx<channel|>y", "x", "y"),
        ("<|START_THINKING|>", "x<|END_THINKING|><|START_TEXT|>y<|END_TEXT|>", "x", "y"),
        ("", "<|channel|>final<|message|>y", "", "y"),
        (
            "",
            "<|channel|>analysis<|message|>x<|end|><|start|>assistant<|channel|>final<|message|>y",
            "x",
            "y",
        ),
    ],
)
def test_reasoning_is_split_from_the_answer(prompt, reply, reasoning, text):
    assert streamed([reply.encode()], prompt) == (reasoning, text)
    assert streamed(bytewise(reply), prompt) == (reasoning, text)


@given(
    st.lists(
        st.sampled_from(["<think>", "</think>", "<", "/", "th", " ", "\n", "歪", "EN", "D", "x"])
    ),
    st.sampled_from(["", "<think>"]),
)
def test_the_split_into_tokens_never_changes_a_reply(parts, prompt):
    text = "".join(parts)
    assert streamed(bytewise(text), prompt, ["END"]) == streamed([text.encode()], prompt, ["END"])


def test_characters_split_across_tokens_arrive_whole(small_model):
    rig = Rig(small_model, ctx_size=128)
    tokens = rig.vocabulary.tokenize("歪🧑‍🚀")
    assert len(tokens) > 5
    texts = set()
    for limit in range(1, len(tokens) + 1):
        rig.script(tokens)
        texts.add(rig.say(rig.chat(max_tokens=limit), "Hi").text)
    assert texts == {"", "歪", "歪🧑", "歪🧑\u200d", "歪🧑‍🚀"}


def test_no_part_of_a_stop_string_is_shown_or_stored(small_model):
    rig = Rig(small_model, ctx_size=128)
    chat = rig.chat("You are a helpful assistant.", stop=["tal of Fr", "The city"])
    events = []
    reply = rig.say(chat, "What is the capital of France?", events.append)
    assert (reply.text, reply.provenance.finish_reason) == ("The capi", "stop")
    assert "".join(event.text for event in events if isinstance(event, Delta)) == "The capi"
    rig.say(chat, "Thanks")
    assert "\nThe capi<|im_end|>" in rig.text(rig.samples[0][0])


def test_a_reply_ends_at_an_end_of_turn_token_that_is_not_eos(tiny):
    rig = Rig(tiny())
    assert rig.vocabulary.eos != END_OF_TURN
    rig.script([*rig.vocabulary.tokenize("Done"), END_OF_TURN, *rig.vocabulary.tokenize("more")])
    reply = rig.say(rig.chat(max_tokens=20), "Hi")
    assert (reply.text, reply.provenance.finish_reason) == ("Done", "stop")


@pytest.fixture(scope="module")
def sample(tiny):
    rig = Rig(tiny())

    def tokens(**flags):
        neutral = {"temp": 0.3, "top_k": 0, "top_p": 1, "min_p": 0, "seed": 7, "max_tokens": 60}
        chat = rig.chat(**neutral | {"logit_bias": NEVER_ENDING} | flags)
        return rig.say(chat, "Hi").sampled.tokens

    return tokens


def test_a_seed_repeats_a_reply_and_no_seed_does_not(sample):
    assert sample() == sample() != sample(seed=8)
    assert sample(seed=-1) != sample(seed=-1)


@pytest.mark.parametrize(
    "flags", [{"top_k": 1}, {"top_p": 0.0001}, {"min_p": 1}, {"top_n_sigma": 0.0001}], ids=str
)
def test_each_cut_off_at_its_tightest_is_greedy(sample, flags):
    assert sample(**flags) == sample(temp=0) != sample()


@pytest.mark.parametrize(
    "flags",
    [
        {"typical": 0.2},
        {"xtc_probability": 1, "xtc_threshold": 0.001},
        {"mirostat": 1},
        {"mirostat": 2},
    ],
    ids=str,
)
def test_each_sampler_changes_the_reply(sample, flags):
    assert sample(**flags) != sample()


@pytest.mark.parametrize(
    "flags",
    [
        {"repeat_penalty": 50},
        {"presence_penalty": 50},
        {"frequency_penalty": 50},
        {"dry_multiplier": 50, "dry_allowed_length": 1, "dry_penalty_last_n": -1},
    ],
    ids=str,
)
def test_each_penalty_breaks_a_loop(sample, flags):
    looping = {"temp": 0, "logit_bias": [*NEVER_ENDING, "300+8"]}
    assert set(sample(**looping)) == {300}
    assert len(set(sample(**looping, **flags))) > 10


def test_a_bias_on_a_token_that_does_not_exist_is_refused(sample):
    with pytest.raises(ChatuiError, match="token 99999"):
        sample(logit_bias=["99999+1"])


def test_a_models_recommended_sampling_ranks_below_the_users(tmp_path):
    metadata = {
        "general.sampling.temp": 0.25,
        "general.sampling.top_k": 7,
        "general.sampling.min_p": 9.0,
    }
    rig = Rig(tiny_models.write(tmp_path / "m.gguf", metadata=metadata))
    chat = rig.chat(temp=0.5)
    chat.model.info = rig.info
    sampling = chat.settings.get(Sampling)
    assert (sampling.temp, sampling.top_k, sampling.min_p) == (0.5, 7, 0.05)


@pytest.mark.parametrize(
    "loading",
    [{"cache_type_k": "q8_0", "cache_type_v": "q8_0"}, {"flash_attn": "off"}, {"mlock": True}],
    ids=str,
)
def test_loading_options_still_give_the_right_answer_after_a_shift(small_model, loading):
    rig = Rig(small_model, ctx_size=96, **loading)
    chat = rig.chat("You are a helpful assistant.", max_tokens=10)
    for country in ("Italy", "Spain", "Japan", "France"):
        reply = rig.say(chat, f"What is the capital of {country}?")
    assert rig.samples[0][2]
    assert "Paris" in reply.text


def test_a_fast_replys_tokens_are_merged_in_order_and_the_first_is_not_held(monkeypatch):
    monkeypatch.setattr(event_buffer.time, "monotonic", lambda: 1000.0)
    written = []
    box = event_buffer.EventBuffer(written.append)
    for count, letter in enumerate("abc", 1):
        box.send(Delta("r", letter, "", count, count))
    assert written == [Delta("r", "a", "", 1, 1)]
    box.send(Finished("r", "stop"))
    assert written[1:] == [Delta("r", "bc", "", 3, 3), Finished("r", "stop")]
