"""What is chosen and suggested on simulated machines, of the sizes that people own."""

from types import SimpleNamespace

import psutil
import pytest
from msgspec.structs import replace

from chatui.hardware import fitting, memory
from chatui.hardware.footprint import Footprint
from chatui.hardware.memory import Device, Memory
from chatui.library.models.suggestions import best_for_gpu, suggestions
from chatui.settings import Loading

GB, GIB = 10**9, 2**30


def card(size, ram=32):
    """The desktop has some of it."""
    gpu = Device("CUDA0", "", int((size - 0.7) * GIB), size * GIB)
    return Memory(int(0.8 * ram * GIB), ram * GIB, (gpu,))


def mac(size):
    """Metal recommends two thirds of a small one's memory, and three quarters of a large one's."""
    limit = int(size * GIB * (2 / 3 if size <= 32 else 3 / 4))
    return Memory(int(0.7 * size * GIB), size * GIB, (Device("MTL0", "", limit, limit, True),))


MACHINES = {
    "8 GB": card(8, ram=16), "12 GB": card(12), "24 GB": card(24, ram=16),
    "Mac 16": mac(16), "Mac 64": mac(64),
}  # fmt: skip


def dense(weights, layers, width, hidden):
    return Footprint(
        weights=int(weights * GB), embeddings=int(0.3 * GB), layers=layers, trained_context=40960,
        keys=1024 * layers, values=1024 * layers, quantises=True, width=width, hidden=hidden,
        heads=32, vocabulary=150_000,
    )  # fmt: skip


MODELS = {
    "8B": dense(5.0, 36, 4096, 12288),
    "14B": dense(9.0, 40, 5120, 17408),
    "32B": dense(19.8, 64, 5120, 25600),
    "30B-A3B": replace(
        dense(18.6, 48, 2048, 6144), experts=(int(0.365 * GB),) * 48, keys=24576, values=24576
    ),
}


@pytest.mark.parametrize(
    ("machine", "model", "window", "cache", "layers_off", "experts_off"),
    [
        ("8 GB", "8B", 16384, "q8_0", 0, 0),
        ("8 GB", "14B", 16384, "q8_0", 13, 0),
        ("8 GB", "30B-A3B", 16384, "q8_0", 0, 33),
        ("12 GB", "8B", 16384, "f16", 0, 0),
        ("12 GB", "14B", 16384, "q8_0", 0, 0),
        ("12 GB", "32B", 16384, "q8_0", 32, 0),
        ("12 GB", "30B-A3B", 16384, "q8_0", 0, 22),
        ("24 GB", "32B", 16384, "f16", 0, 0),
        ("Mac 16", "8B", 16384, "f16", 0, 0),
        ("Mac 16", "14B", 16384, "q8_0", 0, 0),
        ("Mac 64", "32B", 16384, "f16", 0, 0),
    ],
)
def test_each_machine_gets_the_most_that_fits(
    machine, model, window, cache, layers_off, experts_off
):
    arguments = (MODELS[model], Loading(), MACHINES[machine])
    fit = fitting.choose(*arguments)
    assert (fit.window, fit.cache_type, fit.cpu_experts) == (window, cache, experts_off)
    assert MODELS[model].layers + 1 - fit.gpu_layers == layers_off
    assert fitting.fits(*arguments, fit)
    assert ("q8_0 cache" in fitting.explain(*arguments, fit)) == (cache == "q8_0")


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ({}, {"cache_type_k": "f16"}),
        ({}, {"flash_attn": "off"}),
        ({"quantises": False}, {}),
        ({"draft": Footprint()}, {}),
    ],
)
def test_the_cache_is_not_quantised_against_a_setting_or_where_it_cannot_be(model, settings):
    fit = fitting.choose(replace(MODELS["8B"], **model), Loading(**settings), card(8))
    assert (fit.cache_type, fit.window < 16384) == ("f16", True)


@pytest.mark.parametrize(
    ("machine", "best", "most"),
    [
        ("8 GB", "Qwen3.5-9B", "Qwen3.5-9B"),
        ("12 GB", "Qwen3.5-9B", "Qwen3.8-27B"),
        ("24 GB", "Qwen3.8-27B", "Qwen3.8-27B"),
        ("Mac 16", "Qwen3.5-9B", "Qwen3.5-9B"),
        ("Mac 64", "Qwen3.8-27B", "Qwen3.8-27B"),
    ],
)
def test_the_picker_suggests_what_fits(machine, best, most):
    idle = MACHINES[machine].emptied()
    assert best in best_for_gpu(idle).name
    assert most in [each for each in suggestions() if each.verdict(idle) == "yes"][-1].name
    assert best_for_gpu(replace(idle, gpus=())) is None


@pytest.mark.parametrize("model", MODELS)
def test_each_shortage_takes_more_of_the_model_off_the_gpu(model):
    footprint, settings, used = MODELS[model], Loading(), []
    for count in range(5):
        left = fitting.after_shortages(footprint, settings, card(24), count)
        fit = fitting.choose(footprint, settings, left)
        used.append(fitting._split(footprint, settings, fit)[1])
    assert all(size <= used[0] * 0.85**count for count, size in enumerate(used))


def test_a_projector_and_its_buffers_go_to_the_gpu_whole():
    plain, seeing = (replace(MODELS["32B"], projector=size) for size in (0, GB))
    fit = fitting.choose(plain, Loading(), card(12))
    on_gpu = [fitting._split(each, Loading(), fit)[1] for each in (plain, seeing)]
    assert on_gpu[1] - on_gpu[0] == pytest.approx(1.5 * GB)


def test_a_mac_is_not_taken_at_its_word_for_free_memory(monkeypatch, tmp_path):
    said = SimpleNamespace(total=16 * GIB, available=5 * GB, wired=int(2.5 * GB))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: said)
    fit = fitting.choose(MODELS["8B"], Loading(), memory.measure(mac(16).gpus, tmp_path))
    assert (fit.window, fit.cache_type, fit.gpu_layers) == (16384, "f16", 37)


@pytest.mark.parametrize(("repacked", "fit"), [(0, False), (5 * GB, True)])
def test_a_loaded_models_repacked_weights_are_out_of_the_free_memory_already(repacked, fit):
    loaded = replace(MODELS["8B"], repacked=repacked)
    models = [(MODELS["8B"], Loading()), (loaded, Loading())]
    assert fitting.fit_together(models, Memory(11 * GB, 32 * GB)) == fit
