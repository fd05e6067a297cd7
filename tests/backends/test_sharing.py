"""One engine for a user's commands: real processes, on tiny models."""

import asyncio
import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psutil
import pytest

from chatui.backends.local import engines
from chatui.backends.local.backend import LocalBackend
from chatui.backends.local.shared_worker import SharedWorker
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError, EngineUnavailable, UsageError
from chatui.files import kv_folder
from chatui.hardware.memory import Memory
from chatui.protocol.messages import Delta
from chatui.protocol.sharing import records
from chatui.settings import Loading, resolve
from tests.support.chats import chat_on, watched
from tests.support.encodings import put
from tests.support.program import CHATUI, chatui, chatui_json, has_ended, posix_only, wait_until
from tests.support.weights import tiny_models
from tests.support.weights.adapters import write_lora
from tests.support.weights.tiny_models import NEVER_ENDING

pytestmark = posix_only("has no signals to stop a process with")
ENDLESS = [part for bias in NEVER_ENDING for part in ("--logit-bias", bias)]
LONG = "Many words to read. " * 20


def ask(model, *flags, **options):
    return chatui_json("ask", model, LONG, "-n", 4, "--temp", 0, "--json", *flags, **options)


def pids():
    return [record.pid for record, _ in engines.running()]


def clients():
    return sum(status.clients for _, status in engines.running())


@contextmanager
def asking(model, *flags):
    command = list(map(str, [CHATUI, "ask", model, *ENDLESS, *flags]))
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def open_chat(tiny):
    """Each is a client of its own."""
    with ExitStack() as stack:

        def build(model=None, **flags):
            backend = stack.enter_context(closing(LocalBackend()))
            flags = {"logit_bias": NEVER_ENDING, "max_tokens": 4, "temp": 0} | flags
            return chat_on(backend, model or tiny(), flags)

        yield build


def test_a_second_command_finds_the_model_warm_and_stop_saves_its_cache(tiny, home):
    first, second = ask(tiny()), ask(tiny())
    assert (first["cached_tokens"], second["cached_tokens"]) == (0, first["prompt_tokens"] - 1)
    (listed,) = chatui_json("ps", "--json")
    assert (listed["model"], listed["device"], listed["clients"]) == ("attention", "CPU", 0)
    assert 240 < listed["seconds_left"] <= 300
    assert f"5 min  {listed['pid']}" in chatui("ps").stdout

    engine, (record,) = psutil.Process(listed["pid"]), records()
    assert {each.family for each in engine.net_connections("all")} == {socket.AF_UNIX}
    for folder in (Path(record.address).parent, home / "engines"):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    assert "No loaded model is called other" in chatui("stop", "other").stderr
    assert "is not loaded" in chatui("stop", tiny("hybrid")).stderr
    assert "Stopped attention" in chatui("stop", "attention").stderr
    wait_until(lambda: has_ended(engine))
    assert (chatui_json("ps", "--json"), Path(record.address).parent.exists()) == ([], False)
    assert ask(tiny())["cached_tokens"] == second["cached_tokens"]


def test_commands_that_start_at_once_get_one_engine_and_the_replies_they_would_alone(tiny):
    flags = ("-n", 6, "--temp", 0, "--json", "--logprobs", 0)
    with ExitStack() as stack:
        running = [stack.enter_context(asking(tiny(), f"Say {n % 2}", *flags)) for n in range(6)]
        replies = [json.loads(process.communicate()[0]) for process in running]
    assert len(pids()) == 1
    for number in range(2):
        alone = chatui_json("ask", tiny(), f"Say {number}", *ENDLESS, *flags, "--no-cache")
        expected = pytest.approx([each["logprob"] for each in alone["logprobs"]], abs=0.01)
        for reply in replies[number::2]:
            assert [each["logprob"] for each in reply["logprobs"]] == expected


@pytest.mark.parametrize(
    ("value", "seconds"), [("30s", 30), ("2h", 7200), (0, 0), (-1, float("inf")), ("90", 90)]
)
def test_keep_alive_is_a_duration(value, seconds):
    assert resolve(Loading, {"keep_alive": value}).keep_alive_s == seconds
    with pytest.raises(UsageError, match="must be a duration, not soon"):
        Loading(keep_alive="soon")


@pytest.mark.parametrize("flags", [("--keep-alive", 0), ("--no-cache",)])
def test_no_engine_stays_when_none_is_wanted(tiny, flags):
    ask(tiny(), *flags)
    assert records() == []


def test_no_cache_neither_reads_from_a_shared_engine_nor_leaves_anything_there(tiny):
    ask(tiny())
    assert ask(tiny(), "--no-cache")["cached_tokens"] == 0
    ask(tiny(), "--no-cache", "--system-prompt", LONG)
    assert ask(tiny(), "--system-prompt", LONG)["cached_tokens"] < 10


@pytest.mark.parametrize("reason", ["time", "model", "home"])
async def test_an_idle_engine_leaves(open_chat, tmp_path, home, reason):
    model = tiny_models.write(tmp_path / "own.gguf")
    chat = open_chat(model, keep_alive="0.1s" if reason == "time" else -1)
    await chat.send(LONG)
    engine = psutil.Process(*pids())
    if reason == "model":
        model.unlink()
    elif reason == "home":
        shutil.rmtree(home)
    await asyncio.sleep(0.7)
    assert not has_ended(engine), "it still has a client"
    chat.model.backend.close()
    wait_until(lambda: has_ended(engine))
    assert reason != "time" or kv_folder.listing()
    assert home.exists() == (reason != "home")


@pytest.mark.parametrize("flags", [{}, {"cache_disk": 0}])
async def test_an_idle_engine_gives_way_only_when_its_memory_is_needed(
    open_chat, tiny, monkeypatch, flags
):
    busy, idle = open_chat(tiny("sliding")), open_chat(tiny("recurrent"))
    await asyncio.gather(busy.model.load(), idle.model.load())
    idle.model.backend.close()
    await open_chat(tiny("hybrid"), cache_disk=0).model.load()
    assert len(pids()) == 2
    monkeypatch.setattr(engines, "usable_memory", lambda: Memory(1000, 10**9))
    await open_chat(**flags).model.load()
    assert {record.model for record in records()} - {"attention"} == {"sliding"}


async def test_each_client_has_its_own_window_and_other_loading_settings_get_another_engine(
    open_chat,
):
    await open_chat().model.load()
    small = open_chat(ctx_size=256)
    for _ in range(3):
        reply = await small.send("A few words to read. " * 4)
    assert (small.model.info.window, len(pids())) == (256, 1)
    assert reply.provenance.usage.prompt_tokens < 256
    for count, flags in enumerate([{"ctx_size": 8192}, {"flash_attn": "on"}, {"parallel": 2}], 2):
        info = await open_chat(**flags).model.load()
        assert len(pids()) == count
        assert all(getattr(info, name, value) == value for name, value in flags.items())


def test_a_commands_own_template_and_folder_apply(tiny, tmp_path):
    plain = ask(tiny(), "--logprobs", 0)
    put(tmp_path / "here/own.jinja", "{{ messages[-1].content[:5] }}")
    write_lora(tmp_path / "here/own.gguf")
    assert (
        ask(tiny(), "--chat-template-file", "own.jinja", cwd=tmp_path / "here")["prompt_tokens"] < 9
    )
    adapted = ask(tiny(), "--lora", "own.gguf", "--logprobs", 0, cwd=tmp_path / "here")
    assert adapted["logprobs"] != plain["logprobs"]
    assert len(pids()) == 1


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
async def test_a_client_that_dies_or_hangs_costs_the_others_nothing(open_chat, tiny, how):
    chat = open_chat(max_tokens=400)
    await chat.model.load()
    with asking(tiny(), "Hi") as other:
        other.stdout.read(1)

        def end_it(event):
            if isinstance(event, Delta) and event.written == 1:
                other.send_signal(how)

        reply = await watched(chat, end_it, chat.send("Hello"))
        assert reply.provenance.usage.completion_tokens == 400
    wait_until(lambda: clients() == 1)
    engine = psutil.Process(*pids())
    wait_until(lambda: engine.cpu_percent(0.2) < 20)


@pytest.mark.parametrize(
    ("how", "words"),
    [(signal.SIGKILL, "unexpectedly"), (signal.SIGSEGV, "Segm"), (signal.SIGTERM, "was stopped")],
)
async def test_the_engines_end_is_told_to_each_client_and_loses_no_text(open_chat, how, words):
    chats, writing = [open_chat(max_tokens=-1) for _ in range(2)], set()

    async def write(chat):
        def end_it(event):
            if isinstance(event, Delta) and event.text and chat not in writing:
                writing.add(chat)
                if len(writing) == 2:
                    os.kill(chat.model.backend.worker.pid, how)

        with pytest.raises(EngineUnavailable, match=words):
            await watched(chat, end_it, chat.send("Hi"))
        assert chat.conversation.messages[-1].text
        chat.settings.shared.flags["max_tokens"] = 3
        return await chat.send("Again")

    replies = await asyncio.gather(*map(write, chats))
    assert [reply.provenance.usage.completion_tokens for reply in replies] == [3, 3]
    assert len(pids()) == 1


@pytest.mark.parametrize("state", ["killed", "stopped", "without its socket", "of another version"])
async def test_an_engine_that_cannot_be_used_is_replaced(open_chat, monkeypatch, state):
    await (first := open_chat()).model.load()
    first.model.backend.close()
    (record,) = records()
    old = psutil.Process(record.pid)
    if state == "of another version":
        monkeypatch.setattr(engines, "version", lambda: "later")
    elif state == "without its socket":
        shutil.rmtree(Path(record.address).parent)
    else:
        old.send_signal(signal.SIGKILL if state == "killed" else signal.SIGSTOP)
    assert (await open_chat().send("Hi")).provenance.usage.completion_tokens == 4
    wait_until(lambda: has_ended(old))
    assert [each.pid != old.pid for each in records()] == [True]


async def test_a_model_that_fails_to_load_leaves_no_engine(open_chat, tmp_path):
    broken = tiny_models.write(tmp_path / "broken.gguf", architecture="unheard-of")
    assert chatui("ask", broken, "Hi").returncode == 1
    wait_until(lambda: not records())


@pytest.mark.parametrize("whole", [False, True])
def test_what_another_process_deletes_leaves_a_running_engine(tiny, whole):
    ask(tiny(), "--chat", "secret")
    with closing(ConversationStore.on_disk()) as store:
        conversation = store.named("secret")
        store.delete(conversation) if whole else conversation.delete(0)
        conversation.save()
    assert ask(tiny(), "--system-prompt", "")["cached_tokens"] == 0
    chatui("stop")
    assert len(kv_folder.listing()) == 1, "only the second question's"


def test_a_suspended_command_does_not_hold_up_a_batch(tiny, tmp_path):
    questions = put(tmp_path / "in.jsonl", '{"prompt": "Hi"}\n' * 3)
    with asking(tiny(), "Hi") as other:
        other.stdout.read(1)
        other.send_signal(signal.SIGSTOP)
        chatui("batch", tiny(), questions, "-n", 3, "-o", tmp_path / "out.jsonl")
        assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 3
        assert len(pids()) == 1


async def test_a_suspended_engine_is_listed_and_left_alone_until_a_client_needs_it(
    open_chat, monkeypatch
):
    monkeypatch.setattr("chatui.backends.local.backend.CHECK_S", 0.05)
    monkeypatch.setattr("chatui.backends.local.worker.IDLE_S", 0.1)
    chat = open_chat()
    await chat.model.load()
    (engine := psutil.Process(*pids())).suspend()
    assert "suspended" in chatui("ps").stdout
    assert not has_ended(engine)
    with pytest.raises(ChatuiError, match="was suspended"):
        await chat.send("Hi")
    assert (await chat.send("Hi")).provenance.usage.completion_tokens == 4


def test_a_warm_ask_imports_no_large_library(tiny):
    ask(tiny())
    imports = chatui("ask", tiny(), "Hi", "-n", 1, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "chatui.chat.chat" in imported
    large = ("textual", "rich", "numpy", "llama_cpp", "jinja2", "pydantic", "psutil", "filelock")
    assert not imported.intersection(large)


async def test_a_client_that_gets_in_before_the_starter_does_not_choose_the_window(
    open_chat, monkeypatch
):
    join, overtaken = SharedWorker._join, threading.Event()

    def late(worker):
        if worker._child:
            overtaken.wait()
        return join(worker)

    monkeypatch.setattr(SharedWorker, "_join", late)
    starter = open_chat(ctx_size=2048)
    wait_until(records)
    assert (await open_chat(ctx_size=256).model.load()).window == 256
    overtaken.set()
    assert ((await starter.model.load()).window, len(pids())) == (2048, 1)
