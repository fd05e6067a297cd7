"""`chatui.Chat` and `chatui.AsyncChat`, on a real worker."""

import ast
import asyncio
import gc
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Literal

import psutil
import pytest

import chatui
from chatui.conversation.database.connection import default_path
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from tests.support.conversations import stored, texts
from tests.support.program import chatui_json, has_ended, posix_only, wait_until
from tests.support.servers.canned import canned, stream
from tests.support.weights.adapters import write_lora
from tests.support.weights.tiny_models import NEVER_ENDING

SHORT = {"max_tokens": 6, "seed": 1, "logit_bias": NEVER_ENDING}
ENDLESS = SHORT | {"max_tokens": -1}


def saved(name):
    return ConversationStore.on_disk().named(name)


def test_a_reply_has_the_text_that_it_streamed_and_the_fields_of_ask(tiny):
    with chatui.Chat(tiny(), **SHORT) as chat:
        reply = chat.send("Hi")
        assert "".join(reply) == reply.text == "".join(reply)
        fields = chatui_json("ask", tiny(), "Hi", "-n", "1", "--json")
        assert {name: getattr(reply, name) for name in fields} == reply.as_json()
    assert (reply.completion_tokens, reply.finish_reason) == (6, "length")
    assert [(m.role, m.text) for m in chat.messages] == [("user", "Hi"), ("assistant", reply.text)]


def test_a_chat_without_a_name_stores_nothing(tiny, home):
    with chatui.Chat(tiny(), **SHORT) as chat:
        chat.send("A heron's secret")
    assert not default_path().exists()
    assert not [p for p in home.rglob("*") if p.is_file() and b"heron" in p.read_bytes()]
    assert chatui_json("cache", "--json")["snapshots"] == []


def test_what_is_asked_happens_in_order_though_nothing_is_read(tiny, tmp_path):
    with chatui.Chat(tiny(), name="c", **SHORT) as chat:
        first = chat.send("One")
        chat.set(adapters=[write_lora(tmp_path / "pirate.gguf")], max_tokens=3)
        second = chat.send("Two")
    assert texts(saved("c")) == ["One", first.text, "Two", second.text]
    assert (first.completion_tokens, first.adapters) == (6, [])
    assert (second.completion_tokens, second.adapters[0]["name"]) == (3, "pirate")


def test_a_swap_at_the_end_of_a_script_is_not_read_again_by_its_next_run(tiny, tmp_path):
    pirate = write_lora(tmp_path / "pirate.gguf")
    with chatui.Chat(tiny(), name="c", **SHORT) as chat:
        first = chat.send("One " * 30)
        chat.set(adapters=[pirate])
    with chatui.Chat(tiny(), name="c", **SHORT) as chat:
        assert chat.send("Two").cached_tokens >= first.prompt_tokens + 6


def test_a_fact_is_recalled_once_it_has_left_the_window(small_model):
    filler = [f"Line {n} is about nothing much, and takes up some room." for n in range(60)]
    stored("My dog is called Biscuit.", "Noted.", *filler, name="c")
    with chatui.Chat(small_model, name="c", ctx_size=512, max_tokens=1) as chat:
        reply = chat.send("What is my dog called?")
    assert reply.dropped_messages > 0
    assert "Biscuit" in reply.recalled[0]["text"]


async def test_the_blocking_chat_works_inside_a_running_loop(tiny):
    with chatui.Chat(tiny(), **SHORT) as chat:
        assert chat.send("Hi").completion_tokens == 6


async def test_the_async_chat_streams_and_can_be_awaited(tiny):
    async with chatui.AsyncChat(tiny(), name="c", **SHORT) as chat:
        reply = chat.send("Hi")
        with pytest.raises(chatui.ChatuiError, match="await"):
            reply.text  # noqa: B018
        assert "".join([text async for text in reply]) == reply.text
        await chat.set(max_tokens=2)
        assert (await chat.regenerate()).completion_tokens == 2
    assert len(saved("c").messages.everything()) == 3


async def test_a_timeout_stops_the_reply_and_the_chat_goes_on(tiny):
    async with chatui.AsyncChat(tiny(), **ENDLESS) as chat:
        reply = chat.send("Hi")
        await anext(aiter(reply))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(reply, 0.01)
        await chat.set(max_tokens=1)
        assert (reply.finish_reason, bool(reply.text)) == ("cancelled", True)


def test_an_exception_keeps_the_partial_reply(tiny):
    def read_a_little():
        with chatui.Chat(tiny(), name="c", **ENDLESS) as chat:
            raise LookupError(next(iter(chat.send("Hi"))))

    with pytest.raises(LookupError) as raised:
        read_a_little()
    reply = saved("c").messages[1]
    assert reply.text.startswith(raised.value.args[0])
    assert reply.provenance.finish_reason == "cancelled"


@posix_only("sends Ctrl+C to a whole console")
def test_ctrl_c_keeps_the_partial_reply(tiny):
    program = f"""
import chatui, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
with chatui.Chat({str(tiny())!r}, name="c", **{ENDLESS!r}) as chat:
    reply = chat.send("Hi")
    print(ascii(next(iter(reply))), flush=True)
    reply.text
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], start_new_session=True, **pipes) as run:
        first_words = ast.literal_eval(run.stdout.readline().decode())
        os.killpg(run.pid, signal.SIGINT)
        assert run.stderr.read().endswith(b"KeyboardInterrupt\n")
    reply = saved("c").messages[1]
    assert reply.text.startswith(first_words)
    assert reply.provenance.finish_reason == "cancelled"


def untyped(value):
    return value


BAD = [
    ({"tmep": 0}, "tmep"),
    ({"temp": -1}, "temp"),
    ({"temp": "warm"}, "temp"),
    ({"ctx_size": 1.5}, "ctx_size"),
    ({"system": 3}, "system"),
    ({"name": " "}, "name"),
    ({"adapters": ["nowhere"]}, "nowhere"),
    ({"adapters": [3]}, "adapters"),
    ({"tools": untyped}, "tools"),
    ({"tools": [untyped]}, "untyped.*value"),
    ({"knowledge": "nowhere"}, "nowhere"),
    ({"json_schema": {"type": {1, 2}}}, "json_schema"),
    ({"model": "nowhere.gguf"}, "nowhere.gguf"),
    ({"model": None}, "model"),
    ({"model": __file__}, "test_chat.py"),
]


@pytest.mark.parametrize(("bad", "named"), BAD)
def test_a_wrong_argument_is_named_and_nothing_is_stored(tiny, bad, named):
    with pytest.raises(chatui.ChatuiError, match=named):
        chatui.Chat(**{"model": tiny(), "name": "c", "system": "New"} | bad)
    assert not ConversationStore.on_disk().listings()


def test_a_wrong_change_changes_nothing(tiny):
    with chatui.Chat(tiny(), name="c", system="Old", **SHORT) as chat:
        for bad, named in BAD:
            with pytest.raises(chatui.ChatuiError, match=named):
                chat.set(**{"system": "New", "max_tokens": 1} | bad)
        assert chat.send("Hi").completion_tokens == 6
    assert saved("c").system == "Old"


def test_a_wrong_message_is_refused_and_the_chat_goes_on(tiny):
    with chatui.Chat(tiny(), name="c", ctx_size=256, **SHORT) as chat:
        for arguments, named in [
            ({"text": None}, "text"),
            ({"text": " "}, "text"),
            ({"text": "Hi", "attach": ["nowhere.txt"]}, "nowhere.txt"),
            ({"text": "Hi", "logprobs": 999}, "logprobs"),
            ({"text": "word " * 999}, "256"),
        ]:
            with pytest.raises(chatui.ChatuiError, match=named):
                chat.send(**arguments).as_json()
        reply = chat.send("Hi")
    assert texts(saved("c")) == ["Hi", reply.text]
    with pytest.raises(chatui.ChatuiError, match="closed"):
        chat.send("Hi")


def test_a_failure_that_nothing_has_read_is_raised_on_closing(tiny):
    chat = chatui.Chat(tiny(), ctx_size=256)
    chat.send("word " * 999)
    with pytest.raises(chatui.ChatuiError, match="256"):
        chat.close()


def calling(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return stream({"tool_calls": [{"index": 0, "id": "c1", "function": function}]})


def stock(item: Literal["nails", "hinges"], shelf: int = 1) -> dict:
    """How many there are."""
    return {"count": {"hinges": 8}[item], "shelf": shelf}


async def later(item: str) -> str:
    await asyncio.sleep(0)
    return item.upper()


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (calling("stock", item="hinges"), '{"count":8,"shelf":1}'),
        (calling("later", item="hinges"), "HINGES"),
        (calling("stock", item="nails"), "Error: KeyError: 'nails'"),
        (calling("stock", item="bolts"), "Error: stock can't take those arguments"),
    ],
    ids=["plain", "async", "raising", "wrong argument"],
)
def test_the_model_gets_what_a_function_gave(call, result):
    with (
        canned(["m"], call, stream({"content": "Done"})) as (url, bodies),
        chatui.Chat(url, tools=[stock, later]) as chat,
    ):
        reply = chat.send("How many?")
    assert bodies[1]["messages"][-1]["content"].startswith(result)
    assert reply.tool_calls[0]["result"].startswith(result)
    assert reply.text == "Done"


def test_a_functions_annotations_are_its_schema():
    with (
        canned(["m"], stream({"content": "Done"})) as (url, bodies),
        chatui.Chat(url, tools=[stock]) as chat,
    ):
        chat.send("How many?")
    assert bodies[0]["tools"][0]["function"] == {
        "name": "stock",
        "description": "How many there are.",
        "parameters": {
            "type": "object",
            "properties": {"item": {"enum": ["hinges", "nails"]}, "shelf": {"type": "integer"}},
            "required": ["item"],
        },
    }


def test_a_reply_that_is_cancelled_before_it_begins_reads_as_cancelled(tiny):
    with chatui.Chat(tiny(), **ENDLESS) as chat:
        first, second = chat.send("One"), chat.send("Two")
        second.cancel()
        first.cancel()
        assert (list(second), second.text, second.finish_reason) == ([], "", "cancelled")


def test_a_message_that_an_exception_leaves_waiting_becomes_the_draft(tiny):
    with suppress(LookupError), chatui.Chat(tiny(), name="c", **ENDLESS) as chat:
        next(iter(chat.send("One")))
        chat.send("Two")
        raise LookupError
    assert saved("c").draft == from_text("Two")


def test_adapters_that_are_switched_off_do_not_come_back_with_their_model(tiny, tmp_path):
    with chatui.Chat(tiny(), adapters=[write_lora(tmp_path / "a.gguf")], **SHORT) as chat:
        chat.set(model=tiny("sliding"), adapters=[])
        chat.set(model=tiny())
        assert chat.send("Hi").adapters == []


def test_a_forgotten_chat_frees_its_model(tiny):
    before = set(psutil.Process().children())
    reply = chatui.Chat(tiny(), **SHORT, keep_alive=0.1).send("Hi")
    (worker,) = set(psutil.Process().children()) - before
    assert reply.completion_tokens == 6
    del reply
    gc.collect()
    assert wait_until(lambda: has_ended(worker))
