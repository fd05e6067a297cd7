"""A model in Ollama's store runs as its Modelfile says, in every front."""

import pytest

import chatui as api
from chatui.conversation.conversation import Conversation
from chatui.library.models.catalogue import catalogue
from chatui.library.models.locate import locate_source
from tests.support.chats import chat_on
from tests.support.program import chatui, chatui_json, rows_of
from tests.support.scripted import Scripted
from tests.support.servers.ollama import write_manifest
from tests.support.servers.serving import serving
from tests.support.weights.adapters import write_lora

SYSTEM = "You are a pirate."
PARAMETERS = {"temperature": 0, "num_predict": 8, "num_ctx": 512, "stop": ["zz"], "num_gpu": 3}


@pytest.fixture
def loras(tmp_path):
    return [write_lora(tmp_path / f"{seed}.gguf", seed) for seed in (1, 2)]


@pytest.fixture(autouse=True)
def store(user_home, tiny, loras):
    """`plain` is the older name for the same weights."""
    store = user_home / ".ollama/models"
    write_manifest(store, "plain", ("model", tiny()))
    adapters = [("adapter", lora) for lora in loras]
    layers = [("system", SYSTEM), ("params", PARAMETERS), ("template", "{{ .Prompt }}"), *adapters]
    write_manifest(store, "tuned", ("model", tiny()), *layers)
    return store


def ask(model, *flags):
    reply = chatui_json("ask", model, "Hi", "--json", "-t", 1, *flags)
    return reply["text"], reply["prompt_tokens"]


def test_every_front_gives_what_the_same_flags_would(tiny, loras, tmp_path):
    flags = ("--system-prompt", SYSTEM, "--temp", 0, "-n", 8)
    text, tokens = ask(tiny(), *flags, "--lora", loras[0], "--lora", loras[1])
    assert ask("tuned") == (text, tokens)
    assert ask("tuned", "--lora", "none") == ask(tiny(), *flags) != (text, tokens)
    (tmp_path / "in.jsonl").write_text('{"prompt": "Hi"}\n')
    chatui("batch", "tuned", tmp_path / "in.jsonl", "-o", tmp_path / "out.jsonl", "-t", 1)
    assert rows_of(tmp_path / "out.jsonl")[0]["text"] == text
    with api.Chat("tuned", threads=1) as chat:
        assert chat.send("Hi").text == text
    with serving("-t", 1) as server:
        messages = [{"role": "user", "content": "Hi"}]
        reply = server.openai().chat.completions.create(model="tuned", messages=messages)
    assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == (text, tokens)


def test_a_conversation_reopens_with_its_own_name():
    ask("tuned", "--chat", "kept")
    ask("plain", "-n", 1)
    assert SYSTEM in chatui("ask", "--chat", "kept", "Go on, please", "--dry-run").stdout


async def request_to(name, flags=None, system=""):
    backend = Scripted("Aye")
    await chat_on(backend, locate_source(name), flags, Conversation(system)).send("Hi")
    return backend.loads[0].settings, backend.requests[0]


async def test_the_window_and_the_stop_strings_apply():
    loading, request = await request_to("tuned")
    assert (loading.ctx_size, request.sampling.stop) == (512, ("zz",))


async def test_the_users_own_choices_win():
    loading, request = await request_to("tuned", {"ctx_size": 256, "temp": 0.8}, "Mine")
    assert (loading.ctx_size, request.sampling.temp, request.dialogue.system) == (256, 0.8, "Mine")


async def test_nothing_follows_a_switch_to_another_name_for_the_weights():
    backend = Scripted("Aye", "Yes")
    chat = chat_on(backend, locate_source("tuned"))
    await chat.send("Hi")
    chat.models.use(locate_source("plain"))
    await chat.send("Hi")
    seen = [(each.dialogue.system, len(each.dialogue.adapters)) for each in backend.requests]
    assert seen == [(SYSTEM, 2), ("", 0)]


def test_what_is_left_out_is_listed():
    rows = {row["name"]: row["left_out"] for row in chatui_json("models", "--json")}
    assert rows == {"plain:latest": [], "tuned:latest": ["template", "num_gpu"]}


def test_a_name_that_was_used_is_listed_once():
    used = [str(locate_source(name)) for name in ("plain", "tuned")]
    assert [file.name for file in catalogue([], used)] == ["plain:latest", "tuned:latest"]
