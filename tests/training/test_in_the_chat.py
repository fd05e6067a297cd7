"""Getting and making an adapter from the menu. tests/models has the trainer itself."""

import sys

import pytest

from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.library.adapters.library import user_folder
from chatui.training import run
from tests.support.driver import running
from tests.support.encodings import put
from tests.support.rig import Rig
from tests.support.servers.hub import hub
from tests.support.terminal import terminal
from tests.support.weights import tiny_models
from tests.support.weights.adapters import write_lora, write_peft

STAND_IN = """
import json, os, shutil, sys, time
job, made, folder = json.loads(input()), os.environ["MADE"], sys.argv[-1]
shutil.copytree(made, folder, dirs_exist_ok=True)
state = {"run": job["run"], "steps": 2, "losses": [3], "held_out": {0: 4, 1: 2}, "best_step": 1}
print(json.dumps({"state": state}), flush=True)
while not os.path.exists(made + "/go"):
    time.sleep(0.02)
config = json.load(open(folder + "/adapter_config.json")) | {"lora_alpha": 3}
with open(folder + "/adapter_config.json", "w") as file:
    json.dump(config, file)
print(json.dumps({"state": state | {"losses": [3, 1], "is_finished": True}}))
"""


@pytest.fixture
def rig(tiny):
    return Rig(tiny())


def long_chat(store):
    conversation = store.new("mine")
    for number in range(9):
        conversation.append(Message(role="user", parts=from_text(f"Question {number}")))
        conversation.append(Message(role="assistant", parts=from_text("Answer")))
    return conversation


async def test_an_empty_menu_says_how_to_get_one_and_too_few_replies_how_to_make_more(rig, tiny):
    async with running(rig, model=tiny()) as user:
        await user.press("f3")
        await user.sees("another voice", "t train", "s search")
        await user.press("t")
        await user.sees("at least 8 replies")


async def test_the_chat_follows_a_run_and_is_then_offered_a_comparison(
    rig, tiny, tmp_path, monkeypatch
):
    shapes = {"model.layers.0.mlp.up_proj": (tiny_models.HIDDEN, tiny_models.WIDTH)}
    write_peft(tmp_path / "made", shapes, alora_invocation_tokens=rig.info.invocation)
    monkeypatch.setenv("MADE", str(tmp_path / "made"))
    monkeypatch.setattr("chatui.chat.training.require_extra", lambda: None)
    monkeypatch.setattr(run, "_TRAINER", (sys.executable, "-c", STAND_IN))
    put(user_folder() / "my-voice/notes.txt", "Mine")
    store = ConversationStore.on_disk()
    flags = {"max_tokens": 3}
    async with running(rig, long_chat(store), model=tiny(), store=store, flags=flags) as user:
        await user.press("f3", "t")
        await user.sees("Training my-voice-2: Step 1 of 2", "my-voice-2 ×1.0")
        await user.say("Still there?")
        assert user.pane.chat.conversation.messages[-1].provenance.adapters[0].name == "my-voice-2"
        (tmp_path / "made/go").touch()
        await user.sees("my-voice-2 is trained", "/compare")
        await user.pane.chat.adapters.refresh()
        await user.press("right")
        assert "changed on disk" not in user.screen
        await user.press("f3")
        await user.sees("instant, rank 4")
        await user.press("escape")
        await user.enter("/compare")
        await user.until(lambda: user.workspace.comparison)
        sides = user.workspace.comparison.comparison.sides
        assert [len(side.conversation.adapters) for side in sides] == [1, 0]


def test_the_menu_finds_the_models_adapters_on_hugging_face(tmp_path, monkeypatch):
    origin = {"general.base_model.0.repo_url": "https://huggingface.co/me/Tiny-Chat"}
    model = tiny_models.write(tmp_path / "tiny-chat-Q8_0.gguf", metadata=origin)
    weights = write_lora(tmp_path / ".hidden/a.gguf").read_bytes()
    repositories = {
        f"you/{name}": {"README.md": f"base_model:adapter:me/{base}".encode(), "a.gguf": weights}
        for name, base in (("voice", "Tiny-Chat"), ("other", "Other"))
    }
    with hub(repositories, tmp_path / "hub") as (env, _):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        with terminal("run", model) as user:
            user.sees("CPU")
            user.press("F3")
            user.sees("another voice")
            user.press("s")
            user.sees("you/voice", "7 downloads")
            assert "you/other" not in user.screen
            user.press("Enter")
            user.sees("[x] ")
