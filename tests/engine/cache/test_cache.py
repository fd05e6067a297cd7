"""What is reused, and that reuse gives the logits of a cold read."""

from datetime import datetime

import pytest
from msgspec.structs import replace

from chatui.conversation.context_window import window_start
from chatui.conversation.conversation import Conversation
from chatui.conversation.record import Record
from chatui.errors import ReplyNotStarted
from chatui.protocol.messages import Delta, Progress, WindowMoved
from tests.support import templates
from tests.support.rig import Rig, chatter, distance
from tests.support.weights import tiny_models
from tests.support.weights.tiny_models import REPLY_OPENING

# Other batch sizes alone move the quantised model's logits by about 0.03 of their spread.
SAME, SAME_TINY = 0.08, 0.01
OVERHEAD = 32
SYSTEM = "You are a helpful assistant."
CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid"}


def read(reply):
    usage = reply.provenance.usage
    return usage.prompt_tokens - usage.cached_tokens


def only_what_is_new(rig, reply, question):
    """Both what the engine says, and what llama.cpp was really given."""
    limit = len(rig.vocabulary.tokenize(question)) + OVERHEAD
    return read(reply) <= rig.decoded - reply.provenance.usage.completion_tokens + 1 <= limit


def test_a_warm_turn_reads_only_what_is_new_and_matches_a_cold_read(small_model):
    rig = Rig(small_model, ctx_size=1024)
    chat = rig.chat(SYSTEM, temp=1.5, top_k=0, min_p=0, top_p=1, max_tokens=40, seed=9)
    replies = [rig.say(chat, "Invent some words.")]
    for seed in range(5):
        chat.settings.shared.flags["seed"] = seed
        replies.append(rig.say(chat, "More, please."))
        assert only_what_is_new(rig, replies[-1], "More, please.")
    assert rig.error_against_cold() < SAME
    retokenized = [tuple(rig.vocabulary.tokenize(r.text)) != r.sampled.tokens for r in replies[:-1]]
    assert any(retokenized), "no reply was sampled in a way that tests the stored ids"


def test_overflowing_turns_read_only_what_is_new_and_stay_right(small_model):
    rig = Rig(small_model, ctx_size=160)
    chat = rig.chat(SYSTEM, max_tokens=12)
    rig.say(chat, "What is the capital of France?")
    starts = set()
    for country, capital in [*CAPITALS.items()] * 5:
        question = f"What is the capital of {country}?"
        reply = rig.say(chat, question)
        assert capital in reply.text
        assert only_what_is_new(rig, reply, question)
        seen = rig.text(rig.samples[0][0])
        assert seen.startswith(f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\nWhat")
        starts.add(window_start(chat.conversation))
    assert 5 < len(starts) < 15, "the window should move often, and by more than one turn"
    tokens, logits, shifted = rig.samples[0]
    assert shifted
    assert logits.argmax() == rig.cold_logits(tokens).argmax()


def test_shifted_cells_are_rotated_to_their_new_positions(tmp_path):
    """In a model of one layer, cells don't depend on earlier text, so a shift must be exact."""
    rig = Rig(tiny_models.write(tmp_path / "m.gguf", layers=1), ctx_size=128)
    chat = chatter(rig)
    for turn in range(8):
        rig.say(chat, f"Question {turn}")
        assert rig.error_against_cold() < SAME_TINY
    assert rig.samples[0][2]
    rig.say(chatter(rig), "Another conversation, which parks the first")
    assert only_what_is_new(rig, rig.say(chat, "Back"), "Back")
    assert rig.error_against_cold() < SAME_TINY


@pytest.mark.parametrize(
    ("scaling", "shifts"),
    [
        ({"type": "linear", "factor": 8.0}, True),
        ({"type": "yarn", "factor": 32.0, "original_context_length": 128}, False),
        ({"attn_factor": 1.19}, False),
    ],
    ids=["Gemma", "gpt-oss", "Phi"],
)
def test_a_model_whose_keys_would_grow_with_each_shift_is_never_shifted(tmp_path, scaling, shifts):
    metadata = {f"llama.rope.scaling.{key}": value for key, value in scaling.items()}
    rig = Rig(tiny_models.write(tmp_path / "m.gguf", layers=1, metadata=metadata), ctx_size=128)
    assert rig.info.window_move == ("shift" if shifts else "gap")
    if not shifts:
        rig = Rig(tmp_path / "m.gguf", ctx_size=128, window_move="reread")
    chat = chatter(rig)
    for turn in range(8):
        rig.say(chat, f"Question {turn}")
        assert rig.error_against_cold() < SAME_TINY
    assert window_start(chat.conversation)
    assert rig.samples[0][2] == shifts


def test_large_checkpoints_give_way_to_the_latest(tiny, monkeypatch):
    monkeypatch.setattr("chatui.engine.cache.sequence.CHECKPOINT_BYTES", 1)
    rig = Rig(tiny("hybrid"), ctx_size=512)
    chat = chatter(rig)
    for turn in range(3):
        rig.say(chat, f"Question {turn}")
    (sequence,) = rig.engine.model.pool._idle
    assert len(sequence.contents.checkpoints) == 1
    assert read(rig.regenerate(chat)) <= REPLY_OPENING
    assert rig.error_against_cold() < SAME_TINY


def test_overflow_and_regenerate_work_on_every_kind_of_memory(any_memory):
    rig = Rig(any_memory, ctx_size=160)
    chat = chatter(rig, max_tokens=30)
    for turn in range(10):
        rig.say(chat, f"Question number {turn}?")
        if turn % 3 == 2:
            rig.regenerate(chat)
        for index in (0, -1):
            tokens, _, shifted = rig.samples[index]
            assert len(tokens) <= 160
            assert shifted or rig.error_against_cold(index) < SAME_TINY
    assert window_start(chat.conversation) > 10


@pytest.mark.parametrize("template", [None, templates.STRIPS_THINKING], ids=["stable", "rewriting"])
def test_next_turn_regenerate_and_edit_reuse_every_kind_of_memory(any_memory, template):
    rig = Rig(any_memory, ctx_size=1024, template=template)
    chat = chatter(rig)
    answer = rig.vocabulary.tokenize("x</think>Yes" if template else "Yes")
    rig.script(answer)
    rig.say(chat, "A long first question. " * 12)
    history = rig.samples[0][0]

    def edit():
        chat.conversation.rewind(len(chat.conversation.messages) - 2)
        return rig.say(chat, "Other words")

    for act in (lambda: rig.say(chat, "Next"), lambda: rig.regenerate(chat), edit):
        rig.say(chatter(rig), "Something else in between, long enough to be kept")
        rig.script(answer)
        reply = act()
        assert reply.provenance.usage.cached_tokens >= len(history) - REPLY_OPENING
        assert rig.decoded == read(reply) + 11
        assert rig.error_against_cold() < SAME_TINY


def test_going_back_past_a_restored_sliding_window_reads_again(tiny):
    rig = Rig(tiny("sliding"), ctx_size=1024)
    chat = chatter(rig)
    for turn in range(6):
        rig.say(chat, f"Question {turn}, with a few more words in it")
    rig.say(chatter(rig), "Something else in between, long enough to be kept")
    chat.conversation.rewind(4)
    rig.say(chat, "An early edit")
    assert rig.error_against_cold() < SAME_TINY


def test_a_reply_longer_than_the_window_goes_on(any_memory):
    rig = Rig(any_memory, ctx_size=128)
    chat = chatter(rig, max_tokens=400)
    reply = rig.say(chat, "Go on for ever.")
    prompt = rig.samples[0][0]
    assert reply.provenance.usage.completion_tokens == 400
    for written, (tokens, _, _) in enumerate(rig.samples[1:], 1):
        tail = tokens[len(prompt) :]
        assert tokens[: len(prompt)] == prompt
        assert len(tokens) <= 128
        assert tail[-5:] == list(reply.sampled.tokens[:written][-5:])
    assert chat.conversation.window.cut.message == reply.id
    assert rig.samples[-1][2] or rig.error_against_cold(-1) < SAME_TINY


def test_the_turn_after_a_cut_reply_builds_on_what_is_left_of_it(small_model):
    rig = Rig(small_model, ctx_size=256)
    chat = rig.chat(SYSTEM)
    rig.script(" ".join(f"word{n}" for n in range(84)))
    rig.say(chat, "Count.")
    reply = rig.say(chat, "Thanks.")
    seen = rig.text(rig.samples[0][0])
    assert "Count." in seen
    assert "word83" in seen
    assert "word1 " not in seen
    assert read(reply) <= OVERHEAD


def test_old_exchanges_leave_in_the_middle_of_a_reply_without_a_read(small_model):
    rig = Rig(small_model, ctx_size=192)
    chat = rig.chat(SYSTEM, max_tokens=12)
    for country in CAPITALS:
        rig.say(chat, f"What is the capital of {country}?")
    chat.settings.shared.flags |= {"max_tokens": 100, "logit_bias": ["2-inf"]}
    events = []
    reply = rig.say(chat, "Tell a long story.", events.append)
    moves = sum(isinstance(event, WindowMoved) for event in events) - 1
    assert moves >= 1
    assert rig.decoded == read(reply) + 99 + moves  # A shift is settled by one token.
    assert "Paris" not in rig.text(rig.samples[-1][0])[:160]


def test_only_the_rewritten_tail_is_read_when_thinking_is_stripped(small_model):
    rig = Rig(small_model, ctx_size=1024, template=templates.STRIPS_THINKING)
    chat = rig.chat(SYSTEM)
    for turn in range(3):
        rig.script("hmm " * 40 + "</think>Yes.")
        reply = rig.say(chat, "A question with many words in it. " * 4 if turn == 0 else "And?")
        assert (reply.reasoning, reply.text) == (("hmm " * 40).strip(), "Yes.")
        assert turn == 0 or read(reply) < 24


def test_thinking_that_the_template_keeps_is_not_read_again(tiny):
    rig = Rig(tiny(), template=templates.KEEPS_THINKING)
    chat = rig.chat(max_tokens=200)
    rig.script(
        [
            t
            for piece in ("<think>", *"the rest is easier" * 3, "</think>", "Yes")
            for t in rig.vocabulary.tokenize(piece)
        ]
        + [2]
    )
    rig.say(chat, "Hi")
    assert only_what_is_new(rig, rig.say(chat, "And?"), "And?")


def test_the_date_in_a_prompt_is_the_conversations(tiny):
    rig = Rig(tiny(), template=templates.DATED)
    chat = chatter(rig)
    chat = chat.sibling(Conversation(record=Record(created=datetime(2024, 7, 26))))
    rig.say(chat, "Hi")
    assert "26 Jul 2024" in rig.text(rig.samples[0][0])


def test_another_conversation_may_share_only_what_was_never_shifted(tiny):
    rig = Rig(tiny(), ctx_size=128)
    first = chatter(rig)
    while not (rig.samples and rig.samples[0][2]):
        rig.say(first, "The same words")
    second = chatter(rig)
    for message in first.conversation.messages[window_start(first.conversation) :]:
        second.conversation.append(replace(message))
    reply = rig.regenerate(second)
    assert reply.provenance.usage.cached_tokens > 10
    assert not rig.samples[0][2]
    assert rig.error_against_cold() < SAME_TINY


def test_parked_state_stays_within_its_budget(small_model):
    rig = Rig(small_model, ctx_size=256, cache_ram=1)
    first = rig.chat(max_tokens=1)
    rig.say(first, "Many words. " * 30)  # Over 2 MiB of state.
    rig.say(rig.chat("Other", max_tokens=1), "Hi")
    assert rig.say(first, "More").provenance.usage.cached_tokens < 5


def test_a_stop_ends_a_long_read_after_the_batch_that_cannot_be_aborted(any_memory):
    rig = Rig(any_memory, ctx_size=2048, batch_size=128)
    chat = chatter(rig)

    def stop(event):
        if isinstance(event, Progress) and event.done > 250:
            chat.stop_reply()

    assert rig.say(chat, "Many words. " * 150, stop).provenance.finish_reason == "cancelled"
    assert 250 < (decoded := rig.decoded) <= 250 + 128
    assert rig.regenerate(chat).provenance.usage.cached_tokens == decoded
    assert rig.error_against_cold() < SAME_TINY


def test_a_stop_aborts_the_batch_that_is_being_read_and_keeps_the_earlier_ones(any_memory):
    rig = Rig(any_memory, ctx_size=2048, gpu_layers=0)
    chat = chatter(rig)
    progress, nodes = [], []

    def stop_in_mid_graph():
        if progress and progress[-1].done > 250:
            nodes.append(None)
            if len(nodes) == 25:
                chat.stop_reply()

    rig.during_decode = stop_in_mid_graph
    reply = rig.say(
        chat, "Many words. " * 150, lambda e: isinstance(e, Progress) and progress.append(e)
    )
    assert (reply.text, reply.provenance.finish_reason, len(nodes)) == ("", "cancelled", 25)

    rig.during_decode = None
    assert rig.regenerate(chat).provenance.usage.cached_tokens == progress[-1].done
    assert rig.error_against_cold() < SAME_TINY


def test_a_stopped_reply_is_kept_and_built_upon(small_model):
    rig = Rig(small_model, ctx_size=512)
    chat = rig.chat(SYSTEM, logit_bias=["2-inf"], max_tokens=60)
    reply = rig.say(
        chat, "Tell a story.", lambda e: isinstance(e, Delta) and e.used > 60 and chat.stop_reply()
    )
    assert reply.provenance.finish_reason == "cancelled"
    assert reply.text == rig.text(reply.sampled.tokens) != ""
    chat.settings.shared.flags["max_tokens"] = 1
    assert only_what_is_new(rig, rig.say(chat, "Go on."), "Go on.")


@pytest.mark.parametrize(
    ("system", "message", "named"),
    [("", "word " * 200, "This message"), ("word " * 200, "Hi", "system prompt")],
    ids=["message", "system"],
)
def test_what_cannot_fit_is_refused_with_both_sizes(small_model, system, message, named):
    rig = Rig(small_model, ctx_size=128)
    chat = rig.chat(system)
    with pytest.raises(ReplyNotStarted, match=rf"{named}.* 2\d\d tokens.* 128-token") as refusal:
        rig.say(chat, message)
    assert "--ctx-size" in refusal.value.hint
    assert not chat.conversation.messages


def test_the_tolerance_tells_one_history_from_another(any_memory):
    """Else the comparisons above would pass whatever the cache held."""
    rig = Rig(any_memory, ctx_size=256)
    rig.say(chatter(rig), "Question number one?")
    tokens, logits, _ = rig.samples[0]
    assert distance(logits, rig.cold_logits(tokens[:-9] + tokens[-6:])) > SAME_TINY
