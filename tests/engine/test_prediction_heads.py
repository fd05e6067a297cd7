"""A model's own prediction head drafts for it with no flag, and changes no reply."""

from itertools import islice

import gguf
import numpy as np
import pytest

from chatui.conversation.parts import from_text
from chatui.engine.sampling.lookup import NgramLookup
from chatui.engine.sampling.prediction_head import PredictionHead
from tests.support.chats import finish
from tests.support.rig import Rig, chatter
from tests.support.weights import tiny_models

LONG = "Tell me about the rain in Spain, and then some more. " * 3


def replies(rig, **flags):
    """Through moves of the window, a regeneration, an edit and another conversation."""
    chat = chatter(rig, 30, **flags)
    written = [rig.say(chat, f"{number}. {LONG}") for number in range(4)]
    written.append(rig.say(chatter(rig, 30, **flags), "Another"))
    written.append(rig.regenerate(chat))
    written.append(finish(chat.resend, 6, from_text("Other words")))
    return written


@pytest.mark.usefixtures("always_guessing")
def test_replies_are_the_same_whether_its_guesses_are_right_or_wrong(tiny):
    rig = Rig(tiny("predicting"), ctx_size=512, cache_disk=0)
    allowed = [rig.vocabulary.tokenize(letter)[0] for letter in "XY"]
    flags = {"logit_bias": [f"{token}+50" for token in allowed]}
    head = rig.engine.model.head.context
    logits_at, bias = head.logits, np.zeros(rig.vocabulary.size, np.float32)
    bias[allowed] = 50
    head.logits = lambda index: logits_at(index) + bias
    guessed = replies(rig, speculation=True, **flags)
    plain = replies(Rig(tiny("predicting"), ctx_size=512, cache_disk=0), **flags)
    assert [each.sampled for each in guessed] == [each.sampled for each in plain]
    assert all(0 < each.provenance.usage.speculated_tokens < 22 for each in guessed)


@pytest.mark.usefixtures("always_guessing")
def test_its_cache_gives_the_guesses_of_a_fresh_one(tiny, monkeypatch):
    continuation, agreements = PredictionHead.continuation, []

    def compared(head, held, token):
        kept = list(islice(continuation(head, held, token), 2))
        head._read_to = 0
        fresh = list(islice(continuation(head, held, token), 2))
        agreements.extend(
            a[1] == pytest.approx(b[1], rel=0.02) for a, b in zip(kept, fresh, strict=True)
        )
        return continuation(head, held, token)

    monkeypatch.setattr(PredictionHead, "continuation", compared)
    replies(Rig(tiny("predicting"), ctx_size=512), speculation=True)
    assert len(agreements) > 300
    assert sum(agreements) > 0.98 * len(agreements)  # A first guess can be a near tie.


def echoing(path):
    """Its layers add nothing, so it repeats a token, and its head passes the state on as it is."""
    tiny_models.write(path, "predicting")
    for tensor in gguf.GGUFReader(path, "r+").tensors:
        if tensor.name.endswith(("ffn_down.weight", "attn_output.weight", "ssm_out.weight")):
            tensor.data[:] = 0
        elif tensor.name.endswith("eh_proj.weight"):
            tensor.data[:] = np.eye(*tensor.data.shape, k=tiny_models.WIDTH)
    return path


def test_a_head_that_knows_its_model_saves_steps_by_default(tmp_path, monkeypatch):
    monkeypatch.setattr(NgramLookup, "guesses", lambda _: iter(()))
    monkeypatch.setattr("chatui.engine.sampling.speculation._ALLOWANCE", 1e9)
    monkeypatch.setattr("chatui.engine.sampling.speculation._MOST_CREDIT", 1e9)
    monkeypatch.setattr("chatui.engine.sampling.speculation._EVIDENCE", 0)
    rig = Rig(echoing(tmp_path / "echo.gguf"))
    guessed, plain = (rig.say(rig.chat(max_tokens=60, speculation=s), "Hi") for s in (True, False))
    assert guessed.sampled == plain.sampled
    assert guessed.provenance.usage.speculated_tokens > 30


def test_a_file_without_its_head_and_one_with_a_draft_model_load_none(tiny, tmp_path):
    assert Rig(tiny("predicting"), draft=tiny()).engine.model.head is None
    metadata = {"qwen35.block_count": 3}
    rig = Rig(tiny_models.write(tmp_path / "cut.gguf", "predicting", layers=2, metadata=metadata))
    assert rig.engine.model.head is None
    assert rig.say(chatter(rig, speculation=True), "Hi").provenance.usage.completion_tokens == 12
