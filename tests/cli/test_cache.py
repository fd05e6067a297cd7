"""Converted adapters in `chatui cache`, and `ask --quick-swap`."""

import json

import pytest

from chatui.library.adapters.library import AdapterLibrary
from chatui.library.adapters.spec import AdapterSpec
from tests.support.program import chatui, chatui_json
from tests.support.weights.adapters import write_lora, write_peft
from tests.support.weights.tiny_models import WIDTH


@pytest.fixture
def convert(tiny, tmp_path):
    write_peft(tmp_path / "peft", {"model.layers.0.self_attn.q_proj": (WIDTH, WIDTH)})
    library = AdapterLibrary(tiny())
    return lambda: library.loadable(library.choose(AdapterSpec(str(tmp_path / "peft")))).path


def test_converted_adapters_are_listed(convert):
    path = convert()
    listed = chatui_json("cache", "--json")
    assert listed["adapters"] == [{"path": path, "bytes": listed["adapter_bytes"]}]
    assert "of converted adapters" in chatui("cache").stdout


def test_a_cleared_adapter_is_converted_again(convert):
    convert()
    assert chatui_json("cache", "--clear", "--json")["adapters"] == []
    convert()
    assert len(chatui_json("cache", "--json")["adapters"]) == 1


def test_ask_refuses_a_quick_swap_without_a_conversation(tiny):
    result = chatui("ask", tiny(), "Hi", "--quick-swap", "-n", "1")
    assert (result.returncode, "--quick-swap needs" in result.stderr) == (2, True)


@pytest.mark.parametrize("keep_alive", ["1m", "0"])
def test_ask_swaps_quickly_or_says_that_it_could_not(tiny, tmp_path, keep_alive):
    flags = ("--chat", "a", "-n", "2", "-c", "2048", "--json", "--keep-alive", keep_alive)
    chatui("ask", tiny(), "A question of some length. " * 30, *flags)
    lora = write_lora(tmp_path / "a.gguf")
    result = chatui("ask", tiny(), "More", "--lora", lora, "--quick-swap", *flags)
    has_borrowed = json.loads(result.stdout)["borrowed_tokens"] > 0
    is_warm = keep_alive != "0"
    assert (has_borrowed, "--quick-swap had no effect" in result.stderr) == (is_warm, not is_warm)
