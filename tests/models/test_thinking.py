"""A model that was trained to think."""

from tests.models.convert import SMOLLM3, real_model
from tests.support.rig import Rig


def test_it_obeys_a_budget_answers_and_reads_only_what_its_template_rewrote():
    rig = Rig(real_model(SMOLLM3), ctx_size=1024)
    chat = rig.chat(reasoning_budget=24, max_tokens=120)
    reply = rig.say(chat, "What is the capital of France? Answer in one word.")
    assert 20 <= len(rig.vocabulary.tokenize(reply.reasoning)) <= 25
    assert ("Paris" in reply.text, "think>" in reply.text) == (True, False)
    cached = [*rig.samples[-1][0]]

    reply = rig.say(chat, "What is the capital of Italy?")
    prompt, usage = rig.samples[0][0], reply.provenance.usage
    same = next(
        (n for n, (a, b) in enumerate(zip(cached, prompt, strict=False)) if a != b), len(cached)
    )
    assert (bool(reply.text), reply.provenance.finish_reason) == (True, "stop")
    assert usage.cached_tokens >= same > 200
