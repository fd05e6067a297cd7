"""Prefill and speculation change when work is done, and never what is written."""

import asyncio

import pytest

from chatui.completion.benchmark import TuningTrial
from chatui.conversation.context_window import window_start
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.engine.request_queue import Client, RequestQueue
from chatui.protocol.messages import Finished, Generate, Prefill, Progress
from chatui.settings.config import Config
from tests.support import templates
from tests.support.program import chatui, chatui_json
from tests.support.rig import Rig, chatter

SAME = 0.01
SYSTEM = "You are a helpful assistant."
WEEK = "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday, January, February, March"


def type_ahead(chat, *drafts, paused=False):
    for draft in drafts:
        asyncio.run(chat.read_ahead.prefill(from_text(draft), paused=paused))


def read(reply):
    return reply.provenance.usage.prompt_tokens - reply.provenance.usage.cached_tokens


@pytest.mark.parametrize("paused", [False, True])
def test_a_typed_and_edited_draft_is_read_ahead_and_gives_cold_logits(any_memory, paused):
    rig = Rig(any_memory, ctx_size=512)
    chat = chatter(rig)
    rig.say(chat, "A first question, of some length. " * 3)
    text = "Tell me all about the rivers and the hills of a far country now"
    type_ahead(chat, "", text[:20], "Tell me nothing at all", text[:40], text, paused=paused)
    reply = rig.say(chat, text)
    everything = paused and not rig.context.memory.needs_checkpoints
    assert read(reply) <= (1 if everything else 20) < len(rig.vocabulary.tokenize(text)) + 12
    assert rig.error_against_cold() < SAME


def test_typing_on_reads_only_the_new_words(any_memory):
    rig = Rig(any_memory, ctx_size=512)
    chat, words = chatter(rig), "some words " * 12
    rig.say(chat, "Hi")
    type_ahead(chat, words)
    rig.decoded = 0
    type_ahead(chat, words + "and a few more ")
    assert 0 < rig.decoded <= 16


def test_a_draft_that_is_abandoned_leaves_regeneration_cheap_and_right(any_memory):
    rig = Rig(any_memory, ctx_size=512)
    chat = chatter(rig)
    rig.say(chat, "A first question, of some length. " * 3)
    type_ahead(chat, "never to be sent at all", paused=True)
    assert read(rig.regenerate(chat)) <= 8
    assert rig.error_against_cold() < SAME


def test_a_draft_drops_no_turns_and_is_no_reason_to_write_a_snapshot(tiny):
    rig = Rig(tiny(), ctx_size=256)
    chat = chatter(rig).sibling(ConversationStore.on_disk().new())
    for _ in range(3):
        rig.say(chat, "A question of some length.")
    type_ahead(chat, "")
    rig.engine.model.pool.flush()
    type_ahead(chat, "long " * 60, "short " * 9, paused=True)
    assert not rig.engine.model.pool.unsaved
    type_ahead(chat, "long " * 60, paused=True)
    reply = rig.say(chat, "Hi")
    assert (window_start(chat.conversation), read(reply) < 20) == (0, True)
    assert not rig.samples[0][2]


def test_a_rewritten_history_is_prepared_after_the_reply_unless_that_is_off(tiny):
    reads = {}
    for wanted in (True, False):
        rig = Rig(tiny(), template=templates.STRIPS_THINKING, cache_disk=0)
        chat = rig.chat(read_ahead=wanted, max_tokens=200)
        rig.script("Hmm.</think>" + "An answer of some length. " * 4)
        rig.say(chat, "Hi")
        type_ahead(chat, "")
        rig.script("Ok")
        reads[wanted] = read(rig.say(chat, "More"))
    assert reads[True] < 24 < 60 < reads[False]


def test_only_a_reply_that_needs_the_same_tokens_lets_a_batch_finish(tiny):
    rig, requests = Rig(tiny()), []
    chat, put = chatter(rig), rig.inbox.put
    rig.inbox.put = lambda request: (requests.append(request), put(request))
    type_ahead(chat, "Tell me", "Never mind")
    rig.say(chat, "Tell me more")
    *aheads, reply = requests
    assert [type(request) for request in requests] == [Prefill, Prefill, Generate]
    inbox = Client(RequestQueue(), print)
    inbox.put(reply)
    assert [inbox.no_longer_wants(ahead) for ahead in aheads] == [False, True]


def test_reading_ahead_waits_for_the_replies_of_others(tiny):
    rig = Rig(tiny(), parallel=2)
    writer, typist = chatter(rig, max_tokens=30), rig.chat("Other.")

    async def both():
        reply = writer.send("Hi")
        while not rig.emitted:
            await asyncio.sleep(0)
        await typist.read_ahead.prefill(from_text("many words " * 20))
        await reply

    asyncio.run(both())
    kinds = [type(event) for event in rig.emitted]
    assert Progress in kinds[kinds.index(Finished) :]
    assert {len(batch) for batch in rig.batches} == {1}


def test_wide_margin_greedy_replies_are_the_same_with_both(small_model):
    questions = ["What is the capital of France?", f"Repeat this list exactly: {WEEK}"]
    replies = {}
    for helped in (False, True):
        rig = Rig(small_model, ctx_size=512, cache_disk=0)
        for question in questions:
            chat = rig.chat(SYSTEM, speculation=helped, read_ahead=helped, max_tokens=30)
            type_ahead(chat, question[:12], question, paused=True)
            replies[helped, question] = rig.say(chat, question)
    assert [replies[True, q].text for q in questions] == [replies[False, q].text for q in questions]
    copying = replies[True, questions[1]]
    assert (read(copying), copying.provenance.usage.speculated_tokens > 5) == (1, True)


def test_a_tuned_value_must_win_clearly():
    assert TuningTrial("", "", {2: [10, 10, 10], 1: [10.2, 30, 10.1]}).winner == 2
    assert TuningTrial("", "", {2: [10, 10, 10], 1: [11, 9, 12]}).winner == 1


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_tune_stores_its_winners_and_bench_uses_them(tiny, kind):
    tuned = chatui_json("tune", tiny(kind), "-d", "64", "-r", "2", "--json")
    assert dict(Config().of_model(kind)) == tuned["winners"]
    assert set(tuned["rates"]["flash_attn"]) == {"on", "off"}
    rows = chatui_json("bench", tiny(kind), "-p", "32", "-n", "8", "-d", "0", "-d", "64", "--json")
    assert [row["test"] for row in rows] == ["pp32", "tg8", "pp32 @ d64", "tg8 @ d64"]
    assert {row["flash_attn"] for row in rows} == {tuned["winners"]["flash_attn"]}
    assert all(len(row["samples"]) == 5 and row["stddev"] > 0 for row in rows)


def test_bench_prints_a_table_and_a_dry_tune_stores_nothing(tiny):
    assert " ± " in chatui("bench", tiny(), "-p", "16", "-n", "0", "-r", "2").stdout
    assert "▸" in chatui("tune", tiny(), "-d", "0", "-r", "1", "--dry-run").stdout
    assert not Config().path.exists()
