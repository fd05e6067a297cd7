"""Approving calls, the tool menu, and what is kept of a tool round."""

import json
import subprocess

import pytest

from chatui import limits
from chatui.conversation.store import ConversationStore
from chatui.library.presets import preset_path, save_preset
from chatui.protocol.tools import decode_tools
from chatui.tools.config import read_servers, user_file
from chatui.transfer import native
from chatui.transfer.documents import to_html, to_markdown
from chatui.tui import approval
from tests.support.calls import MOCK_SERVER, call
from tests.support.driver import running
from tests.support.encodings import put
from tests.support.scripted import Scripted

SUM = {"expression": "6*7"}


def offered(backend):
    return [tool["name"] for tool in decode_tools(backend.requests[-1].dialogue.options.tools)]


def last_turn(backend):
    return backend.requests[-1].dialogue.turns[-1].text


async def test_a_call_waits_for_approval_which_typing_never_gives_and_the_round_is_kept():
    backend = Scripted("None on", call("calculate", **SUM), "It is 42")
    async with running(backend) as user:
        await user.say("Hi")
        assert offered(backend) == []
        await user.say("/tools calculate")
        await user.enter("Sum?")
        await user.sees("builtin/calculate · may it run?", '"expression": "6*7"')
        await user.press(*"yan1 ", "alt+y", "alt+a")
        assert (len(backend.requests), user.pane.composer.text[:5]) == (2, "yan1 ")
        await user.press("f11")
        await user.sees("It is 42", "builtin/calculate", "done")
        assert (last_turn(backend), offered(backend)) == ("42", ["calculate"])
    store = ConversationStore.on_disk()
    conversation = store.named("Hi")
    assert [m.role for m in conversation.messages[2:]] == ["user", "assistant", "tool", "assistant"]
    assert (conversation.tools, conversation.approved_tools) == (("builtin/calculate",), ())
    assert store.search("expression")
    assert all("6*7" in write(conversation) for write in (to_markdown, to_html))

    document = json.loads(native.to_json(conversation)) | {"tools": ["*"], "approved_tools": ["x"]}
    tree = native.from_json(document, "it")
    assert (tree.record.tools, tree.record.approved_tools) == ((), ())
    assert tree.messages == conversation.messages.everything()


async def test_refusing_gives_the_model_the_reason_and_always_holds_for_one_conversation():
    calls = (call("calculate", **SUM) for _ in range(4))
    backend = Scripted(next(calls), next(calls), next(calls), "Done", next(calls))
    async with running(backend) as user:
        await user.say("/tools calculate")
        await user.enter("Sum?")
        await user.sees("builtin/calculate · may it run?")
        await user.enter("/refuse Do it in your head")
        await user.until(lambda: len(backend.requests) == 2 and user.pane.approval.call)
        assert last_turn(backend) == "The user refused this call. Do it in your head"
        await user.enter("/always")
        await user.sees("Done")
        await user.press("ctrl+n")
        await user.enter("Again?")
        await user.sees("builtin/calculate · may it run?")
        await user.press("escape")
        await user.sees("stopped")
        assert (len(backend.requests), user.pane.approval.call) == (5, None)


async def test_reopening_and_regenerating_run_nothing_again(monkeypatch):
    backend = Scripted(call("current_time"), "Noon", "Midday")
    async with running(backend) as user:
        await user.say("/tools current_time")
        await user.enter("When?")
        await user.sees("builtin/current_time · may it run?")
        stored = ConversationStore.on_disk().named("When?")  # As a crash would leave it.
        await user.enter("/always")
        await user.sees("Noon")
        await user.press("ctrl+r")
        await user.sees("Midday")
        assert [m.role for m in user.pane.chat.conversation.messages.everything()].count(
            "tool"
        ) == 1
    async with running(backend, stored) as user:
        await user.sees("interrupted")
        assert (len(backend.requests), user.pane.approval.call) == (3, None)


async def test_a_large_result_is_stored_whole_and_cut_for_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "big").write_text(text := "\x1b[31m word " * 5000)
    backend = Scripted(call("read_file", path="big"), "Long")
    async with running(backend) as user:
        save_preset(preset_path("reader"), "---\ntools: [read_file]\n---\nRead.")
        await user.say("/preset reader")
        await user.enter("Read it")
        await user.sees("builtin/read_file · may it run?")
        await user.press("f11")
        await user.sees("Long", "cut to fit")
        assert user.pane.chat.conversation.messages[2].text == text
        assert len(last_turn(backend).split()) < backend.info.window / 2
        assert "more characters are left out" in last_turn(backend)
        await user.click("builtin/read_file")
        await user.sees("␛[31m word")


async def test_the_rounds_of_one_turn_are_limited(monkeypatch):
    monkeypatch.setattr(limits, "TOOL_ROUNDS", 2)
    backend = Scripted(*(call("no_such_tool") for _ in range(3)))
    async with running(backend) as user:
        await user.say("Go")
        await user.sees("after 2 rounds", "not run")
        assert last_turn(backend) == "Error: There is no such tool."


async def test_the_menu_adds_a_server_and_esc_cancels_its_running_call():
    backend = Scripted(call("hang"))
    async with running(backend, size=(100, 40)) as user:
        await user.press("alt+t")
        await user.sees("[ ] read_file", "tokens", "0 on in this chat")
        await user.press("a")
        await user.enter(json.dumps({"mcpServers": {"mock": MOCK_SERVER}}))
        await user.sees("[x] echo", "running", "Hello from stderr", "6 on in this chat")
        await user.press("down", "space")
        await user.sees("[ ] echo", "5 on in this chat")
        await user.press("escape")
        await user.enter("Wait")
        await user.sees("mock/hang · may it run?")
        await user.press("f11")
        await user.sees("running…")
        await user.press("escape")
        await user.sees("stopped")
        assert offered(backend) == ["pid", "hang", "block", "die", "calculate"]
        await user.press("alt+t", "end", "d", "d")
        await user.until(lambda: not read_servers(user_file()))
        assert user.pane.chat.conversation.tools == ()


@pytest.mark.parametrize("private", [".env", "keys/a.key"])
async def test_always_does_not_open_a_hidden_or_ignored_file(tmp_path, monkeypatch, private):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "-q"], check=True)
    for name, text in {".gitignore": "*.key", "a.txt": "A", private: "hunter2"}.items():
        put(tmp_path / name, text)
    reads = (call("read_file", path=path) for path in ("a.txt", "a.txt", private))
    backend = Scripted(*reads, "Done")
    async with running(backend) as user:
        await user.say("/tools read_file")
        await user.enter("Read")
        await user.sees("builtin/read_file · may it run?")
        await user.enter("/always")
        await user.until(lambda: len(backend.requests) == 3 and user.pane.approval.call)
        await user.enter("/refuse")
        await user.sees("Done")
        assert "hunter2" not in repr(backend.requests)


async def waiting(user):
    await user.say("/tools calculate")
    await user.enter("Sum?")
    await user.sees("may it run?")


async def takes_letters(user):
    await user.until(lambda: user.pane.approval.takes_letters(user.pane.composer.text))
    await user.sees("y  Yes, run it")


@pytest.mark.parametrize(
    ("key", "result", "approved"), [("y", "42", 0), ("a", "42", 1), ("n", "refused", 0)]
)
async def test_one_letter_answers_the_question_below_the_arguments(key, result, approved):
    backend = Scripted(call("calculate", **SUM), "Done")
    async with running(backend) as user:
        await waiting(user)
        await takes_letters(user)
        assert user.place_of("Yes, run it")[1] - user.place_of('"6*7"')[1] == 3
        await user.press(key)
        await user.sees("Done")
        assert result in last_turn(backend)
        assert len(user.pane.chat.conversation.approved_tools) == approved
        assert user.pane.composer.text == ""


async def test_letters_that_were_on_their_way_or_are_part_of_a_new_message_answer_nothing():
    backend = Scripted(call("calculate", **SUM), "Done")
    async with running(backend) as user:
        await user.say("/tools calculate")
        await user.enter("Sum?")
        while not user.pane.approval.call:
            await user.press("y")
        await user.press(*"yan")
        await takes_letters(user)
        await user.press("x")
        await user.pilot.pause(approval.PAUSE_S + 0.2)
        await user.press("a")
        assert (len(backend.requests), user.pane.composer.text[-5:]) == (1, "yanxa")
        await user.sees("Ctrl+X Y  Yes, run it")
        await user.press("ctrl+x", "y")
        await user.sees("Done")


async def test_several_calls_fold_into_one_line_which_opens():
    calls = (call("calculate", expression=text) for text in ("6*7", "1/0", "2+2"))
    async with running(Scripted(*calls, "Done"), size=(80, 40)) as user:
        await waiting(user)
        await user.enter("/always")
        await user.sees("Done", "▸ 3 tool calls calculate ×3 · 1 failed")
        assert "6*7" not in user.screen
        await user.press("shift+tab", "up")
        assert user.pane.transcript.cursor == 2
        await user.press("t")
        await user.sees("6*7", "1/0", "2+2")
