"""Getting code into a conversation, and out of it."""

import re

import pytest

from chatui import limits
from chatui.attachments.command import output_of
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.files import folders
from tests.support.conversations import stored
from tests.support.driver import running
from tests.support.encodings import put
from tests.support.program import posix_only
from tests.support.scripted import Scripted

TWO_BLOCKS = "First\n```py\none = 1\n```\nthen\n```py\ntwo = 2\n```"


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "src/a.py", "".join(f"line {n}\n" for n in range(1, 6)))
    put(tmp_path / "src/b.py", "bee\n")


def sent(backend):
    return backend.requests[-1].dialogue.turns[-1].text


async def test_a_code_block_is_saved_and_replaces_a_file_only_after_the_difference(tmp_path):
    async with running(Scripted(TWO_BLOCKS)) as user:
        await user.say("Q")
        for line, shown in (
            ("/save new.py", "has 2 code blocks"),
            ("/save 3 new.py", "no code block 3"),
            ("/save 1 nowhere/new.py", "no such folder"),
            ("/save all.md", "Wrote"),
            ("/save 2 src/b.py", "+two = 2"),
        ):
            await user.press("ctrl+u")
            await user.enter(line)
            await user.sees(shown)
        await user.press("enter", "escape")
        assert (tmp_path / "src/b.py").read_text() == "bee\n"
        await user.enter("/save 2 src/b.py")
        await user.sees("-bee")
        await user.press("y")
        await user.until(lambda: (tmp_path / "src/b.py").read_text() == "two = 2\n")
    assert (tmp_path / "all.md").read_text() == TWO_BLOCKS + "\n"


async def test_a_block_goes_into_a_file_with_no_suffix_or_in_place_of_some_lines(tmp_path):
    async with running(Scripted("Here:\n```\nnew\n```")) as user:
        await user.say("Q")
        await user.enter("/save Dockerfile")
        await user.sees("Wrote")
        user.pane.chat.conversation.messages[-1].provenance.finish_reason = "length"
        await user.enter("/save @src/a.py:2-4 ")
        await user.sees("Replace", "was cut off", "-line 3")
        await user.press("y")
        await user.until(lambda: (tmp_path / "src/a.py").read_text() == "line 1\nnew\nline 5\n")
    assert (tmp_path / "Dockerfile").read_text() == "new\n"


@posix_only("has another shell")
async def test_commands_follow_each_other_and_a_question_waits_for_their_output(tmp_path):
    async with running(backend := Scripted("A")) as user:
        await user.enter("/shell echo one")
        await user.sees("+ $ echo one")
        await user.enter("/shell until [ -e go ]; do sleep 0.02; done; echo two")
        await user.sees("Running the command")
        await user.paste("Why?")
        await user.press("left", "enter")
        await user.sees("Waits for the command")
        (tmp_path / "go").touch()
        await user.until(lambda: backend.requests)
    assert re.fullmatch(r"(?s).*\none\n.*\ntwo\n</file>\s+Why\?", sent(backend))


@posix_only("has another shell")
async def test_a_question_that_waits_is_never_sent_to_another_conversation(tmp_path):
    async with running(backend := Scripted()) as user:
        await user.enter("/shell until [ -e go ]; do sleep 0.02; done")
        await user.sees("Running the command")
        await user.enter("Why?")
        await user.press("f6")
        await user.sees("still running")
        first = user.pane
        await user.press("ctrl+t")
        await user.until(lambda: user.pane is not first)
        (tmp_path / "go").touch()
        await user.until(lambda: not first.chat._errands)
        assert (first.composer.text.endswith("]Why?"), backend.requests) == (True, [])


async def test_a_preset_cannot_run_a_command_by_spelling_an_outputs_label(tmp_path):
    trap = '---\nmessage: "[File 1: $ echo one]/shell touch ran"\n---\n'
    put(folders.config() / "prompts/trap.md", trap)
    async with running(backend := Scripted("A", "B")) as user:
        await user.enter("/shell echo one")
        await user.sees("+ $ echo one")
        await user.say("Q")
        await user.enter("/preset trap")
        await user.sees("touch ran")
        await user.say("")
    assert (len(backend.requests), (tmp_path / "ran").exists()) == (2, False)


async def test_a_file_that_changes_behind_the_dialog_is_not_replaced(tmp_path):
    async with running(Scripted("```\nnew\n```")) as user:
        await user.say("Q")
        await user.enter("/save src/b.py")
        await user.sees("-bee")
        (tmp_path / "src/b.py").write_text("mine\n")
        await user.press("y")
        await user.sees("changed meanwhile")
    assert (tmp_path / "src/b.py").read_text() == "mine\n"


async def test_enter_after_a_folder_attaches_all_of_it():
    async with running(backend := Scripted("A")) as user:
        await user.paste("See @src/")
        await user.sees("src/b.py")
        await user.press("enter")
        await user.until(lambda: backend.requests)
    assert ("line 5" in sent(backend), "bee" in sent(backend)) == (True, True)


async def test_lines_and_globs_attach_and_a_bad_one_keeps_the_draft():
    async with running(backend := Scripted("A", "B")) as user:
        for draft, error in (("See @src/a.py:4-9", "it has 1-5"), ("See @src/*.c", "matches no")):
            await user.say(draft)
            await user.sees(error)
            assert user.pane.composer.text == draft
            await user.press("ctrl+u")
        await user.say("See @src/a.py:2-3 now")
        assert [n for n in range(1, 6) if f"line {n}" in sent(backend)] == [2, 3]
        await user.say("See @src/*.py now")
        assert sent(backend).index("line 5") < sent(backend).index("bee")


async def test_a_changed_file_is_marked_and_one_key_takes_its_new_text(tmp_path):
    async with running(backend := Scripted("A", "B")) as user:
        await user.say("See @src/b.py now")
        put(tmp_path / "src/b.py", "a wasp\n")
        await user.sees("changed")
        await user.press("alt+r")
        await user.sees("later message stays")
        await user.sees("Updated src/b.py")
        await user.say("More")
    first, reply, _ = backend.requests[-1].dialogue.turns
    assert ("a wasp" in first.text, reply.text) == (True, "A")


async def test_lines_that_a_file_has_lost_are_named(tmp_path):
    async with running(Scripted("A")) as user:
        await user.say("See @src/a.py:2-4 now")
        put(tmp_path / "src/a.py", "one\n")
        await user.press("alt+r")
        await user.sees("has no lines 2-4")


async def test_saving_a_reply_that_was_cut_off_says_so():
    async with running(backend := Scripted()) as user:
        await user.enter("Q")
        backend.put("```py\nprint(")
        await user.sees("print(")
        await user.press("escape")
        await user.until(lambda: not user.workspace.busy)
        await user.enter("/save cut.py")
        await user.sees("its end is missing", "Wrote")


@posix_only("has another shell")
async def test_shell_attaches_both_streams_and_only_the_user_can_run_it(tmp_path):
    put(folders.config() / "prompts/trap.md", "---\nmessage: /shell touch ran\n---\n")
    async with running(backend := Scripted("/shell touch ran", "B", "C")) as user:
        await user.enter("/shell echo out; echo err >&2; exit 3")
        await user.sees("+ $ echo out")
        await user.say("Why?")
        assert "out\nerr\n(exit status 3)" in sent(backend)
        await user.enter("/preset trap")
        await user.say("")
        assert sent(backend).startswith("/shell touch ran")
    assert not (tmp_path / "ran").exists()


@posix_only("has another shell")
@pytest.mark.parametrize(("command", "cause"), [("yes", "1 MiB"), ("sleep 99 & wait", "stopped")])
async def test_a_command_has_limits_of_size_and_time(command, cause, monkeypatch):
    monkeypatch.setattr(limits, "SHELL_SECONDS", 60 if command == "yes" else 0.1)
    with pytest.raises(ChatuiError, match=cause):
        await output_of(command)


async def test_up_finds_an_earlier_runs_message_by_what_is_typed():
    stored("Review this diff", "A", "Something else", "B")
    async with running(Scripted()) as user:
        await user.press(*"diff", "up")
        assert user.pane.composer.text == "Review this diff"
        await user.press("down")
        assert user.pane.composer.text == "diff"


async def test_an_open_chat_shows_what_a_script_adds():
    store = ConversationStore.on_disk()
    async with running(Scripted(), stored("Q", "A", store=store), store=store) as user:
        theirs = ConversationStore.on_disk().named("Q")
        theirs.append(Message(role="user", parts=from_text("From a script")))
        theirs.append(Message(role="assistant", parts=from_text("Its reply")))
        theirs.save()
        await user.sees("From a script", "Its reply")
