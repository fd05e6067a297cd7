"""Where the work runs, and that it gives the CPU's logits there."""

import ctypes
from collections import defaultdict

import pytest

from chatui.conversation.parts import Text
from chatui.engine.native.ggml import function
from chatui.engine.native.library import lib
from chatui.library.adapters.spec import AdapterSpec
from tests.support.chats import finish
from tests.support.media import picture, write_projector
from tests.support.rig import Rig, chatter, distance
from tests.support.weights.adapters import write_lora, write_vector
from tests.support.weights.tiny_models import KINDS

# Of the logits' spread. A quantised cache or model also rounds differently on each device.
SAME, SAME_QUANTISED = 0.01, 0.08
MESSAGES = [f"{number}. The rain in Spain stays mainly in the plain." for number in range(5)]


@pytest.fixture
def ran_on(monkeypatch):
    """For each kind of operation, the places that hold its results, as llama.cpp computes them."""
    places, defaults = defaultdict(set), lib.llama_context_default_params
    pointer = ctypes.c_void_p
    operation = function("ggml_op_desc", ctypes.c_char_p, pointer)
    buffer_name = function("ggml_backend_buffer_name", ctypes.c_char_p, pointer)

    @lib.ggml_backend_sched_eval_callback
    def watch(tensor, is_asking, _):
        if is_asking and (buffer := pointer.from_address(tensor + 8).value):  # Its second field.
            name = buffer_name(buffer).decode()
            in_ram = name.startswith("CPU") or name.endswith("Host")
            places[operation(tensor).decode()].add("CPU" if in_ram else "GPU")
        return not is_asking

    def watched_defaults():
        params = defaults()
        params.cb_eval = watch
        return params

    monkeypatch.setattr(lib, "llama_context_default_params", watched_defaults)
    return places


def worst_error(converse, path, **settings):
    """Of every sampled token's logits against the CPU's, in the same conversation."""
    samples = []
    for own in ({"gpu_layers": 0}, {}):
        rig = Rig(path, **{"cache_disk": 0, "ctx_size": 256, "flash_attn": "on"} | settings | own)
        samples.append([])
        for _ in converse(rig):
            samples[-1] += rig.samples
    assert [tokens for tokens, *_ in samples[0]] == [tokens for tokens, *_ in samples[1]] != []
    return max(distance(gpu[1], cpu[1]) for cpu, gpu in zip(*samples, strict=True))


def overflowing(rig, chat=None):
    chat = chat or rig.chat("Be brief.", notes=False)
    for message in MESSAGES:
        rig.script("So it does, or so they say.")
        yield rig.say(chat, message)
    assert rig.samples[0][2], "The window never moved"
    rig.script("It does.")
    yield rig.regenerate(chat)


@pytest.mark.parametrize(
    ("kind", "settings", "places"),
    [
        ("attention", {}, {"MUL_MAT": {"GPU"}, "ROPE": {"GPU"}, "SET_ROWS": {"GPU"}}),
        ("attention", {"gpu_layers": 2}, {"MUL_MAT": {"GPU", "CPU"}}),
        ("attention", {"gpu_layers": 0}, {"MUL_MAT": {"CPU"}}),
        ("hybrid", {}, {"MUL_MAT": {"GPU"}, "SSM_CONV": {"GPU"}}),
        ("experts", {}, {"MUL_MAT": {"GPU"}, "MUL_MAT_ID": {"GPU"}}),
        ("experts", {"cpu_moe": True}, {"MUL_MAT": {"GPU"}, "MUL_MAT_ID": {"CPU"}}),
        ("experts", {"n_cpu_moe": 1}, {"MUL_MAT_ID": {"GPU", "CPU"}}),
    ],
)
def test_a_reply_is_computed_where_it_should_be(tiny, ran_on, kind, settings, places):
    rig = Rig(tiny(kind), **settings)
    chat = chatter(rig, 3)
    rig.say(chat, "Hi")
    ran_on.clear()  # A prompt can take weights from the RAM to the GPU, which a token doesn't.
    rig.regenerate(chat)
    assert {name: ran_on[name] for name in places} == places


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in (*KINDS, "experts", "predicting")),
        *((kind, {"gpu_layers": 2}) for kind in ("attention", "hybrid")),
        ("attention", {"window_move": "gap"}),
        ("attention", {"flash_attn": "off"}),
        ("experts", {"cpu_moe": True}),
    ],
    ids=str,
)
def test_a_chat_that_overflows_has_the_cpus_logits(tiny, kind, settings):
    assert worst_error(overflowing, tiny(kind), **settings) < SAME


def test_so_has_one_with_a_quantised_cache(tiny):
    error = worst_error(overflowing, tiny(), cache_type_k="q8_0", cache_type_v="q8_0")
    assert error < SAME_QUANTISED


@pytest.mark.parametrize("layers", [-1, 2])
@pytest.mark.parametrize("write", [write_lora, write_vector])
def test_so_has_one_under_an_adapter(tiny, tmp_path, write, layers):
    adapter = AdapterSpec(write(tmp_path / "adapter.gguf"), 1.0)

    def adapted(rig):
        chat = rig.chat("Be brief.", notes=False)
        rig.script("Hello.")
        yield rig.say(chat, "Hi")
        finish(chat.adapters.replace, [adapter])
        yield from overflowing(rig, chat)

    assert worst_error(adapted, tiny(), gpu_layers=layers) < SAME


@pytest.mark.parametrize("kind", ["idefics3", "gemma4uv"])
def test_so_has_a_picture(tiny, tmp_path, kind):
    def looking(rig):
        rig.script("Red.")
        yield rig.say(rig.chat(), [picture(), Text("What?")])

    projector = write_projector(tmp_path / "projector.gguf", kind)
    assert worst_error(looking, tiny(), projector=projector, ctx_size=1024) < SAME


def test_so_has_a_trained_model(small_model):
    def asking(rig):
        reply = rig.say(rig.chat("Be brief.", max_tokens=8), "What is the capital of France?")
        assert "Paris" in reply.text
        yield reply

    assert worst_error(asking, small_model) < SAME_QUANTISED
