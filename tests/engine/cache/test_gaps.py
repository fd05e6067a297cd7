"""Where a shift is unsafe, the context window moves by leaving a gap."""

import asyncio

import pytest

from chatui.conversation.context_window import window_start
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.engine.native.library import lib
from tests.support import templates
from tests.support.rig import Rig, chatter, distance
from tests.support.weights import tiny_models
from tests.support.weights.tiny_models import REPLY_OPENING

SAME = 0.01
LETTERS = [f"{token}-inf" for token in range(263)]


def read(reply):
    return reply.provenance.usage.prompt_tokens - reply.provenance.usage.cached_tokens


def last_position(rig):
    memory = lib.llama_get_memory(rig.context.handle)
    return lib.llama_memory_seq_pos_max(memory, 0)


def overflowed(rig, chat=None, turns=8):
    chat = chat or chatter(rig, logit_bias=LETTERS)
    for turn in range(turns):
        rig.say(chat, f"Question number {turn}?")
    assert rig.samples[0][2], "the window should have moved"
    return chat


@pytest.mark.parametrize(
    ("kind", "metadata", "settings", "move"),
    [
        ("attention", {}, {}, "shift"),
        ("sliding", {}, {}, "shift"),
        ("attention", tiny_models.YARN, {}, "gap"),
        ("attention", {"llama.rope.scaling.attn_factor": 1.2}, {}, "gap"),
        ("recurrent", {}, {}, "gap"),
        ("hybrid", {}, {}, "gap"),
        ("sliding", {}, {"window_move": "gap"}, "gap"),
    ],
)
def test_the_window_moves_with_nothing_read_again(tmp_path, kind, metadata, settings, move):
    model = tiny_models.write(tmp_path / "m.gguf", kind, metadata=metadata)
    rig = Rig(model, ctx_size=256, **settings)
    chat = chatter(rig, 40, logit_bias=LETTERS)
    rig.say(chat, "First?")
    assert {read(rig.say(chat, "Again?")) for _ in range(12)} <= set(range(32))
    assert (rig.info.window_move, window_start(chat.conversation) > 10) == (move, True)
    assert (last_position(rig) > 256) == (move == "gap")
    chat.settings.shared.flags["max_tokens"] = 600
    reply = rig.say(chat, "Go on for ever.")
    assert rig.decoded <= read(reply) + 600 + 12 * (move == "shift")


@pytest.mark.parametrize("template", [None, templates.STRIPS_THINKING], ids=["stable", "rewriting"])
def test_gaps_survive_restarts_and_regenerating(any_memory, template):
    def run(name, *, interrupted):
        rig = None
        for turn in range(7):
            if rig is None or interrupted:
                rig and rig.engine.close()
                rig = Rig(any_memory, ctx_size=160, template=template, window_move="gap")
                chat = chatter(rig).sibling(ConversationStore.on_disk().named(name, create=True))
            script = rig.vocabulary.tokenize("x</think>" * bool(template) + "Yes it is so. " * 4)
            rig.script([*script, rig.vocabulary.eos])
            chat.settings.shared.flags["max_tokens"] = 99
            reply = rig.say(chat, f"Question number {turn}?")
            # A rewriting template has the last reply read again, without its thinking.
            assert turn == 0 or read(reply) < 44 + len(script) * bool(template)
            tokens, logits, _ = rig.samples[0]
            rig.script([*script, rig.vocabulary.eos])
            assert read(rig.regenerate(chat)) <= REPLY_OPENING
            assert rig.samples[0][0] != tokens or distance(rig.samples[0][1], logits) < SAME
        assert rig.samples[0][2]
        return rig.samples[0][1]

    # Rolling back to a checkpoint decodes a reply's opening after the gap, and not before it.
    tolerance = SAME * (8 if template else 1)
    assert distance(run("a", interrupted=True), run("b", interrupted=False)) < tolerance


def test_a_recurrent_state_goes_on_as_if_the_window_were_longer(tiny):
    small, large = (Rig(tiny("recurrent"), ctx_size=size) for size in (160, 2048))
    chat = chatter(large, logit_bias=LETTERS)
    overflowed(small)
    for turn in range(8):
        large.say(chat, f"Question number {turn}?")
    assert distance(small.samples[0][1], large.samples[0][1]) < SAME


@pytest.mark.parametrize("kind", tiny_models.KINDS)
@pytest.mark.parametrize("change", ["delete", "edit"])
def test_text_that_changes_after_it_left_the_window_does_not_survive(tiny, kind, change):
    rig = Rig(tiny(kind), ctx_size=160)
    chat = overflowed(rig)
    if change == "delete":
        chat.conversation.delete(0)
    else:
        kept = [
            message.text
            for message in chat.conversation.messages[window_start(chat.conversation) :]
        ]
        chat.conversation.rewind(0)
        for role, text in zip(("user", "assistant") * 9, kept, strict=False):
            chat.conversation.append(Message(role=role, parts=from_text(text)))
    rig.say(chat, "And?")
    assert rig.error_against_cold() < rig.rounding
    assert not rig.samples[0][2]


def test_positions_never_pass_the_trained_length_and_idle_time_renews_them(tmp_path):
    model = tiny_models.write(tmp_path / "m.gguf", "hybrid", metadata={"lfm2.context_length": 700})
    rereads = {}
    for idle in (False, True):
        rig, rereads[idle] = Rig(model, ctx_size=256), 0
        chat = chatter(rig, logit_bias=LETTERS)
        rig.say(chat, "First?")
        for _ in range(50):
            rereads[idle] += read(rig.say(chat, "Again?")) > 32
            assert last_position(rig) < 700
            if idle:
                asyncio.run(chat.read_ahead.prefill())
    assert rereads[False] > rereads[True] == 0


def test_a_message_during_the_renewal_is_answered_from_the_old_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("chatui.engine.batching._CHUNK", 16)
    model = tiny_models.write(tmp_path / "m.gguf", metadata={"llama.context_length": 380})
    rig = Rig(model, ctx_size=256, window_move="gap")
    chat = chatter(rig, logit_bias=LETTERS)
    while not (rig.samples and rig.samples[0][2]):
        rig.say(chat, "Again?")

    async def race():
        renewing = asyncio.ensure_future(chat.read_ahead.prefill())
        while rig.decoded < 32:
            await asyncio.sleep(0)
        reply = await chat.send("Hi")
        await renewing
        return reply

    rig.decoded = 0
    assert read(asyncio.run(race())) < 32


def test_rereading_can_be_asked_for_and_is_exact_even_after_a_shift(tiny):
    rig = Rig(tiny(), ctx_size=160)
    overflowed(rig, chatter(rig, logit_bias=LETTERS).sibling(ConversationStore.on_disk().new("c")))
    rig.engine.close()
    rig = Rig(tiny(), ctx_size=160, window_move="reread")
    chat = chatter(rig, logit_bias=LETTERS).sibling(ConversationStore.on_disk().named("c"))
    for _ in range(5):
        rig.say(chat, "Again?")
        assert (rig.samples[0][2], rig.error_against_cold() < rig.rounding) == (False, True)
