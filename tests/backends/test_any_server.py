"""Servers that are busy, silent, behind a proxy, or that spell things in their own way."""

import json
import threading

import pytest

from chatui.backends.endpoint import parse_endpoint
from chatui.backends.remote import waiting
from chatui.backends.remote.connection import client_options
from chatui.conversation.context_window import dropped_count
from chatui.conversation.message import Message
from chatui.errors import ChatuiError, ReplyNotStarted
from chatui.protocol.messages import Notice
from chatui.protocol.tools import ToolCall
from tests.support.driver import running
from tests.support.encodings import put
from tests.support.program import chatui, chatui_json
from tests.support.scripted import Scripted
from tests.support.servers.canned import canned, chat_with, stream

HELLO = stream({"content": "Hello"})
ROUTED = [{"id": name, "owned_by": "llamacpp"} for name in "mn"]


def usage(**figures):
    return f"data: {json.dumps({'usage': figures})}\n\ndata: [DONE]\n\n"


def notices_of(chat):
    told = []
    chat.events.subscribe(lambda event: isinstance(event, Notice) and told.append(event.text))
    return told


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize(
    ("contents", "reasoning", "text"),
    [
        ([[{"type": "text", "text": "A"}, {"type": "text", "text": "B"}], "C"], "", "ABC"),
        ([[{"type": "thinking", "thinking": [{"text": "Hm"}]}], "A"], "Hm", "A"),
        (["Hm\n</th", "ink>", "\n\n", "A </think>"], "Hm", "A </think>"),
        (["Write `", "</think>` last"], "", "Write `</think>` last"),
        (["Use <th", "ink>x</think>"], "", "Use <think>x</think>"),
        (["```py\n", "cut('</think>')\n```"], "", "```py\ncut('</think>')\n```"),
        (["a </thi"], "", "a </thi"),
    ],
)
async def test_parts_are_joined_and_a_lone_closing_mark_ends_thinking(contents, reasoning, text):
    with canned(["m"], stream(*({"content": each} for each in contents))) as (url, _):
        reply = await chat_with(url).send("Hi")
    assert (reply.reasoning, reply.text) == (reasoning, text)


def test_plain_ask_prints_late_thinking_as_it_came_and_json_has_it_apart():
    reply = stream({"content": "Hm"}, {"content": "</think>\n\nA"})
    with canned(["m"], reply, reply) as (url, _):
        assert chatui("ask", url, "Hi").stdout == "Hm</think>\n\nA\n"
        result = chatui_json("ask", url, "Hi", "--json")
    assert (result["reasoning"], result["text"]) == ("Hm", "A")


async def test_the_chat_folds_away_text_that_turns_out_to_be_thinking():
    gate = threading.Event()
    body = [stream({"content": "Pondering"}, end="")[1], gate, stream({"content": "</think>A4"})[1]]
    with canned(["m"], (200, body)) as (url, _):
        async with running(Scripted(), model=parse_endpoint(url)) as user:
            await user.enter("Hi")
            await user.sees("Pondering")
            gate.set()
            await user.sees("Thought", "A4", "–/?")
            assert "Pondering" not in user.screen


@pytest.mark.parametrize("count", [str(10**400), "1" + "0" * 5000, "-5", '"9"'], ids=len)
async def test_an_absurd_count_is_left_out(count):
    end = usage(prompt_tokens=0, completion_tokens=0).replace("0", count)
    with canned(["m"], stream({"content": "A"}, {"content": "B"}, end=end)) as (url, _):
        figures = (await chat_with(url).send("Hi")).provenance.usage
    assert (figures.prompt_tokens, figures.completion_tokens) == (0, 2)


async def test_a_busy_server_is_tried_again_with_growing_pauses_and_then_given_up(monkeypatch):
    monkeypatch.setattr(waiting, "FIRST_PAUSE_S", 0.01)
    monkeypatch.setattr(waiting, "RETRY_S", 0.1)
    listings = [(503, "Loading model"), (200, '{"data": [{"id": "m"}]}')]
    refusals = [(503, "Full")] * 4 + [(429, "Later", {"Retry-After": "3600"})]
    pages = {"/v1/models": lambda: listings.pop(0) if listings[1:] else listings[0]}
    with canned([], (503, ""), (429, ""), HELLO, *refusals, pages=pages) as (url, bodies):
        told = notices_of(chat := chat_with(url))
        assert (await chat.send("Hi")).text == "Hello"
        assert [text.partition("HTTP ")[2][:3] for text in told] == [
            "503",
            "",
            "503",
            "",
            "429",
            "",
        ]
        for words, count in (("HTTP 503: Full", 7), ("HTTP 429: Later", 8)):
            with pytest.raises(ReplyNotStarted, match=words):
                await chat.send("Again")
            assert len(bodies) == count


def test_batch_waits_as_long_as_a_busy_server_asks(tmp_path):
    with canned(["m"], (429, "", {"Retry-After": "2"}), HELLO) as (url, _):
        result = chatui("batch", url, put(tmp_path / "in", '"Hi"'), "-o", tmp_path / "out")
    assert "is busy (HTTP 429). Trying again in 2 s, and for up to 60 s." in result.stderr
    assert json.loads((tmp_path / "out").read_text())["text"] == "Hello"


async def test_a_stalled_stream_is_reported_and_ended_only_by_the_setting(monkeypatch):
    monkeypatch.setattr(waiting, "SILENCE_S", 0.05)
    gate, never = threading.Event(), threading.Event()
    half = stream({"content": "Half"}, end="")[1]
    with canned(["m"], (200, [half, gate, HELLO[1]]), (200, [half, never])) as (url, _):
        chat = chat_with(url)
        chat.events.subscribe(
            lambda e: isinstance(e, Notice) and "sent nothing" in e.text and gate.set()
        )
        assert ((await chat.send("Hi")).text, gate.is_set()) == ("HalfHello", True)
        with pytest.raises(ChatuiError, match="sent nothing for 1 s"):
            await (chat := chat_with(url, server_timeout=1)).send("Hi")
        never.set()
    assert chat.conversation.messages[-1].text == "Half"


async def test_a_router_is_asked_about_the_model_by_name_and_again_for_the_menu():
    pages = {
        "/props?model=n": {"default_generation_settings": {"n_ctx": 777}},
        "/lora-adapters?model=n": [{"id": 0, "path": "/a/pirate.gguf"}],
    }
    with canned(ROUTED, HELLO, pages=pages) as (url, bodies):
        chat = chat_with(f"{url}#n", ctx_size=4096, repeat_last_n=-1)
        await chat.send("Hi")
        assert (chat.model.info.window, bodies[0]["repeat_last_n"]) == (777, 777)
        assert [file.name for file in chat.model.adapters.scan()] == ["pirate"]
        pages["/lora-adapters?model=n"] = []
        assert chat.model.adapters.scan() == []


async def test_lm_studio_gives_the_loaded_window_and_gets_its_own_name_for_the_penalty():
    loaded = [{"id": "m", "config": {"context_length": 2048}}]
    listed = {"models": [{"key": "m", "max_context_length": 99999, "loaded_instances": loaded}]}
    with canned(["m"], HELLO, pages={"/api/v1/models": listed}) as (url, bodies):
        await (chat := chat_with(url, repeat_penalty=1.5)).send("Hi")
    assert (chat.model.info.window, bodies[0]["repeat_penalty"]) == (2048, 1.5)


async def test_with_an_unknown_window_turns_leave_only_when_the_server_refuses():
    large = stream({"content": "A"}, end=usage(prompt_tokens=90_000))
    with canned(["m"], large, large, (400, "context length exceeded"), large) as (url, bodies):
        chat = chat_with(url)
        for text in ("word " * 90_000, "Two", "Three"):
            await chat.send(text)
    assert "doesn't say how large" in chat.model.info.notices[0]
    assert [len(body["messages"]) for body in bodies] == [2, 4, 6, 4]
    assert dropped_count(chat.conversation) == 2


async def test_a_proxy_that_applies_is_used_whatever_stale_settings_are_beside_it(monkeypatch):
    with canned(["m"], HELLO) as (url, _):
        monkeypatch.setenv("HTTP_PROXY", url.removesuffix("/v1"))
        monkeypatch.setenv("HTTPS_PROXY", "socks://stale")
        monkeypatch.setenv("SSL_CERT_FILE", "no such file")
        assert (await chat_with("http://server.test/v1").send("Hi")).text == "Hello"
    with pytest.raises(ReplyNotStarted, match="through the proxy in HTTP_PROXY"):
        await chat_with("http://server.test/v1").send("Hi")


def test_exempt_servers_get_no_proxy_and_a_bad_setting_that_applies_is_named(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks://stale")
    monkeypatch.setenv("NO_PROXY", "server.test, 192.0.2.0/24")
    for host in ("server.test:80", "192.0.2.7", "localhost"):
        assert client_options(f"http://{host}/v1")["proxy"] is None
    with pytest.raises(ChatuiError, match="ALL_PROXY"):
        client_options("http://other.test/v1")
    monkeypatch.setenv("SSL_CERT_FILE", "no such file")
    with pytest.raises(ChatuiError, match="SSL_CERT_FILE"):
        client_options("https://server.test/v1")


async def test_a_reply_is_made_up_after_a_result_only_once_the_server_has_refused_the_order():
    with canned(["m"], (400, "Roles must alternate"), HELLO) as (url, bodies):
        chat = chat_with(url)
        chat.conversation.append(Message(role="user"))
        chat.conversation.append(Message(role="assistant", calls=(ToolCall("c", "f", "{}"),)))
        chat.conversation.append(Message(role="tool", call_id="c"))
        assert (await chat.send("Next")).text == "Hello"
    assert [body["messages"][-2]["role"] for body in bodies] == ["tool", "assistant"]
