"""Guessed tokens change how fast a reply is written, and never what it says."""

import asyncio
from collections import Counter

import numpy as np
import pytest

from chatui.conversation.parts import from_text
from chatui.engine.sampling.lookup import NgramLookup
from chatui.engine.sampling.speculation import SpeculationCost, Speculator, worthwhile
from chatui.errors import ChatuiError
from chatui.library.adapters.spec import AdapterSpec
from tests.support.chats import finish
from tests.support.rig import Rig, chatter, distance
from tests.support.weights.adapters import write_lora

SAME = 0.01


def guessed(lookup, per_guess, most):
    cost = SpeculationCost(on_gpu=False)
    cost.per_guess = per_guess
    return worthwhile(lookup, cost, most)


@pytest.mark.parametrize("window", [128, 1024])
def test_wrong_guesses_leave_no_trace(any_memory, window):
    rig = Rig(any_memory, ctx_size=window)
    phrase = rig.vocabulary.tokenize("the rain in spain stays mainly on it. ")
    script = [t for n in range(14) for t in [*phrase, phrase[n % 5]]][:180]
    rig.script([*script, rig.vocabulary.eos])
    chat = rig.chat(speculation=True)
    reply = rig.say(chat, "Hi")
    assert list(reply.sampled.tokens) == script
    assert (reply.provenance.usage.speculated_tokens > 40) == bool(rig.context.most_guesses)
    for tokens, logits, shifted in rig.samples[::13]:
        assert shifted or distance(logits, rig.cold_logits(tokens)) < SAME
    rig.script("Ok")
    rig.say(chat, "More")
    assert rig.samples[0][2] or rig.error_against_cold() < SAME


@pytest.mark.parametrize("flags", [{"max_tokens": 37}, {"stop": ["STOP"]}])
def test_a_reply_ends_where_it_should_in_the_middle_of_a_guess(tiny, flags):
    texts = []
    for speculation in (False, True):
        rig, line = Rig(tiny()), "one two three four five six seven eight STOP nine ten"
        rig.script(line)
        texts.append(rig.say(rig.chat(speculation=speculation, **flags), line))
    assert texts[0].sampled == texts[1].sampled
    assert texts[1].provenance.usage.speculated_tokens > 10


@pytest.mark.usefixtures("always_guessing")
@pytest.mark.parametrize("drafter", ["lookup", "model"])
def test_the_distribution_of_replies_is_unchanged(tiny, drafter):
    """Three tokens are allowed and every guess is made, so many are right and many wrong.

    Each sampled token is set against the probability that the model gave it.
    """
    rig = Rig(tiny(), cache_disk=0, draft=tiny("hybrid") if drafter == "model" else None)
    allowed = (
        rig.vocabulary.tokenize("X") + rig.vocabulary.tokenize("Y") + rig.vocabulary.tokenize("Z")
    )
    flags = {"top_k": 0, "top_p": 1, "min_p": 0, "logit_bias": [f"{t}+50" for t in allowed]}
    if draft := rig.engine.model.draft:
        logits_at, bias = draft.context.logits, np.zeros(rig.vocabulary.size, np.float32)
        bias[allowed] = 50
        draft.context.logits = lambda index: logits_at(index) + bias
    seen, expected, right = Counter(), Counter(), 0
    for seed in range(12):
        chat = chatter(rig, **flags, seed=seed, max_tokens=120, speculation=True)
        reply = rig.say(chat, "XYZZYXXZY")
        right += reply.provenance.usage.speculated_tokens
        for token, (before, logits, _) in zip(reply.sampled.tokens, rig.samples, strict=True):
            logits = rig.cold_logits(before) if seed < 2 else logits
            chances = np.exp(logits[allowed]) / np.exp(logits[allowed]).sum()
            seen[before[-1], token] += 1
            expected.update({(before[-1], t): c for t, c in zip(allowed, chances, strict=True)})
        if seed < 2:
            plain = rig.say(chatter(rig, **flags, seed=seed, max_tokens=120), "XYZZYXXZY")
            assert plain.sampled == reply.sampled
    chi_squared = sum((seen[pair] - count) ** 2 / count for pair, count in expected.items())
    assert right > 200
    assert chi_squared < 26  # The 99.9th percentile, for 8 degrees of freedom.


def test_lookup_guesses_more_as_a_copy_goes_on_and_gives_up_on_chance_matches():
    lookup, counts = NgramLookup(range(100)), []
    for token in range(10, 60):
        lookup.add(token)
        counts.append(len(draft := guessed(lookup, 0.3, 99)))
        assert draft == list(range(token + 1, token + 1 + len(draft)))
    assert (counts[0], counts[-1] > 8, guessed(lookup, 0.3, 2)) == (0, True, [60, 61])
    for round in range(30):
        for token in (1, 2, 3, 4, 5, 6, 1000 + round):
            lookup.add(token)
            if token == 6:
                wasted = guessed(lookup, 1.0, 99)
    assert wasted == []


def test_lookup_never_matches_across_the_edges_of_tokens():
    lookup = NgramLookup([0x0100, 0x0200, 0, 7, 1, 2])
    assert guessed(lookup, 0, 9) == []


def test_guessing_that_proves_slower_is_made_dearer():
    for seconds, dearer in ((2.0, False), (9.0, True)):
        pace = SpeculationCost(on_gpu=False)
        start = pace.per_guess
        pace.record(1.0, 0, 1)
        for _ in range(8):
            pace.record(seconds, 4, 5)
        assert (pace.per_guess > start) == dearer


def test_a_hybrid_writes_three_tokens_a_step_when_its_guesses_are_right(tiny):
    rig = Rig(tiny("hybrid-qwen35"), ctx_size=1024)
    text = "the rain in spain stays mainly on the plain, or so they say. " * 6
    rig.script(text)
    reply = rig.say(rig.chat(speculation=True), text)
    steps = [batch for batch in rig.batches if batch[0][1] <= 4]
    assert len(reply.sampled.tokens) / len(steps) >= 3


@pytest.mark.usefixtures("always_guessing")
@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_a_draft_model_changes_no_reply_through_edits_window_moves_and_adapters(
    tiny, tmp_path, kind
):
    replies = {}
    for draft in (None, tiny(kind)):
        rig = Rig(tiny(), ctx_size=256, draft=draft, cache_disk=0)
        chat = chatter(rig, 30, temp=0, speculation=bool(draft))
        said = [rig.say(chat, f"Question number {n}, of some length.") for n in range(5)]
        said.append(finish(chat.resend, 8, from_text("Another")))
        lora = AdapterSpec(str(write_lora(tmp_path / "a.gguf")))
        chat.conversation.set_setup(adapters=(rig.adapters.choose(lora),))
        replies[draft] = [*said, rig.say(chat, "And now?")]
        assert chat.conversation.window.start
    plain, helped = replies.values()
    assert [reply.sampled for reply in plain] == [reply.sampled for reply in helped]
    assert rig.drafted > 200
    if kind == "attention":  # It is its own draft, so a guess is wrong only if the cache is.
        assert all(reply.provenance.usage.speculated_tokens >= 20 for reply in helped[:-1])


@pytest.mark.usefixtures("always_guessing")
def test_a_draft_model_keeps_to_a_grammar(tiny, tmp_path):
    (grammar := tmp_path / "g.gbnf").write_text('root ::= ("ab" | "cd"){10}')
    rig = Rig(tiny(), draft=tiny())
    text = rig.say(rig.chat(speculation=True, grammar_file=str(grammar)), "Hi").text
    assert (len(text), set(text) <= set("abcd"), rig.drafted > 0) == (20, True, True)


def test_a_draft_model_catches_up_while_the_user_types(tiny):
    rig = Rig(tiny(), draft=tiny(), ctx_size=1024)
    chat, text = chatter(rig, 3, speculation=True), "Some words to read. " * 20
    asyncio.run(chat.read_ahead.prefill(from_text(text)))
    while rig.engine.model.scheduler.busy:
        rig.step()
    before, rig.drafted = rig.drafted, 0
    rig.say(chat, text)
    assert rig.drafted < 50 < 200 < before


def test_a_draft_model_with_another_vocabulary_is_refused_by_name(tiny, small_model):
    with pytest.raises(ChatuiError, match=r"attention\.gguf can't draft .* vocabularies differ"):
        Rig(small_model, draft=tiny(), ctx_size=256)


def test_a_draft_model_that_keeps_losing_rests_for_ever_more_replies(tiny, monkeypatch):
    rig = Rig(tiny(), draft=tiny("hybrid"))
    record = Speculator.record
    monkeypatch.setattr(Speculator, "record", lambda own, _, written: record(own, 60, written))
    monkeypatch.setattr(NgramLookup, "guesses", lambda _: iter(()))
    used = ""
    for _ in range(9):
        rig.drafted = 0
        rig.say(chatter(rig, speculation=True), "Hi")
        used += "D" if rig.drafted else "-"
    assert used == "DD-D---D-"
