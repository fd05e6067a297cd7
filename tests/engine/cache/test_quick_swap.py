"""After a swap of adapters, a reply may go on from the cells that the old ones wrote."""

import asyncio

import pytest

from chatui.chat.comparison import Comparison, Rival
from chatui.conversation.record import Setup
from chatui.library.adapters.spec import AdapterSpec
from chatui.protocol.messages import Accepted
from tests.support.rig import Rig, chatter
from tests.support.weights.adapters import write_lora

SAME = 0.01


@pytest.fixture(params=["attention", "hybrid"])
def rig(request, tiny):
    return Rig(tiny(request.param), ctx_size=2048, parallel=2, batch_size=64)


def swapped(rig, tmp_path, **flags):
    chat = chatter(rig, **flags)
    for _ in range(3):
        rig.say(chat, "A question of some length, to fill the history. " * 4)
    lora = write_lora(tmp_path / "a.gguf", architecture=rig.adapters._model.architecture)
    chat.conversation.set_setup(adapters=(rig.adapters.choose(AdapterSpec(str(lora))),))
    return chat


def test_a_quick_reply_reads_little_and_the_cache_is_then_made_exact(rig, tmp_path):
    chat = swapped(rig, tmp_path, quick_swap=True)
    adapters = chat.conversation.adapters
    usage = rig.say(chat, "More").provenance.usage
    assert usage.borrowed_tokens > 0.8 * usage.prompt_tokens > 4 * rig.decoded
    assert rig.error_against_cold(adapters=adapters) > SAME
    asyncio.run(chat.read_ahead.prefill())
    usage = rig.say(chat, "Again").provenance.usage
    assert (usage.borrowed_tokens, rig.decoded < 50) == (0, True)
    assert rig.error_against_cold(adapters=adapters) < SAME


def test_borrowing_leaves_the_old_adapters_cells_exact(rig, tmp_path):
    chat = swapped(rig, tmp_path, quick_swap=True)
    rig.say(chat, "More")
    chat.conversation.set_setup(adapters=())
    chat.settings.shared.flags["quick_swap"] = False
    assert rig.say(chat, "Back").provenance.usage.cached_tokens > 300
    assert rig.error_against_cold() < SAME


def test_exact_is_the_default_and_a_key_takes_the_quick_answer(rig, tmp_path):
    chat = swapped(rig, tmp_path)

    def hurry(event):
        if isinstance(event, Accepted) and event.can_borrow:
            chat.answer_now()

    assert rig.say(chat, "More", hurry).provenance.usage.borrowed_tokens > 300
    assert rig.regenerate(chat).provenance.usage.borrowed_tokens == 0
    assert rig.error_against_cold(adapters=chat.conversation.adapters) < SAME


def test_a_comparison_is_always_exact(rig, tmp_path):
    chat = swapped(rig, tmp_path, quick_swap=True)
    chat.rivals = [Rival(Setup("Be brief."))]
    comparison = Comparison(chat)

    async def answer_again():
        comparison.regenerate()
        await chat.turns.wait()

    asyncio.run(answer_again())
    assert [reply.provenance.usage.borrowed_tokens for reply in comparison.replies] == [0, 0]
