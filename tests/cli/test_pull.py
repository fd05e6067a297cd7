from pathlib import Path

import pytest

from tests.support.program import chatui
from tests.support.servers.hub import hub
from tests.support.weights.checkpoints import write_llama


@pytest.fixture
def served(tiny, tmp_path):
    model = tiny().read_bytes()
    names = (
        "m-Q8_0.gguf",
        "mmproj-Q4_K_M.gguf",
        *(f"Q4_K_M/m-0000{n}-of-00002.gguf" for n in (1, 2)),
    )
    repositories = {"owner/gguf": dict.fromkeys(names, model)}
    for name, config in {"llama": {}, "other": {"architectures": ["GPT2LMHeadModel"]}}.items():
        write_llama(tmp_path / name, **config)
        repositories[f"owner/{name}"] = {
            p.name: p.read_bytes() for p in (tmp_path / name).iterdir()
        }
    with hub(repositories, tmp_path / "hf") as client:
        yield client


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("owner/gguf", "m-00001-of-00002.gguf"),
        ("owner/gguf:q8_0", "m-Q8_0.gguf"),
        ("owner/llama", "llama-Q8_0.gguf"),
    ],
)
def test_pull_prints_the_path_and_needs_no_network_the_second_time(served, name, file):
    env, fetched = served
    path = Path(chatui("pull", name, env=env).stdout.splitlines()[-1])
    assert (path.name, path.is_file()) == (file, True)
    assert ("Q4_K_M/m-00002-of-00002.gguf" in fetched) == ("00001" in file)
    assert chatui("pull", name, env=env | {"HF_HUB_OFFLINE": "1"}).stdout == f"{path}\n"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("owner/gguf:Q2_K", "It has Q4_K_M, Q8_0"),
        ("owner/missing", "neither a file here nor a repository"),
        ("owner/gated", "is gated"),
        ("owner/other", "GPT2LMHeadModel"),
    ],
)
def test_a_pull_that_cannot_work_says_why_and_downloads_no_weights(served, name, cause):
    env, fetched = served
    result = chatui("pull", name, env=env)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
    assert not [file for file in fetched if file.endswith((".gguf", ".safetensors"))]


def test_no_network_has_its_own_message(tmp_path):
    with hub({}, tmp_path / "hf") as (env, _):
        pass
    assert "Can't reach Hugging Face" in chatui("pull", "owner/model", env=env).stderr


def test_a_checkpoint_that_is_downloaded_already_is_converted_offline(served):
    env, _ = served
    Path(path := chatui("pull", "owner/llama", env=env).stdout.strip()).unlink()
    assert chatui("pull", "owner/llama", env=env | {"HF_HUB_OFFLINE": "1"}).stdout.strip() == path
