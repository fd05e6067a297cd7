"""Adapters on real llama.cpp."""

import asyncio

import psutil
import pytest
from msgspec.structs import replace

from chatui.conversation.context_window import window_start
from chatui.errors import ChatuiError, ReplyNotStarted
from chatui.library.adapters.spec import parse_spec
from chatui.protocol.dialogue import Adapter
from chatui.protocol.messages import Delta, Finished, Progress
from tests.support.rig import Rig, chatter, distance
from tests.support.shared import shared, shared_json
from tests.support.weights import tiny_models
from tests.support.weights.adapters import write_lora, write_vector

SAME, DIFFERENT = 0.01, 0.1


def use(chat, *specs):
    adapters = [chat.model.adapters.choose(parse_spec(str(spec))) for spec in specs]
    asyncio.run(chat.adapters.set(adapters))
    return adapters


def read(reply):
    return reply.provenance.usage.prompt_tokens - reply.provenance.usage.cached_tokens


def logits_with(rig, *specs):
    chat = chatter(rig, 8)
    use(chat, *specs)
    rig.say(chat, "The same question")
    return rig.samples[0][1]


@pytest.fixture
def a(tmp_path):
    return write_lora(tmp_path / "a.gguf", 1)


@pytest.fixture
def b(tmp_path):
    return write_lora(tmp_path / "b.gguf", 2)


@pytest.mark.parametrize("suffix", [".gguf", ""], ids=["gguf", "peft"])
def test_replies_match_transformers_with_peft(small_model, suffix):
    rows = [row for row in shared_json("reference-replies.json") if row["adapter"]]
    rig = Rig(small_model, ctx_size=256)
    assert rows
    for row in rows:
        system, question = (message["content"] for message in row["messages"])
        chat = rig.chat(system)
        use(chat, shared(f"adapters/smollm2-135m/{row['adapter']}{suffix}"))
        assert rig.say(chat, question).text == row["reply"]


def test_after_a_then_b_the_logits_are_a_cold_bs(tiny, a, b):
    rig = Rig(tiny())
    chat = chatter(rig, 8)
    first = use(chat, a)
    rig.say(chat, "One")
    second = use(chat, b)
    reply = rig.say(chat, "Two")
    assert reply.provenance.usage.cached_tokens == 0
    assert rig.error_against_cold(adapters=second) < SAME
    assert rig.error_against_cold(adapters=first) > DIFFERENT
    assert [m.provenance.adapters[0].name for m in chat.conversation.messages[1::2]] == ["a", "b"]


def test_a_scale_of_zero_is_no_adapter_and_keeps_the_cache(tiny, a):
    rig = Rig(tiny())
    chat = chatter(rig, 8)
    rig.say(chat, "One")
    use(chat, f"{a}:0")
    assert read(rig.regenerate(chat)) == 1
    assert rig.error_against_cold() < SAME


def test_two_adapters_both_apply_and_opposite_scales_cancel(tiny, a, b, tmp_path):
    rig = Rig(tiny())
    both = logits_with(rig, a, b)
    assert min(distance(both, logits_with(rig, one)) for one in (a, b)) > DIFFERENT
    twin = write_lora(tmp_path / "twin.gguf", 1)
    assert distance(logits_with(rig, a, f"{twin}:-1"), logits_with(rig)) < SAME


@pytest.mark.parametrize(
    ("kind", "target"), [("attention", "llama"), ("sliding", "gemma3"), ("hybrid", "lfm2")]
)
def test_returning_to_a_set_reads_only_the_messages_since(tiny, tmp_path, kind, target):
    a, b = (write_lora(tmp_path / f"{n}.gguf", n, architecture=target) for n in (1, 2))
    rig = Rig(tiny(kind))
    chat = chatter(rig, 8)
    use(chat, a)
    rig.say(chat, "A long first question. " * 20)
    under_a = len(rig.samples[-1][0])
    use(chat, b)
    rig.say(chat, "Two")
    again = use(chat, a)
    assert rig.say(chat, "Three").provenance.usage.cached_tokens == under_a
    assert rig.error_against_cold(adapters=again) < SAME


@pytest.mark.parametrize("new_system", [False, True])
def test_a_parked_cache_catches_up_with_a_window_that_has_moved(tmp_path, a, b, new_system):
    rig = Rig(tiny_models.write(tmp_path / "m.gguf", layers=1), ctx_size=512)
    chat = chatter(rig, 8)
    use(chat, a)
    while not rig.samples or len(rig.samples[-1][0]) < 440:
        rig.say(chat, f"Question {len(chat.conversation.messages)}")
    use(chat, b)
    while not window_start(chat.conversation):
        rig.say(chat, "Under b")
    if new_system:
        chat.conversation.set_setup(system="Be")  # Text that was deleted must not be shifted out.
    again = use(chat, a)
    assert (rig.say(chat, "Back").provenance.usage.cached_tokens > 200) != new_system
    assert rig.error_against_cold(adapters=again) < SAME


def test_a_change_during_a_reply_applies_to_the_next_one(tiny, a):
    rig = Rig(tiny())
    chat = chatter(rig, 8)
    adapters = (chat.model.adapters.choose(parse_spec(str(a))),)

    def change(event):
        if isinstance(event, Delta):
            chat.conversation.set_setup(adapters=adapters)

    assert rig.say(chat, "One", change).provenance.adapters == ()
    assert rig.error_against_cold(-1) < SAME
    assert rig.say(chat, "Two").provenance.adapters == adapters


def test_a_rewritten_file_is_loaded_afresh(tiny, a, b):
    rig = Rig(tiny())
    chat = chatter(rig, 8)
    use(chat, a)
    rig.say(chat, "The same question")
    a.write_bytes(b.read_bytes())
    assert rig.regenerate(chat).provenance.usage.cached_tokens == 0
    assert distance(rig.samples[0][1], logits_with(Rig(tiny()), b)) < SAME


def test_a_file_that_breaks_while_in_use_refuses_the_message_and_loses_nothing(tiny, a):
    rig = Rig(tiny())
    chat = chatter(rig, 8)
    use(chat, a)
    a.write_bytes(a.read_bytes()[:-200])
    with pytest.raises(ReplyNotStarted, match="incomplete"):
        rig.say(chat, "Hi")
    assert not chat.conversation.messages


def test_what_llama_cpp_refuses_leaves_the_set_as_it_was(tiny, a, tmp_path):
    rig = Rig(tiny())
    chat = chatter(rig, 8)
    active = use(chat, a)
    odd = tmp_path / "odd.gguf"
    odd.write_bytes(a.read_bytes().replace(b"\x04\0\0\0\0\0\0\0lora", b"\x04\0\0\0\0\0\0\0ia3_"))
    with pytest.raises(ChatuiError, match="ia3_"):
        asyncio.run(chat.adapters.set([Adapter(str(odd), "odd")]))
    rig.say(chat, "Hi")
    assert rig.error_against_cold(adapters=active) < SAME


def test_a_control_vector_steers_and_clearing_it_restores_the_logits(tiny, tmp_path):
    rig = Rig(tiny(), cache_ram=0)
    plain = logits_with(rig)
    assert distance(logits_with(rig, write_vector(tmp_path / "v.gguf")), plain) > DIFFERENT
    assert distance(logits_with(rig), plain) < rig.rounding


def test_control_vectors_add_up_within_their_layers(tiny, tmp_path):
    rig = Rig(tiny())
    both, one, two = (write_vector(tmp_path / f"{n}.gguf", n) for n in ((1, 2), (1,), (2,)))
    assert distance(logits_with(rig, f"{both}:2"), logits_with(rig, both, one, two)) < SAME
    assert distance(logits_with(rig, f"{both}:1:2-2"), logits_with(rig, two)) < SAME
    assert distance(logits_with(rig, both), logits_with(rig, two)) > DIFFERENT


def test_a_real_control_vector_changes_the_reply(small_model):
    rig, replies = Rig(small_model, ctx_size=256), set()
    for scale in (4, 0, -4):
        chat = rig.chat(max_tokens=20)
        use(chat, f"{shared('control-vectors/smollm2-135m-mood.gguf')}:{scale}")
        replies.add(rig.say(chat, "Describe a Monday morning.").text)
    assert len(replies) == 3


@pytest.mark.parametrize(("kind", "target"), [("attention", "llama"), ("hybrid", "lfm2")])
def test_reading_ahead_leaves_only_the_next_message_or_a_regeneration(tiny, tmp_path, kind, target):
    rig = Rig(tiny(kind), batch_size=128)
    chat = chatter(rig, 8)
    rig.say(chat, "A long first question. " * 20)
    for seed, act in enumerate((lambda: rig.say(chat, "Next"), lambda: rig.regenerate(chat))):
        adapters = use(chat, write_lora(tmp_path / f"{seed}.gguf", seed, architecture=target))
        rig.emitted.clear()
        asyncio.run(chat.read_ahead.prefill())
        assert len([event for event in rig.emitted if isinstance(event, Progress)]) > 2
        assert read(act()) < 20
        assert rig.error_against_cold(adapters=adapters) < SAME


def test_a_message_takes_over_from_reading_ahead_where_it_got_to(tiny, a):
    rig = Rig(tiny())
    chat = chatter(rig, 8)
    rig.say(chat, "A long first question. " * 60)
    adapters = use(chat, a)

    async def race():
        events = rig.emitted = []
        reading = asyncio.ensure_future(chat.read_ahead.prefill())
        while len(events) < 2:
            await asyncio.sleep(0)
        rig.samples.clear()
        reply = await chat.send("Next")
        await reading
        return [event for event in events if event.id == events[0].id], reply

    (*_, progress, end), reply = asyncio.run(race())
    assert end == Finished(end.id, "cancelled")
    assert reply.provenance.usage.cached_tokens == progress.done > 0
    assert rig.error_against_cold(adapters=adapters) < SAME


def test_a_hundred_swaps_leave_memory_flat(tiny, tmp_path):
    """Each file is rewritten, so every swap loads 2.6 MB that must be freed again."""
    rig = Rig(tiny(), ctx_size=256, cache_ram=1)
    chat = chatter(rig, 8)
    rig.say(chat, "Hi")
    sizes = []
    for swap in range(120):
        use(chat, write_lora(tmp_path / f"{swap % 2}.gguf", swap, rank=4096))
        rig.regenerate(chat)
        sizes.append(psutil.Process().memory_info().rss)
    assert sizes[-1] - sizes[19] < 20 * 2**20


@pytest.mark.parametrize("flash_attn", ["off", "on"])
async def test_an_adapter_that_overflows_is_named_and_spoils_no_other_reply(tiny, a, flash_attn):
    rig = Rig(tiny(), parallel=2, flash_attn=flash_attn, batch_size=32)
    good, bad = chatter(rig, 30), chatter(rig, system="Far longer than one batch. " * 9)
    adapter = bad.model.adapters.choose(parse_spec(str(a)))
    bad.conversation.set_setup(adapters=(replace(adapter, scale=1e38),))
    reply, error = await asyncio.gather(good.send("Hello"), bad.send("Hi"), return_exceptions=True)
    assert "With a, the model's numbers overflow" in error.cause
    later = await chatter(rig, 30).send("Hello")
    assert len(reply.sampled.tokens) == len(later.sampled.tokens) == 30
    assert all(rig.error_against_cold(sample) < SAME for sample in range(len(rig.samples)))
