"""The remote backend, against a real llama-server and against canned responses."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatui import limits
from chatui.backends.endpoint import Endpoint, parse_endpoint
from chatui.conversation.context_window import dropped_count
from chatui.errors import ChatuiError, ReplyNotStarted, UsageError
from chatui.protocol.messages import Delta
from tests.support.chats import finish, settled, watched
from tests.support.driver import running
from tests.support.program import chatui, chatui_json
from tests.support.scripted import Scripted
from tests.support.servers import llama_server as support
from tests.support.servers.canned import SYSTEM, canned, chat_with, stream
from tests.support.servers.events import read_events
from tests.support.shared import shared

FRANCE = "What is the capital of France?"
KEY = "sk-a-secret-key"


@pytest.fixture(scope="module")
def served(small_model):
    paths = ",".join(str(shared(f"adapters/smollm2-135m/{n}.gguf")) for n in ("pirate", "butler"))
    arguments = ("-c", 256, "-np", 1, "--lora", paths, "--api-key", KEY)
    with support.llama_server(small_model, *arguments) as (url, _):
        yield f"{url}/v1"


@pytest.fixture
def server(served, monkeypatch):
    monkeypatch.setenv("CHATUI_API_KEY", KEY)
    return served


def test_ask_goes_on_with_a_saved_chat_reports_usage_and_never_stores_the_key(server, home):
    flags = ("--chat", "c", "--temp", "0", "-n", "10", "--json")
    first = chatui_json("ask", server, FRANCE, "-sys", SYSTEM, *flags, "--logprobs", "2")
    assert (first["text"], first["finish_reason"]) == ("The capital of France is Paris.", "stop")
    assert "".join(entry["token"] for entry in first["logprobs"]) == first["text"]
    second = chatui_json("ask", server, "And of Italy?", *flags, "--lora", "butler")
    assert "my lord" in second["text"]
    third = chatui_json("ask", server, "And of Spain?", *flags, "-n", "3")
    assert third["prompt_tokens"] > third["cached_tokens"] > second["prompt_tokens"]
    assert (third["completion_tokens"], third["finish_reason"]) == (3, "length")
    assert not any(KEY.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())
    for key, words in (("", "needs a key"), ("wrong", "refused the key")):
        assert words in chatui("ask", server, "Hi", env={"CHATUI_API_KEY": key}).stderr


async def test_the_menu_drives_the_servers_adapters_and_the_rest_is_unavailable(server):
    async with running(Scripted(), flags={"temp": 0}, size=(100, 60)) as user:
        await user.enter(f"/model {server}")
        await user.sees("SmolLM2-135M", "127.0.0.1")
        await user.enter(f"/system {SYSTEM}")
        await user.say(FRANCE)
        await user.press("f3")
        await user.sees("[ ] pirate", "[ ] butler", "n none")
        assert "unload" not in user.screen
        await user.press("space")
        await user.sees("[x] pirate")
        await user.press("r")
        await user.sees("Arr, matey! The capital of France is Paris. Yo ho ho!", "tok/s")
        await user.enter("/inspect")
        await user.sees("/inspect is unavailable")
        await user.press("f1")
        await user.sees("Unavailable with a server's model")
        assert user.pane.chat.conversation.messages[-1].provenance.adapters[0].name == "pirate"


async def test_whole_turns_leave_when_the_server_says_that_it_is_full(server):
    chat = chat_with(server, max_tokens=4, ctx_size=4096)
    await chat.send("My name is Ada.")
    await settled(chat, chat.pin, 0)
    for _ in range(4):
        reply = await chat.send("Many words follow here. " * 14)
    assert dropped_count(chat.conversation) in (2, 4, 6)
    assert reply.provenance.usage.prompt_tokens < 256
    with pytest.raises(ReplyNotStarted, match="context size"):
        await chat.send("word " * 400)


async def test_a_stop_and_a_dead_server_both_keep_the_partial_reply(small_model):
    with support.llama_server(small_model, "-c", 2048) as (url, process):
        chat = chat_with(url, logit_bias=["2-inf"])

        def after_some(do):
            return lambda event: isinstance(event, Delta) and event.written == 3 and do()

        reply = await watched(chat, after_some(chat.stop_reply), chat.send("Tell a story."))
        assert (bool(reply.text), reply.provenance.finish_reason) == (True, "cancelled")
        with pytest.raises(ChatuiError, match="connection"):
            await watched(chat, after_some(process.kill), chat.send("Another."))
    assert len(chat.conversation.messages) == 4
    assert chat.conversation.messages[-1].text
    with pytest.raises(ReplyNotStarted, match="Can't reach"):
        await chat.send("Hello?")


async def test_a_grammar_is_followed_and_a_bad_one_is_not_left_for_the_server_to_ignore(
    server, tmp_path
):
    chat = chat_with(server, grammar_file=str(path := tmp_path / "g"), max_tokens=9)
    path.write_text('root ::= "yes" | "no"')
    assert (await chat.send("Hi")).text in ("yes", "no")
    path.write_text('root ::= ("yes" | "no"')
    with pytest.raises(ReplyNotStarted, match="line 1"):
        await chat.send("Hi")


@pytest.mark.parametrize(
    "deltas",
    [
        [{"reasoning_content": "Hm"}, {"content": "A\u2028B"}],
        [{"reasoning": "Hm", "content": None}, {"content": "A\u2028B"}],
        [{"content": "<thi"}, {"content": "nk>Hm</think>A\u2028B"}],
    ],
)
def test_reasoning_is_streamed_as_each_server_spells_it(deltas):
    with canned(["a:1b", "b:latest"], stream(*deltas)) as (url, bodies):
        reply = finish(chat_with(f"{url}#b", top_k=5, reasoning="off").send, "Hi")
    assert (reply.reasoning, reply.text) == ("Hm", "A\u2028B")
    assert (bodies[0]["model"], bodies[0]["top_k"], "min_p" in bodies[0]) == ("b:latest", 5, False)
    assert bodies[0]["chat_template_kwargs"] == {"enable_thinking": False}


def test_of_several_models_one_must_be_named():
    with canned(["a", "b"]) as (url, _):
        assert chatui("models", url).stdout == f"{url}#a\n{url}#b\n"
        assert "#NAME: a, b" in chatui("ask", url, "Hi").stderr


async def test_the_picker_lists_a_servers_models():
    with canned(["first", "second"]) as (url, _):
        async with running(Scripted()) as user:
            await user.enter(f"/model {url}")
            await user.sees("first", "second", "served by")
            await user.press("down", "enter")
            await user.until(lambda: user.pane.chat.model.source == f"{url}#second")


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (stream({"content": "Half"}, end=""), "ended in mid-reply"),
        (stream({"content": "Half"}, end='data: {"error": {"message": "OOM"}}\n\n'), "OOM"),
        (stream({"content": "Half"}, end='error: {"message": "Old OOM"}\n\n'), "Old OOM"),
        (stream({"content": "Half"}, end="data: " + "x" * limits.EVENT), "limit is 16 MiB"),
        (stream({"content": "Half"}, end="data: <html>\n\n"), "stream from .* can't be read"),
        ((500, f"Bad key {KEY}"), "HTTP 500: Bad key …"),
    ],
    ids=["cut off", "error as data", "error line", "huge event", "not JSON", "status"],
)
def test_a_failure_is_named_without_the_key_and_what_came_is_kept(response, words, monkeypatch):
    monkeypatch.setenv("CHATUI_API_KEY", KEY)
    with canned(["m"], response) as (url, _), pytest.raises(ChatuiError, match=words):
        finish((chat := chat_with(url)).send, "Hi")
    assert [m.text for m in chat.conversation.messages] == (
        ["Hi", "Half"] if response[0] == 200 else []
    )


def test_addresses():
    assert (
        parse_endpoint("http://h:1")
        == parse_endpoint("http://h:1/v1/")
        == Endpoint("http://h:1/v1")
    )
    assert parse_endpoint("https://huggingface.co/a/b") is None
    for text in ("http://me:secret@h/v1", "http://h/v1?key=secret", "http://h:port/v1"):
        with pytest.raises(UsageError) as caught:
            parse_endpoint(text)
        assert "secret@" not in str(caught.value)


@given(
    st.lists(st.text(st.sampled_from("a: é\n\u2028"), min_size=1, max_size=6), max_size=4),
    st.sampled_from(["data", "error"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 9),
)
def test_events_are_the_same_however_the_bytes_arrive(texts, field, newline, size):
    lines = [f"{field}: {text}".replace("\n", f"\n{field}: ") + "\n: c\n\n" for text in texts]
    assert read_events("".join(lines).replace("\n", newline).encode(), size) == texts


async def test_a_server_gets_the_level_the_budget_and_the_templates_variables():
    flags = {"reasoning_effort": "low", "reasoning_budget": 9, "chat_template_kwargs": '{"a": 1}'}
    with canned(["m"], stream({"content": "A"})) as (url, bodies):
        await chat_with(url, **flags).send("Hi")
    sent = [
        bodies[0][k] for k in ("reasoning_effort", "thinking_token_budget", "chat_template_kwargs")
    ]
    assert sent == ["low", 9, {"a": 1}]
