"""However chatui ends, and whatever is wrong with the store, the worker or the terminal."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import pytest

from chatui.conversation.database.connection import default_path
from chatui.conversation.message import Message
from chatui.conversation.parts import content, from_text
from chatui.conversation.store import ConversationStore
from chatui.transfer import rescue
from tests.support.calls import MOCK_SERVER
from tests.support.conversations import stored
from tests.support.driver import running
from tests.support.program import CHATUI, has_ended, posix_only, wait_until
from tests.support.scripted import Scripted
from tests.support.servers.canned import canned, stream
from tests.support.terminal import terminal

pytestmark = posix_only("has no such signals")
ENDLESS = ("--logit-bias", "2-inf", "--logit-bias", "4-inf", "-c", "256")


@contextmanager
def locked():
    ConversationStore.on_disk().close()
    with closing(sqlite3.connect(default_path(), isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def texts(name):
    conversation = ConversationStore.on_disk().named(name)
    return [message.text for message in conversation.messages], content(conversation.draft)


def test_closing_the_terminal_keeps_what_the_external_editor_has_saved(tiny, tmp_path, monkeypatch):
    stored("Q", "A", name="Notes")
    editor = f"""sh -c 'echo Chapter one > "$0"; touch {tmp_path}/saved; exec sleep 200'"""
    monkeypatch.setenv("VISUAL", editor)
    with terminal("run", tiny(), "--chat", "Notes") as user:
        user.sees("CPU")
        user.press("C-g")
        wait_until((tmp_path / "saved").exists)
    wait_until(lambda: texts("Notes") == (["Q", "A"], "Chapter one"))


def test_closing_the_terminal_under_a_lock_rescues_the_turns_and_the_draft(tiny):
    stored("Q", "A", name="Notes")
    with locked():
        with terminal("run", tiny(), "--chat", "Notes", "-n", "2") as user:
            user.sees("for files")
            user.say("Dear words")
            user.sees("% cached", "not saved")
            user.press("-l", "my draft")
            user.sees("my draft")
        wait_until(lambda: [path for path in rescue.rescued() if path.stat().st_size])
    with terminal("run", tiny(), "--continue") as user:
        user.sees("/recover brings it back")
        user.say("/recover")
        user.sees("Dear words", "my draft")
        user.press("C-q")
        user.sees("exit 0")
    (*earlier, _), draft = texts("Notes")
    assert (earlier, draft, rescue.rescued()) == (["Q", "A", "Dear words"], "my draft", [])


def test_what_a_damaged_store_could_not_take_is_recovered_once_it_is_moved_aside(tiny):
    default_path().parent.mkdir(parents=True)
    default_path().write_text("damaged " * 999)
    with terminal("run", tiny(), "-n", "2") as user:
        user.sees("Not saved", "damaged")
        user.say("Dear words")
        user.sees("% cached")
        user.press("C-q")
        user.sees("was not saved, but is kept", "exit 0")
    default_path().unlink()
    assert rescue.recover(ConversationStore.on_disk(), *rescue.rescued()) == "Dear words"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_ask_rescues_the_whole_reply_when_the_store_locks_in_its_middle(tiny, ending):
    command = [CHATUI, "ask", tiny(), "Hi", "--chat", "A", *ENDLESS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        printed = process.stdout.read(20)
        wait_until(lambda: len(texts("A")[0]) == 2)
        with locked():
            cut = texts("A")[0][1]
            printed += process.stdout.read(len(cut.encode()) + 200)
            process.send_signal(ending)
            printed += process.stdout.read()
            assert b"is kept in" in process.stderr.read()
    rescue.recover(ConversationStore.on_disk(), *rescue.rescued())
    assert texts("A")[0][1].strip() == printed.decode().strip() != cut
    assert len(ConversationStore.on_disk().listings()) == 1


def test_under_a_limit_on_file_sizes_the_unsaved_part_of_a_long_chat_is_rescued(tiny):
    stored("old " * 40_000, "A", "Q", "A", name="Long")
    with closing(
        ConversationStore.on_disk()
    ):  # This keeps the log, which is past the limit, in use.
        limited = ["sh", "-c", 'ulimit -f 100; exec "$@"', "sh", CHATUI, "ask", tiny(), "New"]
        result = subprocess.run([*limited, "--chat", "Long", "-n", "3"], input=b"", check=False)
    assert result.returncode == 1
    assert texts(rescue.recover(ConversationStore.on_disk(), *rescue.rescued()))[0][0] == "New"


def test_recovering_leaves_what_was_written_since_in_view_and_keeps_both_drafts():
    store = ConversationStore.on_disk()
    store.make_interactive()
    conversation = stored("Q", "A", store=store)
    with locked():
        conversation.append(Message(role="user", parts=from_text("Rescued")))
        conversation.set_draft(from_text("one"))
        store.leave(conversation)
        rescue.rescue(store, print)
    later = ConversationStore.on_disk().named("Q")
    later.append(Message(role="user", parts=from_text("Later")))
    later.set_draft(from_text("two"))
    later.save()
    rescue.recover(ConversationStore.on_disk(), *rescue.rescued())
    assert texts("Q") == (["Q", "A", "Later"], "two\n\none")
    assert len(ConversationStore.on_disk().named("Q").messages.everything()) == 4


async def test_a_lock_shows_at_once_and_the_chat_is_saved_by_itself_when_it_goes():
    store = ConversationStore.on_disk()
    store.make_interactive()
    async with running(Scripted("Answer"), store=store) as user:
        with locked():
            await user.say("Hi")
            await user.sees("Answer", "not saved", "locked")
            assert (
                user.pane.chat.conversation.messages.tables.database.query("PRAGMA busy_timeout")[
                    0
                ][0]
                == 0
            )
        await user.until(lambda: "not saved" not in user.screen)
        assert texts("Hi") == (["Hi", "Answer"], "")


def test_a_stopped_worker_is_reported_and_can_be_restarted_or_left(tiny):
    with terminal("run", tiny(), *ENDLESS) as user:
        user.sees("0/256")
        user.say("Hi")
        user.sees("Writing")
        (first := user.process()).suspend()
        user.sees("not responding", "/reload")
        user.say("/reload")
        user.sees("The model was reloaded")  # Until then, "Writing" is the first reply's.
        wait_until(lambda: has_ended(first))
        user.say("Again")
        user.sees("Writing")
        (second := user.process()).suspend()
        user.press("C-q")
        user.sees("exit 0")
    wait_until(lambda: has_ended(second))


def test_a_model_that_is_overwritten_in_place_is_not_used_until_it_is_loaded_again(tiny, tmp_path):
    model = shutil.copy(tiny(), tmp_path / "model.gguf")
    with terminal("run", model, "-n", "2", "-c", "256") as user:
        user.sees("0/256")
        with model.open("r+b") as file:
            file.seek(-4, os.SEEK_END)
            file.write(bytes(4))
        user.say("Dear words")
        user.sees("has been overwritten", "/reload")
        user.press("C-u")
        user.say("/reload")
        user.say("Again")
        user.sees("% cached")


def test_ctrl_z_gives_the_shell_and_fg_the_chat_also_with_stderr_in_a_file(tiny, tmp_path):
    with terminal("--version") as user:
        user.tmux("respawn-pane", "-k", "env", "PS1=ready>", "bash", "--norc")
        user.sees("ready>")
        user.say(f"{CHATUI} run {tiny()} 2>{tmp_path / 'err'}")
        user.sees("for files")
        user.press("-l", "my draft")
        user.press("C-z")
        user.sees("Stopped")
        user.say("bg")
        user.say("fg")
        user.sees("my draft")
        user.press("-l", " goes on")
        user.sees("my draft goes on")


def test_closing_the_terminal_ends_a_server_that_is_in_a_call(tmp_path):
    (config := tmp_path / "mcp.json").write_text(json.dumps({"mock": MOCK_SERVER}))
    called = stream({"tool_calls": [{"id": "c", "function": {"name": "block"}}]})
    flags = ("--mcp-config", config, "--allow-tool", "*")
    with canned(["m"], called) as (url, _), terminal("run", url, *flags) as user:
        user.sees("for files")
        user.say("Hi")
        user.sees("running…")
        server = user.process(MOCK_SERVER["args"][0])
    wait_until(lambda: has_ended(server), seconds=20)
