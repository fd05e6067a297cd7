"""Several conversations on one model at the same time."""

import asyncio
from datetime import datetime

import pytest

from chatui.chat.comparison import Comparison, Rival
from chatui.conversation.parts import from_text
from chatui.conversation.record import Setup
from chatui.engine.batching import AdapterRotation, fits_cell_budget
from chatui.engine.request_queue import Client
from chatui.hardware.footprint import pool_cells
from chatui.library.adapters.spec import AdapterSpec
from chatui.protocol.dialogue import Dialogue, Turn
from chatui.protocol.messages import Cancel, Delta, Finished, Generate, Load, Pause, Waiting
from chatui.settings import Loading, Sampling
from tests.support import templates
from tests.support.rig import Rig, chatter, distance
from tests.support.shared import shared
from tests.support.weights.adapters import write_lora
from tests.support.weights.tiny_models import NEVER_ENDING

SAME = 0.01
SYSTEM = "You are a helpful assistant."


async def heard(chat, text, listener=lambda _: None):
    with chat.events.listening(listener):
        return await chat.send(text)


def together(*sends):
    async def run():
        return await asyncio.gather(*sends)

    return asyncio.run(run())


def unshifted_match_cold(rig, every=17):
    samples = [sample for sample in rig.samples if not sample[2]][::every]
    assert len(samples) > 3
    return all(distance(logits, rig.cold_logits(tokens)) < SAME for tokens, logits, _ in samples)


@pytest.mark.parametrize("voices", [(None, None), (None, "pirate"), ("butler", "pirate")])
def test_replies_written_together_are_those_written_alone(small_model, voices):
    def chats(rig):
        for voice, country in zip(voices, ("France", "Italy"), strict=True):
            chat = rig.chat(SYSTEM)
            if voice:
                path = shared(f"adapters/smollm2-135m/{voice}.gguf")
                chat.conversation.set_setup(adapters=(rig.adapters.choose(AdapterSpec(str(path))),))
            yield chat, f"What is the capital of {country}?"

    rig = Rig(small_model, ctx_size=256, cache_disk=0)
    alone = [rig.say(chat, text).text for chat, text in chats(rig)]
    rig = Rig(small_model, ctx_size=256, cache_disk=0, parallel=2)
    replies = together(*(heard(chat, text) for chat, text in chats(rig)))
    assert [reply.text for reply in replies] == alone
    assert "Paris" in alone[0]
    assert ([(0, 1), (1, 1)] in rig.batches) == (voices[0] == voices[1])


def test_replies_under_different_sets_take_turns(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("chatui.engine.batching._TURN_S", 0)
    rig = Rig(tiny(), parallel=2)
    chats = [chatter(rig, 60), chatter(rig, 60)]
    for seed, chat in enumerate(chats):
        path = write_lora(tmp_path / f"{seed}.gguf", seed)
        chat.conversation.set_setup(adapters=(rig.adapters.choose(AdapterSpec(str(path))),))
    together(*(heard(chat, f"I am {n}") for n, chat in enumerate(chats)))
    assert {len(batch) for batch in rig.batches} == {1}
    assert [[(0, 1)], [(1, 1)]] * 2 in [rig.batches[at : at + 4] for at in range(120)]
    for number, chat in enumerate(chats):
        last = max(i for i, s in enumerate(rig.samples) if f"I am {number}" in rig.text(s[0][:60]))
        assert rig.error_against_cold(last, chat.conversation.adapters) < SAME


def test_each_set_gets_the_same_time_however_many_replies_use_it():
    turns = AdapterRotation()
    chosen = [turns.choose(["a", "a", "a", "b", "c"], step / 16) for step in range(120)]
    assert [chosen.count(key) for key in "abc"] == [40] * 3
    assert turns.choose(["b"], 8) == "b"


def test_the_pool_is_the_budget_but_holds_at_least_one_window():
    assert [pool_cells(w, Loading()) for w in (512, 4096, 32768)] == [2048, 8192, 32768]
    assert fits_cell_budget(100, [], 100)
    assert fits_cell_budget(1000, [300, 300], 200)
    assert not fits_cell_budget(1000, [500, 300], 200)


def test_a_long_read_lets_another_reply_stream(tiny, monkeypatch):
    monkeypatch.setattr("chatui.engine.batching._STEP_S", 0)
    rig, started = Rig(tiny(), parallel=2), asyncio.Event()

    async def later():
        await started.wait()
        await chatter(rig, 1, "Other.").send("many words " * 100)

    together(
        heard(chatter(rig, 300), "Hi", lambda e: isinstance(e, Delta) and started.set()), later()
    )
    reads = [batch for batch in rig.batches if any(s == 1 and n > 1 for s, n in batch)]
    assert len(reads) > 20
    assert all((0, 1) in batch for batch in reads)


def test_stopping_one_reply_leaves_the_other_alone(any_memory):
    rig = Rig(any_memory, ctx_size=256, parallel=2)
    stopped, other = chatter(rig, 60), chatter(rig, 60)

    def stop(event):
        if isinstance(event, Delta) and event.written == 5:
            stopped.stop_reply()

    replies = together(heard(stopped, "One", stop), heard(other, "Two"))
    assert [reply.provenance.finish_reason for reply in replies] == ["cancelled", "length"]
    assert rig.error_against_cold(-1) < SAME


def test_a_shift_in_one_reply_does_not_disturb_its_neighbour(tiny):
    rig = Rig(tiny(), ctx_size=256, parallel=2, cache_disk=0)
    sends = (
        heard(chatter(rig, 150, "A"), "word " * 40),
        heard(chatter(rig, 150, "B"), "Two"),
    )
    _, reply = together(*sends)
    assert any(shifted for *_, shifted in rig.samples)
    assert len(reply.sampled.tokens) == 150
    assert sum(not shifted for *_, shifted in rig.samples) > 120
    assert unshifted_match_cold(rig)


@pytest.mark.parametrize("parking", [0, 64])
@pytest.mark.parametrize("kind", ["attention", "sliding", "hybrid"])
def test_replies_that_outgrow_the_pool_wait_and_then_go_on(tiny, kind, parking):
    rig = Rig(tiny(kind), ctx_size=256, kv_budget=256, parallel=3, cache_ram=parking, cache_disk=0)
    events = [[], [], []]
    replies = together(*(heard(chatter(rig, 150), f"I am {n}", events[n].append) for n in range(3)))
    assert [reply.provenance.usage.completion_tokens for reply in replies] == [150] * 3
    kinds = [[type(event) for event in each] for each in events]
    assert Waiting not in kinds[0]
    assert Delta in kinds[1][: kinds[1].index(Waiting)]
    assert unshifted_match_cold(rig)
    if parking:
        assert rig.decoded <= sum(r.provenance.usage.prompt_tokens + 150 for r in replies)


def test_a_waiting_reply_can_be_stopped_and_keeps_its_words(tiny):
    rig = Rig(tiny(), ctx_size=256, kv_budget=256, parallel=2)
    second = chatter(rig, 150)
    first, paused = together(
        heard(chatter(rig, 150), "One"),
        heard(second, "Two", lambda event: isinstance(event, Waiting) and second.stop_reply()),
    )
    assert (first.provenance.finish_reason, paused.provenance.finish_reason) == (
        "length",
        "cancelled",
    )
    assert 0 < len(paused.sampled.tokens) < 150


def test_thirty_conversations_share_the_budget_and_none_is_read_again(tiny):
    rig = Rig(tiny(), ctx_size=256, kv_budget=256, parallel=4, cache_disk=0)
    chats = [chatter(rig, 40, f"Number {n}.") for n in range(30)]
    together(*(heard(chat, "Tell me something.") for chat in chats))
    rig.samples = []
    replies = together(*(heard(chat, "More.") for chat in chats))
    usages = [reply.provenance.usage for reply in replies]
    assert rig.context.cells == 256
    assert max(usage.prompt_tokens - usage.cached_tokens for usage in usages) <= 32
    assert unshifted_match_cold(rig, every=97)


def compared(comparison, text):
    async def one_round():
        comparison.submit(from_text(text))
        await comparison.home.turns.wait()

    asyncio.run(one_round())
    return [side.conversation.messages[-1] for side in comparison.sides]


def test_a_history_that_two_sides_share_is_read_once(tiny):
    rig = Rig(tiny(), parallel=2, cache_disk=0)
    chat = chatter(rig, 2)
    chat.rivals = [Rival(Setup("Be brief.", {"top_k": 3}))]
    first, _ = compared(Comparison(chat), "many words " * 50)
    assert rig.decoded < first.provenance.usage.prompt_tokens + 16
    assert rig.error_against_cold(-1) < SAME


def test_a_side_with_another_system_prompt_leaves_the_conversations_cache(tiny):
    rig = Rig(tiny(), parallel=2, cache_disk=0)
    chat = chatter(rig, 2)
    rig.say(chat, "many words " * 50)
    chat.rivals = [Rival(Setup("Quite another prompt."))]
    comparison = Comparison(chat)
    comparison.sides.reverse()
    _, own = compared(comparison, "And?")
    assert own.provenance.usage.prompt_tokens - own.provenance.usage.cached_tokens <= 32


def test_thinking_is_switched_through_the_template(tiny):
    switch = "{% if enable_thinking is false %}<think></think>{% endif %}"
    rig = Rig(tiny(), template=templates.KEEPS_THINKING + switch)
    assert rig.info.switches_thinking
    assert not Rig(tiny()).info.switches_thinking
    for state in ("off", "on", "auto"):
        rig.say(rig.chat(reasoning=state, max_tokens=1), "Hi")
        assert rig.text(rig.samples[0][0]).endswith("</think>") == (state == "off")


def second_client(rig, *, background=False, **loading):
    events = []
    client = Client(rig.requests, events.append)
    client.put(Load("load", b"", Loading(**loading), background=background))
    return client, events


def request_for(name, text, tokens):
    dialogue = Dialogue(
        conversation=name, system="", turns=(Turn("", "user", text),), date=datetime(2026, 1, 1)
    )
    return Generate(name, dialogue, Sampling(max_tokens=tokens, logit_bias=NEVER_ENDING))


def test_someone_who_is_typing_takes_a_batchs_place_and_the_batch_then_goes_on(tiny):
    rig = Rig(tiny(), parallel=2, cache_disk=0)
    batch, events = second_client(rig, background=True)
    for name in "ab":
        batch.put(request_for(name, name, 40))
    for _ in range(5):
        rig.step()
    written = len(events)
    chat = chatter(rig)
    rig.say(chat, "Hello")
    assert not any(isinstance(event, Finished) for event in events)
    assert all(len(runs) == 1 for runs in rig.batches[-12:])
    assert sum(isinstance(event, Delta) for event in events[written:]) <= 4
    while rig.engine.model.scheduler.busy:
        rig.step()
    assert [e.usage.completion_tokens for e in events if isinstance(e, Finished)] == [40, 40]
    assert unshifted_match_cold(rig)


@pytest.mark.parametrize("act", ["cancel", "pause", "leave"])
def test_what_one_client_does_touches_only_its_own_request_of_that_name(tiny, act):
    rig = Rig(tiny(), parallel=2)
    (first, stopped), (second, events) = second_client(rig), second_client(rig)
    for client in (first, second):
        client.put(request_for("same", "Hi", 30))
    for _ in range(4):
        rig.step()
    first.put({"cancel": Cancel("same"), "pause": Pause("", True), "leave": None}[act])
    while rig.engine.model.scheduler.busy:
        rig.step()
    assert events[-1].usage.completion_tokens == 30
    assert sum(isinstance(event, Delta) for event in stopped) < 6
