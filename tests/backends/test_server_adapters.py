"""Adapters and thinking on other servers. vLLM is canned from its source, and serve is real."""

import pytest

from chatui.completion.request import request_for
from chatui.errors import ReplyNotStarted
from chatui.library.adapters.spec import parse_spec
from chatui.protocol.dialogue import Turn
from chatui.protocol.tools import ToolCall
from tests.support.program import chatui_json
from tests.support.servers.canned import canned, chat_with, stream
from tests.support.servers.serving import serving
from tests.support.weights.adapters import write_lora

HELLO = stream({"content": "Hello"})
VLLM = [
    {"id": "base", "owned_by": "vllm", "parent": None, "max_model_len": 999},
    {"id": "org/sql", "owned_by": "vllm", "parent": "base", "max_model_len": None},
    {"id": "poet", "owned_by": "vllm", "parent": "base", "max_model_len": None},
]


async def to_vllm(*specs):
    with canned(VLLM, HELLO) as (url, bodies):
        chat = chat_with(url)
        await chat.adapters.replace(list(map(parse_spec, specs)))
        await chat.send("Hi")
    return chat.model.info.window, bodies[0]["model"]


async def test_vllm_is_asked_for_an_adapter_as_the_model():
    assert (await to_vllm(), await to_vllm("org/sql")) == ((999, "base"), (999, "org/sql"))


@pytest.mark.parametrize(
    ("specs", "cause"), [(["poet:0.5"], "poet is at 0.5"), (["poet", "org/sql"], "poet, org/sql")]
)
async def test_what_vllm_cannot_do_is_refused_by_name(specs, cause):
    with pytest.raises(ReplyNotStarted, match=cause):
        await to_vllm(*specs)


def test_chatui_serves_adapters_apply_at_their_scale(tiny, tmp_path):
    lora = write_lora(tmp_path / "pirate.gguf")

    def reply(model, *flags):
        return chatui_json("ask", model, "Hi", "--temp", 0, "-n", 8, "--json", *flags)["text"]

    with serving(tiny(), "--lora", lora, "-t", 1) as server:
        served = reply(server.url, "--lora", "pirate:3")
        assert served != reply(server.url)
    assert served == reply(tiny(), "--lora", f"{lora}:3", "-t", 1)


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content"])
async def test_the_thinking_of_a_tool_round_goes_back_under_the_key_that_it_came_in(key):
    turns = [
        Turn("", "user", "One"),
        Turn("", "assistant", "1", "An old thought"),
        Turn("", "user", "Two"),
        Turn("", "assistant", "", "A plan", calls=(ToolCall("c", "add", "{}"),)),
        Turn("", "tool", "2", call_id="c"),
    ]
    with canned(["m"], stream({key: "Hm"}, {"content": "A"}), HELLO) as (url, bodies):
        await (chat := chat_with(url)).send("Hi")
        _ = [event async for event in chat.model.backend.request(request_for(turns, {}))]
    assert [each[key] for each in bodies[1]["messages"] if key in each] == ["A plan"]


async def test_llama_server_keeps_its_own_sampling_unless_the_user_sets_another():
    own = {"params": {"temperature": 0.20000000298, "top_p": 0.5}}
    pages = {"/props?model=m": {"default_generation_settings": own}}
    with canned([{"id": "m", "owned_by": "llamacpp"}], HELLO, pages=pages) as (url, bodies):
        await chat_with(url, temp=0.8).send("Hi")
    assert (bodies[0]["temperature"], "top_p" in bodies[0]) == (0.8, False)
