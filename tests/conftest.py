import os
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from filelock import FileLock
from huggingface_hub.constants import HF_HOME
from hypothesis import HealthCheck, settings

from chatui.backends.local import engines
from chatui.library.models.locate import locate_model
from chatui.protocol.sharing import EngineRecord
from tests.support.shared import SMALL_MODEL, shared
from tests.support.weights import tiny_models

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    """llama.cpp's threads spin, so each parallel test process keeps to its share of the cores."""
    os.environ["OLLAMA_HOST"] = "127.0.0.1:0"  # No address, so that no picker asks the user's own.
    if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
        cpus, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
        os.sched_setaffinity(0, cpus[int(worker.removeprefix("gw")) % len(cpus) :: count])


SHARED_MODELS = ("moe-qwen3", "sliding-gemma3", "recurrent-mamba", "hybrid-qwen35")


@pytest.fixture(autouse=True)
def user_home(tmp_path, monkeypatch):
    """No test sees the models of the user's other programs. Downloads are shared, to save time."""
    folder = tmp_path / "user"
    monkeypatch.setenv("HF_HOME", HF_HOME)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    monkeypatch.setenv("LLAMA_CACHE", str(folder / "llama-cache"))
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    return folder


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """An empty cache of downloads, for this process and its children."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test sees the user's own files, and none leaves an engine running."""
    monkeypatch.setenv("CHATUI_HOME", str(tmp_path / "home"))
    yield tmp_path / "home"
    for file in tmp_path.glob("**/engines/*.engine"):
        with suppress(OSError):
            record = msgspec.msgpack.decode(file.read_bytes(), type=EngineRecord)
            engines.kill(record)
            record.remove()


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """SmolLM2-135M, converted by the code under test. Only its download is kept between runs."""
    run = tmp_path_factory.getbasetemp()
    folder = (run.parent if "PYTEST_XDIST_WORKER" in os.environ else run) / "models"
    with pytest.MonkeyPatch.context() as patch, FileLock(folder.with_suffix(".lock")):
        patch.setenv("CHATUI_HOME", os.fspath(folder))
        return locate_model(SMALL_MODEL)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the path of a tiny model with random weights, by its kind of memory."""
    folder = tmp_path_factory.mktemp("tiny")

    def build(kind="attention") -> Path:
        if kind in SHARED_MODELS:
            return shared(f"models/{kind}.gguf")
        path = folder / f"{kind}.gguf"
        return path if path.exists() else tiny_models.write(path, kind)

    return build


_RARER = [pytest.param(name, marks=pytest.mark.exhaustive) for name in SHARED_MODELS]


@pytest.fixture(params=[*tiny_models.KINDS, *_RARER])
def any_memory(request, tiny):
    return tiny(request.param)
