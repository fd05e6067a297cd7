"""Makes a run of pytest one of the engine's own tests on a GPU, and of those in this folder."""

import pytest

from chatui.engine.native.context import Context
from chatui.engine.native.devices import gpus

_ENGINE = (
    "activated", "adapters", "cache", "disk_cache", "gaps", "media", "prediction_heads",
    "prefill_and_speculation", "quick_swap", "scheduler", "speculation", "stateless", "steering",
)  # fmt: skip


def pytest_configure(config):
    if not gpus():
        raise pytest.UsageError("This build of llama.cpp finds no GPU.")
    if config.args_source is pytest.Config.ArgsSource.TESTPATHS:
        engine = config.rootpath / "tests/engine"
        files = [next(engine.rglob(f"test_{name}.py")) for name in _ENGINE]
        config.args = ["tests/gpu", *map(str, files)]
    config.option.ignore.remove("tests/gpu")


def pytest_report_header():
    return f"GPU: {', '.join(gpu.description for gpu in gpus())}"


def pytest_collection_modifyitems(items):
    is_software = "llvmpipe" in gpus()[0].description
    for item in items:
        if is_software and "small_model" in item.fixturenames and item.path.parent.name != "gpu":
            item.add_marker(pytest.mark.skip("SmolLM2 takes too long on a software driver"))


@pytest.fixture(autouse=True)
def decodes_on_the_gpu(monkeypatch):
    """Unless a test asks for the CPU. `test_placement` checks that this is where the work goes."""
    decode, strays = Context.decode, set()

    def watched(context, *arguments):
        if context.settings.gpu_layers and not context.model.on_gpu:
            strays.add(context.model.path.name)
        return decode(context, *arguments)

    monkeypatch.setattr(Context, "decode", watched)
    yield
    assert not strays, "These ran on the CPU"
