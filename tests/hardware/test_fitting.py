"""The estimate against what llama.cpp allocates, and the choices that are made from it."""

import os
import re
import sys
from contextlib import closing

import psutil
import pytest
from msgspec.structs import replace

from chatui.backends.local.backend import LocalBackend
from chatui.backends.local.worker import PrivateWorker
from chatui.engine import loading
from chatui.engine.native import library
from chatui.engine.native.context import Context
from chatui.engine.native.library import lib
from chatui.engine.native.model import LlamaModel
from chatui.errors import ChatuiError
from chatui.hardware import fitting, memory
from chatui.hardware.footprint import Footprint
from chatui.hardware.gpus import gpu_vendors, remedy
from chatui.hardware.memory import Device, Memory
from chatui.library.gguf.facts import facts_of
from chatui.library.gguf.model_file import read_whole_header
from chatui.library.models.locate import locate_model
from chatui.settings import Loading
from tests.support.chats import chat_on
from tests.support.encodings import put
from tests.support.program import chatui, chatui_json, wait_until
from tests.support.rig import Rig, chatter
from tests.support.shared import shared

GB = 10**9
EIGHT_B = Footprint(
    weights=5 * GB, layers=32, trained_context=131072, keys=32768, values=32768, width=4096,
    hidden=14336, heads=32, vocabulary=128000,
)  # fmt: skip


def allocated(path, settings, capfd):
    """Bytes by kind of buffer, from llama.cpp's log."""
    capfd.readouterr()
    model = LlamaModel(path, settings, lambda _: True)
    Context(model, settings, cells=settings.ctx_size, sequences=settings.parallel, threads=1)
    sizes = {}
    for kind, size in re.findall(r"(\w+) buffer size = +([\d.]+) MiB", capfd.readouterr().err):
        sizes[kind] = sizes.get(kind, 0) + float(size) * 2**20
    return sizes, model


@pytest.mark.parametrize("size", ["135M", pytest.param("360M", marks=pytest.mark.exhaustive)])
def test_the_estimate_is_within_15_percent(size, small_model, capfd):
    path = small_model if size == "135M" else locate_model("HuggingFaceTB/SmolLM2-360M-Instruct")
    footprint = facts_of(read_whole_header(path)).footprint
    for window in (512, 2048, 8192):
        for kind, flash in (("f16", "auto"), ("q8_0", "auto"), ("f16", "off")):
            settings = Loading(
                ctx_size=window, cache_type_k=kind, cache_type_v=kind, flash_attn=flash
            )
            sizes, _ = allocated(path, settings, capfd)
            needs = footprint.needs(settings, window)
            assert needs.cache == pytest.approx(sizes["KV"], rel=0.01)
            assert needs.total == pytest.approx(sum(sizes.values()), rel=0.15)


@pytest.mark.parametrize(("features", "repacks"), [("AVX2 = 1", True), ("AMX_INT8 = 1", False)])
def test_weights_are_repacked_unless_amx_would_take_them(features, repacks, tiny, monkeypatch):
    load, asked = lib.llama_model_load_from_file, []

    def spy(path, params):
        asked.append(params.use_extra_bufts)
        return load(path, params)

    monkeypatch.setattr(lib, "llama_model_load_from_file", spy)
    monkeypatch.setattr(lib, "llama_print_system_info", f"CPU : SSE3 = 1 | {features} | ".encode)
    LlamaModel(tiny(), Loading(), lambda _: True)
    assert asked == [repacks]


def test_weights_that_do_not_fit_stay_in_their_file(tiny, monkeypatch):
    params, asked = library.model_params, []
    monkeypatch.setattr(library, "model_params", lambda repack: asked.append(repack) or params())
    for free in (GB, 1000):
        monkeypatch.setattr(memory, "measure", lambda gpus, free=free: Memory(free, GB))
        Rig(tiny())
    assert asked == [True, False]


@pytest.mark.parametrize("swa_full", [False, True])
def test_the_header_tells_each_kind_of_memory_and_its_cost(any_memory, swa_full, capfd):
    settings = Loading(ctx_size=4096, parallel=32, swa_full=swa_full)
    facts = facts_of(read_whole_header(any_memory))
    sizes, model = allocated(any_memory, settings, capfd)
    kinds = {
        "hybrid": lib.llama_model_is_hybrid(model.handle),
        "recurrent": lib.llama_model_is_recurrent(model.handle),
        "sliding window": model.sliding_window,
        "attention": True,
    }
    assert facts.memory_kind == next(kind for kind, holds in kinds.items() if holds)
    assert facts.parameters == lib.llama_model_n_params(model.handle)
    cache = sizes.get("KV", 0) + sizes.get("RS", 0)
    assert facts.footprint.needs(settings, 4096).cache == pytest.approx(cache, rel=0.02)


def gpu(size, shares_ram=False):
    return (Device("GPU0", "", size * GB, size * GB, shares_ram),)


@pytest.mark.parametrize(
    ("free", "gpus", "settings", "chosen", "words"),
    [
        (32, (), {}, (16384, 16384, 0), "(the default), on the CPU"),
        (6.4, (), {}, (4096, 4096, 0), "16,384 doesn't fit"),
        (6.4, (), {"ctx_size": 32768}, (32768, 32768, 0), "as you set it"),
        (6.0, (), {"ctx_size": 2048}, (2048, 2048, 0), "as you set it"),
        (3, (), {}, (4096, 4096, 0), "; 3.0 GB free"),
        (32, gpu(24), {}, (16384, 16384, 33), "all on the GPU"),
        (32, gpu(7), {}, (8192, 8192, 33), "all on the GPU"),
        (32, gpu(4), {}, (16384, 16384, 15), "15 of 33 layers on the GPU (as many as fit)"),
        (32, gpu(4), {"gpu_layers": 99}, (4096, 4096, 33), "all on the GPU"),
        (32, gpu(24), {"gpu_layers": 0}, (16384, 16384, 0), "on the CPU"),
        (7, gpu(12, shares_ram=True), {}, (8192, 8192, 33), "; 7.0 GB free"),
        (16, gpu(4, shares_ram=True), {}, (16384, 16384, 12), "12 of 33 layers on the GPU"),
    ],
)
def test_what_the_user_left_open_is_chosen_to_fit(free, gpus, settings, chosen, words):
    arguments = (EIGHT_B, Loading(**settings), Memory(int(free * GB), 32 * GB, gpus))
    assert (fit := fitting.choose(*arguments))[:3] == chosen
    assert words in fitting.explain(*arguments, fit)


MIXTURE = replace(EIGHT_B, weights=12 * GB, experts=(GB // 3,) * 32, keys=8192, values=8192)
SLIDING = replace(EIGHT_B, sliding_keys=28672, sliding_values=28672, sliding_window=1024)


@pytest.mark.parametrize(
    ("vram", "settings", "chosen"),
    [
        (24, {}, (16384, 33, 0)),
        (8, {}, (16384, 33, 16)),
        (1.5, {}, (16384, 13, 32)),
        (24, {"cpu_moe": True}, (16384, 33, 32)),
        (8, {"n_cpu_moe": 0}, (16384, 19, 0)),
    ],
)
def test_experts_leave_the_gpu_before_layers_do(vram, settings, chosen):
    fit = fitting.choose(MIXTURE, Loading(**settings), Memory(32 * GB, 32 * GB, gpu(vram)))
    assert (fit.window, fit.gpu_layers, fit.cpu_experts) == chosen


def test_llama_cpp_is_told_to_keep_just_those_experts_in_ram(capfd, monkeypatch):
    path = shared("models/moe-qwen3.gguf")
    monkeypatch.setattr(library, "_DEBUG", -1)
    assert not LlamaModel(path, Loading(), lambda _: True, 99, 1).all_on_gpu
    kept = re.findall(r"tensor (\S+) .* overridden", capfd.readouterr().err)
    assert sorted(kept) == [f"blk.0.ffn_{part}_exps.weight" for part in ("down", "gate", "up")]
    sizes = [read_whole_header(path).tensors[name].size for name in kept]
    assert facts_of(read_whole_header(path)).footprint.experts[0] == sum(sizes)


@pytest.mark.parametrize(
    ("model", "free", "settings", "chosen"),
    [
        (SLIDING, 32, {}, (16384, True)),
        (SLIDING, 7.2, {}, (16384, False)),
        (SLIDING, 7.2, {"swa_full": True}, (8192, True)),
        (replace(SLIDING, shifts=False), 32, {}, (16384, False)),
    ],
)
def test_the_sliding_cache_is_reduced_before_the_window_is(model, free, settings, chosen):
    fit = fitting.choose(model, Loading(**settings), Memory(int(free * GB), 32 * GB))
    assert (fit.window, fit.swa_full) == chosen


def test_checkpoints_are_counted_as_they_are_kept(tiny):
    rig = Rig(tiny("recurrent"))
    chat = chatter(rig)
    for _ in range(5):
        rig.say(chat, "Again?")
    kept = sum(map(len, rig.engine.model.pool._idle[0].contents.checkpoints.values()))
    footprint = facts_of(read_whole_header(tiny("recurrent"))).footprint
    assert footprint.needs(Loading(), 4096).checkpoints == pytest.approx(kept, rel=0.02)


def test_memory_that_firmware_gave_to_a_shared_gpu_is_not_charged_to_the_ram():
    machine = Memory(28 * GB, 32 * GB, gpu(96, shares_ram=True))
    verdicts = [
        fitting.verdict(replace(EIGHT_B, weights=n * GB), Loading(), machine) for n in (60, 99)
    ]
    assert verdicts == ["yes", "no"]


def test_a_gpu_step_copies_no_recurrent_state_and_is_whole_if_weights_are_in_ram(tiny, monkeypatch):
    rig, saves, save = Rig(tiny("hybrid")), [], Context.save
    rig.context.model.on_gpu = True
    monkeypatch.setattr(Context, "save", lambda *a, **k: saves.append(1) or save(*a, **k))
    rig.say(chatter(rig, 1), "many words " * 200)
    assert (len(saves) <= 3, max(size for [(_, size)] in rig.batches)) == (True, 128)


@pytest.mark.parametrize(
    ("slowdown", "settings", "flash"),
    [
        (2.0, {}, "off"),
        (1.05, {}, "auto"),
        (2.0, {"flash_attn": "on"}, "on"),
        (0.5, {"flash_attn": "off"}, "off"),
        (2.0, {"cache_type_v": "q8_0"}, "auto"),
        (2.0, {"parallel": 8}, "auto"),
    ],
)
def test_flash_attention_is_off_only_where_that_is_faster(
    tiny, monkeypatch, slowdown, settings, flash
):
    monkeypatch.setattr(loading, "flash_slowdown", lambda: slowdown)
    assert Rig(tiny(), **settings).info.flash_attn == flash
    monkeypatch.setattr(loading, "flash_slowdown", lambda: 1 / slowdown)
    assert Rig(tiny(), **settings).info.flash_attn == flash, "saved state would be lost"


def test_a_gpu_keeps_flash_attention():
    assert (
        fitting.choose(EIGHT_B, Loading(), Memory(32 * GB, 32 * GB, gpu(24))).flash_attn == "auto"
    )


def test_a_model_fits_now_or_once_memory_is_freed_or_never():
    machines = [Memory(free * GB, total * GB) for free, total in ((8, 16), (3, 16), (3, 4))]
    assert [fitting.verdict(EIGHT_B, Loading(), m) for m in machines] == ["yes", "tight", "no"]


def test_a_containers_limit_counts(tmp_path):
    put(tmp_path / "sys/fs/cgroup/memory.max", "3000\n")
    put(tmp_path / "sys/fs/cgroup/memory.stat", "anon 1000\nfile 900\n")
    assert memory.measure(root=tmp_path) == Memory(2000, 3000)
    put(tmp_path / "sys/fs/cgroup/memory.max", "max\n")
    assert memory.measure(root=tmp_path).total == psutil.virtual_memory().total


def test_the_engine_shrinks_the_window_to_the_free_memory_and_says_why(small_model, monkeypatch):
    monkeypatch.setattr(memory, "measure", lambda gpus: Memory(630_000_000, GB))
    info = Rig(small_model).info
    assert info.window == 4096
    assert "8,192 doesn't fit; q8_0 cache" in info.notices[0]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit a running process")
@pytest.mark.parametrize("flags", [{}, {"ctx_size": 8192}])
async def test_a_failed_allocation_is_tried_smaller_unless_the_size_was_set(
    small_model, flags, monkeypatch
):
    """The full window's cache takes 377 MB, which is more than the worker is left."""
    wide = {"cache_type_k": "f32", "cache_type_v": "f32"}
    with closing(LocalBackend()) as backend:
        started = PrivateWorker(logged=False)
        monkeypatch.setattr("chatui.backends.local.backend.PrivateWorker", lambda **_: started)
        worker = psutil.Process(started.pid)
        wait_until(lambda: any("libllama" in m.path for m in worker.memory_maps()))
        wait_until(lambda: worker.cpu_percent(0.2) == 0)
        limit = worker.memory_info().vms + os.path.getsize(small_model) + 360_000_000
        worker.rlimit(psutil.RLIMIT_AS, (limit, limit))
        flags = flags | {"threads": 1, "cache_disk": 0, **wide}
        model = chat_on(backend, small_model, flags).model
        if "ctx_size" in flags:
            with pytest.raises(ChatuiError, match="8,192 tokens"):
                await model.load()
        else:
            info = await model.load()
            assert info.window < 8192
            assert "ran out of memory" in info.notices[0]


def test_info_has_the_template_the_memory_kind_and_the_cost(small_model):
    info = chatui_json("info", small_model, "--json")
    assert (info["memory_kind"], info["kv_bytes_per_token"]) == ("attention", 30 * 2 * 192 * 2)
    assert (info["quantisation"], info["parameters"] // 10**6) == ("Q8_0", 134)
    assert info["template"] in chatui("info", small_model).stdout


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's list of devices")
def test_doctor_names_the_build_and_the_command_for_an_unused_gpu(tmp_path, home):
    put(tmp_path / "bin/nvidia-smi", "#!/bin/sh\n").chmod(0o755)
    put(home / "config/themes/bad.toml", "dark = 1")
    env = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    report = chatui_json("doctor", "--json", env=env)
    assert "0.3.38" in report["library"]
    assert report["features"]
    assert report["folders"]["data"] == str(home / "data")
    assert report["log"] == str(home / "logs/engine.log")
    assert "bad.toml" in report["problems"][0]
    assert ("-DGGML_CUDA=on" in chatui("doctor", env=env).stdout) == (not report["gpus"])

    put(tmp_path / "sys/bus/pci/devices/0/class", "0x030000\n")
    put(tmp_path / "sys/bus/pci/devices/0/vendor", "0x1002\n")
    assert "AMD" in gpu_vendors(tmp_path)
    assert "VULKAN" in remedy({"AMD"}).command
    assert remedy(set()) is None


def test_an_uncapped_window_is_as_large_as_fits_but_takes_few_layers_off_the_gpu():
    settings = Loading(ctx_size=-2)
    roomy, tight = (fitting.choose(EIGHT_B, settings, Memory(n * GB, n * GB)) for n in (64, 15))
    assert (roomy.window, tight.window) == (131072, 65536)
    card = Device("GPU", "", 4 * GB, 4 * GB)
    assert fitting.choose(EIGHT_B, settings, Memory(64 * GB, 64 * GB, (card,))).window == 65536
