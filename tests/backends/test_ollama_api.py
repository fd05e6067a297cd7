"""Ollama as a server, against canned responses. tests/models/test_ollama.py has the real one."""

import json

import pytest

from chatui.backends.endpoint import Endpoint, ollama_endpoint, parse_endpoint
from chatui.backends.remote.server import ollamas_models
from chatui.chat.opening import start_model
from chatui.completion.request import request_for
from chatui.conversation.conversation import Conversation
from chatui.errors import ChatuiError, ReplyNotStarted
from chatui.protocol.dialogue import Turn
from chatui.protocol.media import Embedded
from chatui.protocol.messages import Notice
from chatui.protocol.tools import ToolCall
from tests.support.chats import chat_on, watched
from tests.support.driver import running
from tests.support.program import chatui
from tests.support.scripted import Scripted
from tests.support.servers.canned import OLLAMA, canned, chat_with, ollama_stream
from tests.support.servers.ollama import free_port

HELLO = ollama_stream({"content": "Hel\u2028"}, {"content": "lo"}, prompt_eval_count=9)
FACTS = {"general.architecture": "llama", "llama.context_length": 32768}
PARAMETERS = 'num_ctx  2048\nstop  "a \\"b"\nstop  "c"\ntemperature  0.2\ntop_k  7\nuse_mmap  true'


def showing(**shown):
    return OLLAMA | {"/api/show": {"details": {}, "model_info": FACTS, **shown}}


async def sent(pages=OLLAMA, **flags):
    with canned(["m"], HELLO, pages=pages) as (url, bodies):
        chat = chat_on(Scripted(), parse_endpoint(url), flags)
        assert (await chat.send("Hi")).text == "Hel\u2028lo"
    return chat.model.info, bodies[0]


async def test_the_modelfiles_parameters_are_defaults_that_the_user_can_replace():
    info, body = await sent(showing(parameters=PARAMETERS), top_k=40)
    assert (body["options"]["temperature"], body["options"]["top_k"]) == (0.2, 40)
    assert (info.window, info.sampling["stop"]) == (2048, ('a "b', "c"))


@pytest.mark.parametrize(("asked", "given"), [(8192, 8192), (0, 32768), (99999, 32768)])
async def test_ctx_size_sets_the_real_window(asked, given):
    info, body = await sent(showing(parameters=PARAMETERS), ctx_size=asked)
    assert (info.window, body["options"]["num_ctx"]) == (given, given)


async def test_a_reopened_conversation_gets_its_window_back():
    with canned(["m"], HELLO, pages=showing()) as (url, bodies):
        conversation = Conversation()
        conversation.note_model(url, 8192)
        start_model(chat := chat_on(Scripted(), conversation=conversation), parse_endpoint(url))
        await chat.send("Hi")
    assert bodies[0]["options"]["num_ctx"] == 8192


async def test_ollamas_own_window_is_known_before_the_first_reply():
    with canned(["m"], pages=showing()) as (url, _):
        assert (await chat_with(url).model.load()).window == 4096


async def test_ollama_may_drop_nothing():
    _, body = await sent()
    assert (body["truncate"], body["shift"]) == (False, False)


@pytest.mark.parametrize(
    ("flags", "think"),
    [({}, None), ({"reasoning": "off"}, False), ({"reasoning_effort": "low"}, "low")],
)
async def test_thinking_is_switched_in_ollamas_way(flags, think):
    assert (await sent(**flags))[1].get("think") == think


@pytest.mark.parametrize("flags", [{"reasoning_budget": 9}, {"xtc_probability": 0.5}])
async def test_what_ollama_would_ignore_is_refused(flags):
    with pytest.raises(ReplyNotStarted, match=f"no {next(iter(flags))}"):
        await sent(**flags)


async def test_dry_is_left_out_with_a_notice():
    heard = []
    with canned(["m"], HELLO, pages=OLLAMA) as (url, _):
        chat = chat_with(url, dry_multiplier=0.8)
        await watched(chat, heard.append, chat.send("Hi"))
    assert any(isinstance(event, Notice) and "DRY" in event.text for event in heard)


async def test_a_tool_round_goes_both_ways_in_ollamas_shape():
    calls = [{"function": {"name": "add", "arguments": {"a": n}}} for n in (2, 3)]
    turns = [
        Turn("", "user", "[a] Hi", media=(Embedded(0, 3, "audio", "a", b"fLaC"),)),
        Turn("", "assistant", "", "A plan", calls=(ToolCall("c", "add", '{"a": 1}'),)),
        Turn("", "tool", "1", call_id="c"),
    ]
    with canned(["m"], ollama_stream({"tool_calls": calls}), pages=OLLAMA) as (url, bodies):
        backend = chat_with(url).model.backend
        *_, finished = [event async for event in backend.request(request_for(turns, {}))]
    question, reply, result = bodies[0]["messages"]
    assert question == {"role": "user", "content": " Hi", "images": ["ZkxhQw=="]}
    assert reply["tool_calls"][0]["function"]["arguments"] == {"a": 1}
    assert (reply["thinking"], result["tool_name"]) == ("A plan", "add")
    assert [call.values() for call in finished.calls] == [{"a": 2}, {"a": 3}]


async def test_an_error_in_mid_reply_is_reported():
    broken = HELLO[1].partition("\n")[0] + "\n" + json.dumps({"error": "the runner died"})
    server = canned(["m"], (200, broken), pages=OLLAMA)
    with server as (url, _), pytest.raises(ChatuiError, match="the runner died"):
        await chat_with(url).send("Hi")


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("box", "http://box:11434/v1"),
        (":99", "http://127.0.0.1:99/v1"),
        ('"0.0.0.0"', "http://127.0.0.1:11434/v1"),
        ("::", "http://[::1]:11434/v1"),
        ("[::]:99", "http://[::1]:99/v1"),
        ("https://box/ollama/", "https://box/ollama/v1"),
        ("box:port", None),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert ollama_endpoint() == (url and Endpoint(url))


async def test_the_picker_lists_the_models_at_ollama_host(monkeypatch):
    with canned(["far:8b"]) as (url, _):
        monkeypatch.setenv("OLLAMA_HOST", url)
        async with running(Scripted(), model=None, size=(130, 40)) as user:
            await user.sees("far:8b", "served by")


def test_a_server_that_is_down_gets_one_line_with_the_way_out(monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", host := f"127.0.0.1:{free_port()}")
    assert ollamas_models() == []
    (line,) = chatui("ask", f"http://{host}/v1#m", "Hi").stderr.splitlines()
    assert "`ollama serve`" in line
