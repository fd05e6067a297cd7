"""Which model a conversation gets, and with which adapters."""

from pathlib import Path

import pytest

from chatui.backends.endpoint import parse_endpoint
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.protocol.capabilities import Capability
from tests.support.chats import pool_on
from tests.support.conversations import stored
from tests.support.driver import running
from tests.support.program import chatui, chatui_json
from tests.support.scripted import Scripted
from tests.support.weights.adapters import write_lora


def test_a_model_is_handed_out_by_name_and_states_what_it_can_do():
    models = pool_on(backend := Scripted())
    file, served = models.get(Path("a.gguf")), models.get(parse_endpoint("http://127.0.0.1:1"))
    assert (models.get(Path("a.gguf").absolute()), backend.loads) == (file, [])
    assert [model.can(Capability.SCORE) for model in (file, served)] == [True, False]
    with pytest.raises(ChatuiError, match="Inspecting is unavailable"):
        served.require(Capability.SCORE, "Inspecting")


def test_model_always_wins_and_each_model_gets_its_own_adapters_back(tiny, tmp_path):
    def ask(model, *options):
        result = chatui("ask", model, "Hi", "--chat", "c", "-n", "1", *options)
        exported = chatui_json("export", "c", "--format", "json")
        assert (result.returncode, exported["model"]) == (0, str(model))
        used = exported["tree"][-1]["provenance"]["adapters"]
        return [(adapter["name"], adapter["scale"]) for adapter in used], result.stderr

    first, other = tiny(), tiny("recurrent")
    assert ask(first, "--lora", f"{write_lora(tmp_path / 'voice.gguf')}:0.5")[0] == [("voice", 0.5)]
    adapters, said = ask(other)
    assert (adapters, "can't take voice" in said) == ([], True)
    assert ask(other, "--lora", "none") == ([], "")
    assert ask(first) == ([("voice", 0.5)], "")


async def test_opening_a_conversation_switches_no_model_and_names_its_own():
    store, backend = ConversationStore.on_disk(), Scripted("Reply")
    conversation = stored("Q", "A", store=store)
    conversation.note_model("http://127.0.0.1:1/v1")
    async with running(backend, store=store, size=(100, 24)) as user:
        await user.sees("CPU")
        user.workspace.open(conversation)
        await user.sees("Last answered by http://127.0.0.1:1/v1")
        await user.say("More")
    assert (conversation.messages[-1].text, len(backend.loads)) == ("Reply", 1)
