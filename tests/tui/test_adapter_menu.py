import threading
from contextlib import asynccontextmanager

import pytest

from chatui.library.adapters.library import AdapterLibrary
from chatui.protocol.messages import LoadAdapters, Prefill
from tests.support.driver import running
from tests.support.scripted import Scripted
from tests.support.weights.adapters import write_lora, write_vector


@pytest.fixture
def menu(tiny, tmp_path):
    folder = tmp_path / "adapters"
    write_lora(folder / "butler.gguf")
    write_lora(folder / "pirate.gguf")
    write_lora(folder / "wide [bold].gguf", width=128)
    write_vector(folder / "steer.gguf")

    @asynccontextmanager
    async def opened(backend):
        async with running(backend, model=tiny(), adapter_folders=[folder]) as user:
            await user.enter("Hi")
            await user.press("f3")
            await user.sees("[ ] butler")
            yield user

    return opened


def active(user):
    return [(a.name, a.scale, a.layers) for a in user.pane.chat.conversation.adapters]


async def test_one_key_regenerates_with_the_chosen_set_and_the_reply_shows_it(menu):
    backend = Scripted("Plain", "Arr")
    async with menu(backend) as user:
        await user.sees("LoRA rank 4", "Tiny 64", "control vector")
        await user.press("space", "down", "enter", "ctrl+r")
        await user.sees("Arr", "Tiny · pirate ×1.0", "│ pirate ×1.0 │")
        assert [adapter.name for adapter in backend.requests[1].dialogue.adapters] == ["pirate"]
        await user.press("shift+tab", "left")
        await user.sees("Plain")
        assert "Tiny · pirate" not in user.screen


async def test_scales_and_layers_are_set_by_arrows_and_by_typing(menu):
    async with menu(Scripted("Plain")) as user:
        await user.press("right", "right", "down", *"-0.75", "enter")
        await user.press("down", "l", *"2-2", "enter", "left")
        expected = [("butler", 1.2, None), ("pirate", -0.75, None), ("steer", 0.5, (2, 2))]
        await user.until(lambda: active(user) == expected)
        await user.press("1", "backspace", *"nan", "enter")
        await user.sees("A scale must be a number")
        await user.press("escape")
        assert active(user) == expected
        await user.press("n")
        await user.until(lambda: active(user) == [])


async def test_a_scale_whose_keys_arrive_together_is_taken_whole(menu):
    """As they do over a slow link."""
    async with menu(Scripted("Plain")) as user:
        user.key(*"0.5", "enter")
        await user.until(lambda: active(user) == [("butler", 0.5, None)])


async def test_enter_closes_the_menu_so_that_what_is_typed_next_is_a_message(menu):
    async with menu(backend := Scripted("Plain", "Indeed")) as user:
        user.key("enter", *"and", "enter")
        await user.sees("Indeed")
        dialogue = backend.requests[1].dialogue
        assert (dialogue.turns[-1].text, dialogue.adapters[0].name) == ("and", "butler")


async def test_one_that_does_not_fit_says_why_and_changes_nothing(menu):
    async with menu(Scripted("Plain")) as user:
        await user.press("space", "end", "enter")
        await user.sees("wide [bold] doesn't fit this model", "Tiny 128", "[x] butler")
        assert active(user) == [("butler", 1, None)]


async def test_a_file_that_appears_shows_up(menu, tmp_path):
    async with menu(Scripted("Plain")) as user:
        write_lora(tmp_path / "adapters/fresh.gguf")
        await user.sees("[ ] fresh")


async def test_an_adapter_can_be_picked_from_anywhere_and_unloaded(menu, tmp_path):
    path = write_lora(tmp_path / "far/away/found.gguf")
    backend = Scripted("Plain")
    async with menu(backend) as user:
        await user.press("a")
        await user.paste(f"{tmp_path}/fa")
        await user.press("enter", "end", *"nope", "enter")
        await user.sees("There is nothing at that path.")
        await user.press(*["backspace"] * 4, "a", "enter", "down", "down", "enter")
        await user.sees("[x] found")
        await user.press("u")
        await user.until(lambda: "found" not in user.screen)
        assert active(user) == []
        assert [c.unload for c in backend.chores if isinstance(c, LoadAdapters)][-1] == (str(path),)


async def test_tab_completes_a_path_whose_keys_arrive_with_it(menu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with menu(Scripted("Plain")) as user:
        await user.press("a")
        user.key(*"adapters/pi", "tab")
        await user.sees("adapters/pirate.gguf")


async def test_the_cursor_goes_to_an_added_adapter_that_is_slow_to_load(
    menu, tmp_path, monkeypatch
):
    path, loaded = write_lora(tmp_path / "far/found.gguf"), threading.Event()
    monkeypatch.setattr(AdapterLibrary, "loadable", lambda _, one, *__: loaded.wait(30) and one)
    async with menu(Scripted("Plain")) as user:
        await user.press("a")
        await user.paste(str(path)[:-6])
        await user.press("tab")
        assert user.app.focused.value == str(path)
        await user.press("enter")
        await user.sees("[ ] found")
        loaded.set()
        await user.sees("[x] found")
        await user.press("right")
        await user.until(lambda: active(user) != [("found", 1, None)])
        assert active(user) == [("found", 1.1, None)]


async def test_a_change_during_a_reply_is_read_ahead_once_the_reply_ends(menu):
    backend = Scripted()
    async with menu(backend) as user:
        await user.press("space", "escape")
        await user.sees("│ butler ×1.0 │")
        backend.put("Plain")
        backend.end()
        await user.until(lambda: isinstance(backend.chores[-1], Prefill))
        assert backend.chores[-1].dialogue.turns[-1].text == "Plain"
        assert user.pane.chat.conversation.messages[-1].provenance.adapters == ()


async def test_the_slash_command_sets_adds_and_clears(menu):
    async with menu(Scripted("Plain")) as user:
        await user.press("escape")
        for command, names in (
            ("pirate:0.5", ["pirate"]),
            ("+butler", ["pirate", "butler"]),
            ("none", []),
        ):
            await user.enter(f"/lora {command}")
            await user.until(lambda names=names: [name for name, *_ in active(user)] == names)
