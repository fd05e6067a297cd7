"""The model picker."""

import os
import re
import threading

import pytest

from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.hardware.footprint import Footprint
from chatui.settings.config import Config, config_path
from tests.support.driver import running
from tests.support.encodings import put
from tests.support.scripted import Scripted
from tests.support.weights import tiny_models
from tests.support.weights.adapters import write_lora


@pytest.fixture
def models(home, hub_cache, monkeypatch):
    monkeypatch.setattr("chatui.backends.local.probe._remembered_gpus", tuple)
    folder = home / "data/models"
    folder.mkdir(parents=True)
    tiny_models.write(folder / "first.gguf")
    tiny_models.write(folder / "second [b].gguf", "recurrent")
    return folder


def loaded(backend):
    return [os.path.basename(load.path).decode() for load in backend.loads]


async def test_with_no_model_the_picker_opens_and_the_choice_is_remembered(models):
    backend = Scripted("Hello")
    async with running(backend, model=None, size=(130, 40)) as user:
        await user.sees("first", "second [b]", "llama", "mamba", "4k", "yes", "Window 4,096")
        await user.press(*"mamba", "enter")
        await user.until(lambda: backend.loads)
        await user.say("Hi")
        await user.sees("Hello")
    assert ConversationStore.on_disk().models_used == [str(models / "second [b].gguf")]


async def test_a_switch_waits_for_the_reply_and_keeps_the_chat_and_each_models_settings(models):
    put(config_path(), '[models."second [b]"]\ntemp = 0.1\nctx_size = 512\n')
    backend = Scripted()
    async with running(backend, model=models / "first.gguf") as user:
        await user.enter(f"/lora {write_lora(models / 'pirate.gguf')}")
        await user.enter("Q1")
        await user.until(lambda: backend.requests)
        await user.press("f4")
        await user.sees("● first", "In use")
        assert "pirate" not in user.screen
        await user.press("down", "enter")
        await user.sees("after the current reply")
        assert loaded(backend) == ["first.gguf"]
        backend.put("A1")
        backend.end()
        await user.sees("can't take pirate")
        await user.enter("Q2")
        await user.until(lambda: len(backend.requests) == 2)
        backend.end()
        await user.enter("/model first")
        await user.sees("pirate ×1.0 │")
    request = backend.requests[1]
    assert [turn.text for turn in request.dialogue.turns] == ["Q1", "A1", "Q2"]
    assert (request.sampling.temp, request.dialogue.adapters) == (0.1, ())
    assert [load.settings.ctx_size for load in backend.loads] == [-1, 512, -1]


async def test_what_is_typed_straight_after_a_models_path_goes_to_that_model(models):
    backend = Scripted("Hello")
    async with running(backend, model=models / "first.gguf") as user:
        await user.paste(f"/model {models / 'second [b].gguf'}")
        user.key("enter", *"Hi", "enter")
        await user.sees("Hello")
    assert loaded(backend) == ["first.gguf", "second [b].gguf"]


async def test_a_failed_load_returns_to_the_picker_and_esc_to_the_last_model(models):
    backend = Scripted()
    async with running(backend, model=models / "first.gguf") as user:
        await user.sees("CPU")
        backend.load_failures.append(ChatuiError("Unknown architecture."))
        await user.enter("/model second [b]")
        await user.sees("Unknown architecture.", "Filter")
        await user.press("escape")
        await user.until(lambda: len(backend.loads) == 3)
    assert loaded(backend) == ["first.gguf", "second [b].gguf", "first.gguf"]


async def test_the_slash_command_completes_any_part_of_a_models_name(models):
    backend = Scripted()
    async with running(backend, model=models / "first.gguf") as user:
        await user.sees("CPU")
        await user.paste("/model ")
        await user.sees("▸first", "In use", "second [b]")
        await user.press(*"COND")
        await user.sees("▸second [b]")
        await user.press("enter")
        await user.until(lambda: len(backend.loads) == 2)
    assert loaded(backend) == ["first.gguf", "second [b].gguf"]


async def test_a_folder_is_added_and_a_bad_file_is_explained(models, tmp_path):
    put(tmp_path / "own/page.gguf", "<html>")
    async with running(Scripted(), model=None) as user:
        await user.sees("first")
        await user.enter(str(tmp_path / "own"))
        await user.sees("page", "can't be used")
        await user.press(*"page")
        await user.sees("web page")
        await user.press("enter", "escape")
        await user.enter("/lora")
        await user.sees("No model is chosen")
    assert Config().library.model_dirs == (str(tmp_path / "own"),)


async def test_after_adding_a_first_folder_enter_takes_its_model_and_no_download(models, tmp_path):
    backend = Scripted()
    folder = models.rename(tmp_path / "own")
    async with running(backend, model=None) as user:
        await user.sees("No models were found")
        await user.enter(str(folder))
        await user.sees("second [b]", "Window 4,096")
        await user.press("enter")
        await user.until(lambda: loaded(backend) == ["first.gguf"])


async def test_a_switch_marks_no_hidden_tab_as_having_a_new_reply(models):
    backend = Scripted()
    async with running(backend, model=models / "first.gguf") as user:
        await user.enter(f"/lora {write_lora(models / 'pirate.gguf')}")
        await user.sees("pirate ×1.0")
        await user.enter("/tab")
        await user.enter("/model second")
        await user.until(
            lambda: not any(pane.chat.conversation.adapters for pane in user.workspace.panes)
        )
        assert [tab.label.state for tab in user.workspace.tabs] == ["", ""]


async def test_a_suggestion_is_fetched_only_when_chosen_and_can_be_stopped(models, monkeypatch):
    asked, stopped = [], threading.Event()

    def download(name, report, folders):
        asked.append(name)
        try:
            for done in range(0, 10**9, 10**6):
                report("Downloading it", done, 10**9)
                stopped.wait(0.02)
        finally:
            stopped.set()

    monkeypatch.setattr("chatui.tui.screens.model_download.locate_source", download)
    for path in models.iterdir():
        path.unlink()
    async with running(Scripted(), model=None) as user:
        await user.sees("No models were found", "SmolLM2-360M", "8 GB RAM · thinks, sees, tools")
        await user.press("down")
        await user.sees("calls tools")
        assert not asked
        await user.press("enter")
        await user.sees("Downloading it", "of 1.0 GB", "MB/s", "left")
        await user.press("escape")
        await user.sees("What has arrived is kept")
        await user.until(stopped.is_set)
    assert asked == ["unsloth/Qwen3.5-2B-GGUF:Q4_K_M"]


async def test_a_path_is_completed_and_an_added_adapter_stays_listed(models, tmp_path):
    adapter, backend = write_lora(tmp_path / "far/away/voice.gguf"), Scripted()
    tiny_models.write(tmp_path / "far/third.gguf")
    async with running(backend, model=None) as user:
        await user.sees("first")
        await user.press("enter")
        await user.until(lambda: user.app.screen is user.main and backend.loads)
        await user.enter(f"/lora {adapter}")
        await user.sees("voice ×1.0")
        await user.enter("/lora none")
        await user.press("f4")
        await user.sees("first")
        await user.paste(str(tmp_path / "fa"))
        await user.press("tab", "t")
        await user.sees("↳ third.gguf")
        await user.press("enter")
        await user.until(lambda: loaded(backend)[-1] == "third.gguf")
        await user.press("f3")
        await user.sees("[ ] voice")


async def test_the_sides_of_a_blind_comparison_hold_two_models_and_are_named_at_the_pick(models):
    backend = Scripted("One", "Two")
    async with running(backend, model=models / "first.gguf", size=(100, 30)) as user:
        await user.sees("CPU")
        await user.press("f6")
        await user.enter("/model second")
        await user.sees("A · first", "B · second")
        await user.enter("/compare blind")
        await user.say("Which?")
        await user.sees("One", "Two")
        assert not re.search("first|second|Tiny", user.screen)
        await user.press("f3")
        await user.sees("would reveal the sides")
        await user.enter("/pick A")
        await user.sees("was first", "was second")
    assert loaded(backend) == ["first.gguf", "second [b].gguf"]


async def test_quitting_without_a_pick_leaves_the_conversation_its_own_model(models):
    backend = Scripted(ChatuiError("A fails."), "Two")
    async with running(backend, model=models / "first.gguf", size=(100, 30)) as user:
        await user.press("f6")
        await user.enter("/model second")
        await user.sees("A · first", "B · second")
        await user.say("Which?")
        await user.sees("Two")
    assert ConversationStore.on_disk().named("Which?").model == str(models / "first.gguf")


async def test_panes_get_their_own_models_back(models):
    async with running(Scripted("One", "Two"), model=models / "first.gguf") as user:
        await user.say("Q")
        await user.enter("/split")
        await user.enter("/model second")
        await user.until(lambda: "second" in user.pane.chat.model.name)
        await user.say("R")
    async with running(Scripted(), model=models / "second [b].gguf") as user:
        assert [pane.chat.model.name for pane in user.workspace.panes] == ["first", "second [b]"]


async def test_the_picker_offers_a_small_model_of_the_same_vocabulary_as_a_draft(
    models, monkeypatch
):
    monkeypatch.setattr(Footprint, "could_use", lambda own, other: own != other)
    async with running(backend := Scripted(), model=models / "first.gguf", size=(130, 40)) as user:
        await user.sees("CPU")
        await user.press("f4")
        await user.sees("can draft")
        await user.press("down", "ctrl+d")
        await user.until(lambda: len(backend.loads) == 2)
    assert backend.loads[1].draft.endswith(b"second [b].gguf")


async def test_a_draft_on_this_machine_is_offered_once(models, monkeypatch):
    monkeypatch.setattr(Footprint, "could_use", lambda own, other: own != other)
    tiny_models.write(models / "small.gguf", layers=2)
    backend = Scripted(parameters=2 * 10**9)
    async with running(backend, model=models / "first.gguf", flags={"cache_disk": 0}) as user:
        await user.sees("CPU")
        await user.app.workers.wait_for_complete()
        assert not user.pane.notice.display
    async with running(Scripted(parameters=2 * 10**9), model=models / "first.gguf") as user:
        await user.sees("/set model_draft small")
    async with running(Scripted(parameters=2 * 10**9), model=models / "first.gguf") as user:
        await user.sees("CPU")
        await user.app.workers.wait_for_complete()
        assert not user.pane.notice.display


async def test_a_gpu_that_the_build_cannot_use_is_mentioned_once(monkeypatch):
    monkeypatch.setattr("chatui.tui.commands.models.gpu_vendors", lambda: {"NVIDIA"})
    async with running(Scripted(finds_no_gpu=True)) as user:
        await user.sees("NVIDIA GPU", "chatui doctor")
    async with running(Scripted(finds_no_gpu=True)) as user:
        await user.sees("CPU")
        await user.app.workers.wait_for_complete()
        assert not user.pane.notice.display
