"""A model that the real Ollama has made from a Modelfile, through its server and from its files."""

import shutil

import httpx2
import pytest

from chatui.backends.endpoint import parse_endpoint
from chatui.backends.remote.server import ollamas_models
from chatui.errors import ChatuiError
from chatui.library.presets import load_presets
from tests.models import convert
from tests.support.chats import chat_on
from tests.support.program import chatui_json, require
from tests.support.scripted import Scripted
from tests.support.servers.ollama import running_ollama
from tests.support.shared import shared

FRANCE = "What is the capital of France?"
SYSTEM = "You are Polly. Answer in one short sentence."
MODELFILE = """FROM {model}
TEMPLATE "{{{{ range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
"
SYSTEM "{system}"
PARAMETER temperature 0
PARAMETER num_ctx 512
PARAMETER num_predict 12
PARAMETER num_thread 1
PARAMETER stop "French"
"""


@pytest.fixture(scope="module")
def ollama(small_model, tmp_path_factory):
    require("micromamba", shutil.which("micromamba"))
    with running_ollama(tmp_path_factory.mktemp("ollama"), convert.ollama()) as ollama:
        ollama.create("polly", MODELFILE.format(model=small_model, system=SYSTEM))
        yield ollama


def chat_with(ollama, **flags):
    return chat_on(Scripted(), parse_endpoint(f"{ollama.url}#polly"), flags)


def ask(model, *flags):
    reply = chatui_json("ask", model, FRANCE, "--json", *flags)
    return reply["text"].strip(), reply["prompt_tokens"]


def real_window(ollama):
    loaded = httpx2.get(f"http://{ollama.host}/api/ps", trust_env=False).json()["models"]
    return next(each["context_length"] for each in loaded if each["name"] == "polly:latest")


def test_the_modelfile_applies_through_the_server_and_from_the_files(
    ollama, small_model, monkeypatch
):
    monkeypatch.setenv("OLLAMA_MODELS", str(ollama.store))
    flags = ("--system-prompt", SYSTEM, "--temp", 0, "--stop", "French", "-n", 12, "-t", 1)
    expected = ask(small_model, *flags)
    assert expected[0] == "I'm Polly, the"
    assert ask("polly", "-t", 1) == ask(f"{ollama.url}#polly") == expected
    assert real_window(ollama) == 512


def test_the_modelfiles_adapter_applies_both_ways(ollama, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(ollama.store))
    lora = shared("adapters/smollm2-135m/pirate.gguf")
    ollama.create("pirate", f"FROM polly\nADAPTER {lora}\n")
    from_files = ask("pirate", "-t", 1)
    assert from_files == ask("polly", "--lora", lora, "-t", 1) != ask("polly", "-t", 1)
    assert ask(f"{ollama.url}#pirate") != ask(f"{ollama.url}#polly")


async def test_ctx_size_sets_the_real_window(ollama):
    await chat_with(ollama, ctx_size=5000).send("Hi")
    assert real_window(ollama) == 5000


async def test_ollamas_own_window_is_known_before_the_first_reply(ollama, small_model):
    ollama.create("bare", f"FROM {small_model}\nPARAMETER num_thread 1\n")
    chat = chat_on(Scripted(), parse_endpoint(f"{ollama.url}#bare"))
    assert (await chat.model.load()).window >= 2048


async def test_history_that_does_not_fit_is_dropped_by_chatui_alone(ollama):
    """Digits take a token each, so chatui's estimate is too low and Ollama has to refuse."""
    chat = chat_with(ollama, ctx_size=256, max_tokens=2)
    await chat.send("Hello there, my good friend. " * 15)
    await chat.send("7" * 180)
    assert chat.conversation.window.shortened
    with pytest.raises(ChatuiError, match="context length"):
        await chat.send("7" * 300)


@pytest.mark.parametrize("name", load_presets().good)
async def test_a_bundled_preset_works(ollama, name):
    chat = chat_with(ollama, max_tokens=2)
    chat.settings.adopt(load_presets().good[name])
    assert (await chat.send("Hi")).text


async def test_compact_works(ollama):
    chat = chat_with(ollama)
    for text in ("I am Ann.", "I live in Oslo."):
        await chat.send(text)
    assert (await chat.compact()).text


def test_its_models_are_found_at_ollama_host(ollama, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", ollama.host)
    assert parse_endpoint(f"{ollama.url}#polly:latest") in ollamas_models()
