"""A GPU that is missing, too small or failing still leaves a working chat, and one line on why."""

import os
import shutil
import signal
from contextlib import closing
from pathlib import Path

import llama_cpp
import pytest
from msgspec.structs import replace

from chatui.backends.local.backend import LocalBackend
from chatui.engine import loading
from chatui.engine.native.devices import gpus
from chatui.errors import EngineUnavailable
from chatui.hardware import fitting
from chatui.hardware.gpu_build import gpu_backend
from chatui.library.gguf.facts import facts_of
from chatui.library.gguf.model_file import read_whole_header
from chatui.protocol.messages import Delta
from chatui.settings import Loading
from tests.support.chats import chat_on
from tests.support.encodings import put
from tests.support.program import chatui, chatui_json
from tests.support.rig import Rig, chatter
from tests.support.weights.tiny_models import NEVER_ENDING

linux_only = pytest.mark.skipif(gpu_backend() == "Metal", reason="a Mac can't hide its GPU")


def ask(model, env=()):
    flags = [part for bias in NEVER_ENDING for part in ("--logit-bias", bias)]
    return chatui("ask", model, "Hi", "-n", 4, "--json", "--keep-alive", 0, *flags, env=env)


def test_doctor_names_the_backend_and_the_device():
    report = chatui_json("doctor", "--json")
    assert len(report["backends"]) > 1
    assert report["gpus"][0]["description"] == gpus()[0].description


@linux_only
def test_a_build_without_a_device_runs_on_the_cpu(tiny):
    hidden = {f"{kind}_VISIBLE_DEVICES": "" for kind in ("CUDA", "HIP", "GGML_VK")}
    result = ask(tiny(), hidden | {"VK_DRIVER_FILES": os.devnull})
    assert '"length"' in result.stdout
    (line,) = result.stderr.splitlines()
    assert f"runs on the CPU: this {gpu_backend()} build finds no device" in line


@linux_only
def test_a_build_without_its_runtime_runs_on_the_cpu(tiny, tmp_path):
    """A copy of the library asks for a runtime that no machine has."""
    copy = shutil.copytree(Path(llama_cpp.__file__).parent, tmp_path / "site/llama_cpp")
    runtime = {"Vulkan": b"libvulkan.so", "CUDA": b"libcudart.so"}.get(gpu_backend(), b"hip64.so")
    for path in copy.glob(f"lib/libggml-{gpu_backend().lower()}.*"):
        path.write_bytes(path.read_bytes().replace(runtime, runtime.upper()))
    env = {"PYTHONPATH": str(copy.parent)}
    result = ask(tiny(), env)
    assert '"length"' in result.stdout
    (line,) = result.stderr.splitlines()
    assert "runs on the CPU" in line
    assert runtime.upper().decode() in line

    without_compiler = ask(tiny(), env | {"PATH": str(tmp_path)})
    assert "compile it for the CPU" in without_compiler.stderr


def test_a_model_that_is_too_large_for_the_card_is_partly_offloaded(tiny, monkeypatch):
    footprint = facts_of(read_whole_header(tiny())).footprint
    needs = footprint.needs(Loading(cache_type_k="q8_0", cache_type_v="q8_0"), 4096)
    room = fitting._SPARE_VRAM + needs.total - needs.cache // 3
    small = replace(gpus()[0], free=room, shares_ram=False)
    monkeypatch.setattr(loading, "gpus", lambda: [small])
    rig = Rig(tiny())
    (line,) = rig.info.notices
    assert "of 4 layers on the GPU (as many as fit)" in line
    assert (rig.info.window, rig.info.device) == (4096, "GPU")
    assert rig.say(chatter(rig), "Hi").provenance.usage.completion_tokens == 12
    assert rig.error_against_cold() < 0.08


async def test_after_an_abort_in_mid_reply_the_chat_goes_on_with_less_on_the_gpu(tiny):
    with closing(LocalBackend()) as backend:
        chat = chat_on(backend, tiny(), {"logit_bias": NEVER_ENDING, "max_tokens": 3000})
        await chat.model.load()
        worker, events = backend.worker.pid, []

        def abort_as_cuda_does(event):
            if isinstance(event, Delta) and event.written == 1:
                os.kill(worker, signal.SIGABRT)

        with (
            chat.events.listening(abort_as_cuda_does),
            pytest.raises(EngineUnavailable, match="the GPU failed"),
        ):
            await chat.send("Hi")
        before = chat.model.info
        chat.settings.shared.flags["max_tokens"] = 4
        with chat.events.listening(events.append):
            reply = await chat.send("Again")
        assert reply.provenance.finish_reason == "length"
        assert chat.model.info.fitting != before.fitting
        assert "takes less of the GPU" in repr(events)


@pytest.mark.parametrize("status", [-2, -3])
def test_a_failed_decode_makes_the_next_run_take_less(tiny, tmp_path, status):
    patch = f"import llama_cpp; llama_cpp.llama_process = lambda *_: {status}"
    put(tmp_path / "site/sitecustomize.py", patch)
    paths = [str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")]
    failed = ask(tiny(), {"PYTHONPATH": os.pathsep.join(paths)})
    assert "the GPU failed" in failed.stdout + failed.stderr
    assert "takes less of the GPU" in ask(tiny()).stderr
