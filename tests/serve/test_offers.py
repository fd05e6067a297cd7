"""What `serve` offers, and the settings that it prints for an agent."""

import json
import shlex
import shutil
import subprocess
import tomllib

import httpx2
import openai
import pytest

from chatui.files import folders
from chatui.serve.clients import CLIENTS, Target
from tests.support.program import CHATUI, chatui, chatui_json
from tests.support.servers.serving import serving
from tests.support.weights import tiny_models
from tests.support.weights.adapters import write_lora

HI = {"messages": [{"role": "user", "content": "Hi"}], "seed": 1, "max_tokens": 20}
ODD_NAME = 'it\'s "$(odd)"'


def names(server):
    return [model.id for model in server.openai().models.list()]


def test_without_a_model_all_are_offered_and_each_loads_when_it_is_asked_for(tiny, hub_cache):
    folder = folders.data() / "models"
    folder.mkdir(parents=True)
    for kind in ("attention", "hybrid"):
        shutil.copy(tiny(kind), folder)
    with serving() as server:
        create = server.openai().chat.completions.create
        assert (names(server), chatui_json("ps", "--json")) == (["attention", "hybrid"], [])
        for name in ("", "atention", str(tiny())):
            with pytest.raises(openai.NotFoundError):
                create(model=name, **HI)
        assert [create(model=name, **HI).model for name in ("hybrid", "claude-x")] == ["hybrid"] * 2
        assert [engine["model"] for engine in chatui_json("ps", "--json")] == ["hybrid"]
        write_lora(folders.data() / "adapters/voice.gguf")
        assert names(server) == ["attention", "attention+voice", "hybrid"]
        base, *voices = (
            create(model=name, **HI).choices[0].message.content
            for name in ("attention", "attention+voice", "voice")
        )
        assert base != voices[0] == voices[1]


def test_a_models_file_may_be_replaced_damaged_or_get_a_namesake(tiny, hub_cache):
    folder = folders.data() / "models"
    (folder / "sub").mkdir(parents=True)
    tiny_models.write(folder / "m.gguf")
    (folder / "cut.gguf").write_bytes(tiny().read_bytes()[:100_000])
    with serving() as server:

        def answer(name="m"):
            return server.openai().chat.completions.create(model=name, **HI).choices[0].message

        first = answer()
        tiny_models.write(folder / "sub/m.gguf", seed=1)
        assert answer() == first
        (folder / "sub/m.gguf").replace(folder / "m.gguf")
        assert answer() != first
        with pytest.raises(openai.APIError, match="incomplete"):
            answer("cut")


def test_a_new_adapter_is_noticed_and_claudes_names_mean_the_model(tiny, tmp_path):
    with serving(tiny(), "--lora-dir", tmp_path) as server:
        write_lora(tmp_path / "voice.gguf")
        create = server.openai().chat.completions.create
        assert [create(model=n, **HI).model for n in ("voice", "claude-x")] == [
            "voice",
            "attention",
        ]


def test_an_agent_is_told_the_real_window_which_is_as_large_as_fits(tmp_path, user_home):
    model = tiny_models.write(tmp_path / "long.gguf", metadata={"llama.context_length": 50_000})
    env = {"CHATUI_API_KEY": "SECRET"}
    with serving(model, "--client", "claude", env=env, stdout=subprocess.PIPE) as server:
        server.process.terminate()
        printed = server.process.stdout.read()
    assert "CLAUDE_CODE_MAX_CONTEXT_TOKENS=50000 " in printed
    assert f"ANTHROPIC_BASE_URL={server.root} " in printed
    assert ("SECRET" in printed, user_home.exists()) == (False, False)


def test_a_models_name_stays_text_in_the_settings():
    printed = {
        name: of(Target("http://a", ODD_NAME, 4000, True, False, False))
        for name, of in CLIENTS.items()
    }
    words = {name: shlex.split(text.partition("terminal:")[2]) for name, text in printed.items()}
    assert f"ANTHROPIC_MODEL={ODD_NAME}" in words["claude"]
    codex = tomllib.loads("\n".join(word for word in words["codex"] if "=" in word))
    assert (codex["model"], codex["model_providers"]["chatui"]["wire_api"]) == (
        ODD_NAME,
        "responses",
    )
    provider = json.loads(words["opencode"][0].partition("=")[2])["provider"]["chatui"]
    assert provider["models"][ODD_NAME]["limit"] == {"context": 4000, "output": 1000}
    assert words["pi"][-1] == ODD_NAME


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((), "no model on this machine"),
        (("--client", "claud"), "Did you mean claude?"),
        (("--mmproj", "a.gguf"), "Give it as MODEL"),
    ],
)
def test_a_start_that_cannot_work_says_why(hub_cache, arguments, said):
    result = chatui("serve", "--port", 0, *arguments)
    assert (result.returncode > 0, said in result.stderr) == (True, True)


def test_a_log_that_nobody_reads_does_not_stop_the_server(tiny):
    command = [CHATUI, "serve", tiny(), "--port", "0", "--no-cache"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("Serving")).split()[-1]
            with httpx2.Client(timeout=30) as client:
                statuses = {client.get(f"{url}/models/{'x' * 500}").status_code for _ in range(200)}
        finally:
            process.terminate()
    assert statuses == {404}
