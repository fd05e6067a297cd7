"""A trained mixture of experts."""

from chatui.conversation.context_window import window_start
from chatui.library.gguf.facts import facts_of
from chatui.library.gguf.model_file import read_whole_header
from tests.models.convert import GRANITE_MOE, real_model
from tests.support.rig import Rig

CAPITALS = {
    "France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid", "Egypt": "Cairo",
    "Kenya": "Nairobi", "Peru": "Lima", "Norway": "Oslo", "Greece": "Athens", "Cuba": "Havana",
}  # fmt: skip


def test_it_answers_rightly_through_moves_of_the_window_and_reads_only_what_is_new():
    rig = Rig(real_model(GRANITE_MOE), ctx_size=192)
    chat, starts = rig.chat("Answer in one sentence.", max_tokens=24, speculation=True), set()
    for turn, (country, capital) in enumerate(CAPITALS.items()):
        reply = rig.say(chat, f"What is the capital of {country}?")
        usage = reply.provenance.usage
        assert capital in reply.text
        assert not turn or usage.prompt_tokens - usage.cached_tokens < 40
        assert rig.samples[0][2] or rig.error_against_cold() < 0.08
        starts.add(window_start(chat.conversation))
    assert len(starts) > 2


def test_its_experts_are_most_of_its_weights():
    footprint = facts_of(read_whole_header(real_model(GRANITE_MOE))).footprint
    assert len(footprint.experts) == footprint.layers == 24
    assert 0.85 < sum(footprint.experts) / footprint.weights < 0.95
