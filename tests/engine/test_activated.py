"""An activated LoRA applies from its invocation on, so all before that is the base model's."""

import asyncio

import numpy as np
import pytest

from chatui.chat.comparison import Comparison
from chatui.chat.events import Warned
from chatui.chat.switcher import Rival
from chatui.conversation.context_window import window_start
from chatui.conversation.record import Setup
from chatui.engine.tokens import unmarked
from chatui.library.adapters.spec import AdapterSpec
from chatui.library.gguf.header import read_header
from tests.support.calls import source_of
from tests.support.chats import finish
from tests.support.rig import Rig, chatter
from tests.support.weights.tiny_models import write_file

QUESTION = "Tell me a rather long story, please. " * 2


def write_activated(rig, path, seed=0, invocation=None):
    """On the first layer, so that every later layer's cache shows where it applied."""
    header = read_header(rig.adapters.model_path)
    names = (f"blk.0.{name}.weight" for name in ("ffn_up", "ssm_in", "attn_output"))
    target = next(name for name in names if name in header.tensors)
    inputs, outputs = header.tensors[target].shape
    random = np.random.default_rng(seed)
    tensors = {
        f"{target}.lora_a": random.normal(0, 0.2, (4, inputs)).astype(np.float32),
        f"{target}.lora_b": random.normal(0, 0.2, (outputs, 4)).astype(np.float32),
    }
    metadata = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 8.0}
    tokens = rig.info.invocation if invocation is None else invocation
    metadata["adapter.alora.invocation_tokens"] = list(tokens) or None
    write_file(path, header.architecture, metadata, tensors)
    return rig.adapters.choose(AdapterSpec(str(path)))


def use(chat, *adapters):
    chat.conversation.set_setup(adapters=adapters)


def error(rig, *adapters):
    return rig.error_against_cold(-1, adapters)


@pytest.mark.parametrize(
    ("name", "opening"),
    [
        ("", "<|im_start|>assistant\n"),
        ("Qwen-Qwen3-0.6B", "<|im_start|>assistant\n"),
        ("Qwen3.5-4B", "<|im_start|>assistant\n"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "[/INST]"),
    ],
)
def test_the_invocation_is_what_opens_every_reply(tiny, name, opening):
    rig = Rig(tiny(), template=source_of(name))
    assert rig.text(rig.info.invocation) == opening


def test_it_differs_from_the_base_model_and_from_the_same_weights_always_on(tiny, tmp_path):
    rig = Rig(tiny())
    activated = write_activated(rig, tmp_path / "a.gguf")
    ordinary = write_activated(rig, tmp_path / "b.gguf", invocation=())
    use(chat := chatter(rig), activated)
    rig.say(chat, QUESTION)
    assert error(rig, activated) < rig.rounding < 0.01 < min(error(rig), error(rig, ordinary))


def test_a_swap_or_another_scale_reads_only_the_invocation(any_memory, tmp_path):
    rig = Rig(any_memory)
    first, second = (write_activated(rig, tmp_path / f"{n}.gguf", n) for n in (1, 2))
    halved = rig.adapters.choose(AdapterSpec(second.path, 0.5))
    chat = chatter(rig)
    for _ in range(2):
        rig.say(chat, QUESTION)
    for adapters in ([first], [second], [halved], [first, second], []):
        use(chat, *adapters)
        usage = rig.regenerate(chat).provenance.usage
        assert usage.prompt_tokens - usage.cached_tokens == len(rig.info.invocation)
        assert error(rig, *adapters) < 10 * rig.rounding


def test_its_reply_is_read_again_by_the_base_model_while_the_user_types(any_memory, tmp_path):
    rig = Rig(any_memory)
    adapter = write_activated(rig, tmp_path / "a.gguf")
    use(chat := chatter(rig), adapter)
    for _ in range(3):
        usage = rig.say(chat, "Go on.").provenance.usage
        assert error(rig, adapter) < 10 * rig.rounding
        finish(chat.read_ahead.prefill)
    assert usage.prompt_tokens - usage.cached_tokens < 20


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_no_adapted_cell_outlives_its_reply_when_the_window_moves(tiny, tmp_path, kind):
    rig = Rig(tiny(kind), ctx_size=256)
    adapter = write_activated(rig, tmp_path / "a.gguf")
    use(chat := chatter(rig, max_tokens=60), adapter)
    for _ in range(6):
        written = rig.say(chat, "Go on.").provenance.usage.completion_tokens
        held, _, _ = rig.samples[-1]
        adapted = [token != unmarked(token) for token in held]
        count = len(rig.info.invocation) + written - 1
        assert adapted == [False] * (len(held) - count) + [True] * count
    assert window_start(chat.conversation)


def test_its_own_invocation_counts_at_its_last_place_and_without_one_it_is_off(tiny, tmp_path):
    rig = Rig(tiny())
    adapter = write_activated(rig, tmp_path / "a.gguf", invocation=rig.vocabulary.tokenize("XY"))
    use(chat := chatter(rig), adapter)
    warnings = []
    chat.events.subscribe(lambda event: isinstance(event, Warned) and warnings.append(event.text))
    rig.say(chat, "Hello")
    assert error(rig) < rig.rounding
    assert warnings.pop().startswith("The reply is written without a:")
    for text in ("A XY B", "C", "D XY E"):
        rig.say(chat, text)
        assert error(rig, adapter) < 10 * rig.rounding < error(rig)
    assert not warnings
    (file,) = (each for each in rig.adapters.scan() if each.name == "a")
    assert not file.swaps_instantly(rig.info.invocation)


def test_it_stacks_on_an_ordinary_adapter(tiny, tmp_path):
    rig = Rig(tiny())
    activated = write_activated(rig, tmp_path / "a.gguf")
    ordinary = write_activated(rig, tmp_path / "b.gguf", 1, invocation=())
    use(chat := chatter(rig), ordinary)
    rig.say(chat, QUESTION)
    use(chat, ordinary, activated)
    usage = rig.regenerate(chat).provenance.usage
    assert usage.prompt_tokens - usage.cached_tokens == len(rig.info.invocation)
    assert error(rig, ordinary, activated) < 10 * rig.rounding


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_a_comparison_of_four_reads_the_history_once(tiny, tmp_path, kind):
    rig = Rig(tiny(kind), parallel=4)
    adapters = [write_activated(rig, tmp_path / f"{n}.gguf", n) for n in range(3)]
    chat = chatter(rig)
    for _ in range(3):
        rig.say(chat, QUESTION)
    chat.rivals = [Rival(Setup(chat.conversation.system, adapters=(each,))) for each in adapters]

    async def compare():
        comparison = Comparison(chat)
        await comparison.regenerate()
        return comparison.replies

    replies = asyncio.run(compare())
    usages = [reply.provenance.usage for reply in replies]
    assert max(u.prompt_tokens - u.cached_tokens for u in usages) == len(rig.info.invocation)
    assert len({reply.text for reply in replies}) > 1
