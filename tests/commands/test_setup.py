"""Commands about a chat's set-up and about whole conversations, without a screen."""

import json
from pathlib import Path

import pytest

from chatui.chat.app import App
from chatui.chat.chat import Chat
from chatui.cli.plain import PlainFront
from chatui.commands.table import COMMANDS
from chatui.conversation.conversation import Conversation
from chatui.conversation.store import ConversationStore
from chatui.protocol.capabilities import Capability
from chatui.protocol.tools import ToolCall
from chatui.tools.toolbox import Toolbox, ToolFlags
from tests.support.chats import pool_on
from tests.support.scripted import Scripted

ON_THE_SCREEN = {
    "theme", "palette", "suspend", "inspect", "browse",
    "tab", "previous", "next", "split", "pane", "close", "compare", "pick",
}  # fmt: skip


async def test_help_lists_every_command_that_needs_no_screen(plain):
    lines = (await plain(Scripted()).say("/help")).splitlines()
    listed = {line.split()[0].strip("/:") for line in lines if line.startswith("/")}
    assert listed == COMMANDS.keys() - ON_THE_SCREEN


async def test_a_command_for_the_screen_says_so(plain):
    assert "/split works only in the full chat" in await plain(Scripted()).say("/split")


@pytest.mark.parametrize("lines", [(), ("Q", "A")], ids=["empty", "answered"])
async def test_no_bare_command_loses_a_message(plain, monkeypatch, lines):
    monkeypatch.setenv("VISUAL", "no-such-editor")
    monkeypatch.setattr("chatui.cli.plain.copy_locally", lambda _: True)
    backend = Scripted(*["Again"] * 9)
    backend.capabilities -= {Capability.TOKENIZE}
    user = plain(backend, *lines)
    first = user.chat.conversation
    for name in sorted(COMMANDS.keys() - {"delete"}):
        user.front.open(user.chat.app.get_conversation(first.id) if lines else first)
        await user.say(f"/{name}")
    kept = user.chat.app.get_conversation(first.id) if lines else first
    assert [message.text for message in kept.messages.everything()][:2] == list(lines)


async def test_undo_brings_back_a_system_prompt_that_was_replaced(plain):
    user = plain(Scripted(), "Q", "A")
    await user.say("/system A long prompt, written with care.", "/system oops", "/undo")
    assert ConversationStore.on_disk().named("Q").system == "A long prompt, written with care."


async def test_undo_takes_a_preset_back(plain):
    user = plain(Scripted())
    await user.say("/system Mine.")
    before = user.chat.conversation.setup
    assert "/undo" in await user.say("/preset concise")
    assert user.chat.conversation.setup != before
    await user.say("/undo")
    assert user.chat.conversation.setup == before


async def test_a_setting_applies_from_the_next_reply(plain):
    backend = Scripted("A")
    await plain(backend).say("/set temp 0.25", "Q")
    assert backend.requests[0].sampling.temp == 0.25


async def test_switching_tools_off_leaves_another_chats_on():
    backend = Scripted("A", "B")
    pool = pool_on(backend)
    toolbox = Toolbox(pool.settings.config, ToolFlags(allowed=["calculate"]))
    first = Chat(App(pool, toolbox=toolbox), Conversation(), pool.get(Path("model.gguf")))
    second = first.sibling(Conversation())
    await PlainFront(second).take("/tools none")
    await first.send("Hi")
    await second.send("Hi")
    offered = ["calculate" in request.dialogue.options.tools for request in backend.requests]
    assert offered == [True, False]


@pytest.mark.parametrize(("answer", "result"), [("yes", "42"), ("no", "refused"), ("", "refused")])
async def test_a_tool_runs_only_on_a_yes(plain, monkeypatch, answer, result):
    monkeypatch.setattr("builtins.input", lambda _: answer)
    user = plain(Scripted(ToolCall("1", "calculate", '{"expression": "6 * 7"}'), "Done"))
    assert "6 * 7" in await user.say("/tools calculate", "Work it out")
    assert result in user.texts[2]


async def test_undo_brings_back_a_deleted_conversation(plain):
    user = plain(Scripted(), "Q", "A")
    await user.say("/delete")
    assert not ConversationStore.on_disk().listings()
    await user.say("/undo")
    assert user.texts == ["Q", "A"]


async def test_a_conversation_is_found_again_by_its_words(plain):
    user = plain(Scripted(), "Q", "About herons")
    await user.say("/rename Birds", "/new")
    assert "Birds: " in await user.say("/search herons")
    await user.say("/chats Birds")
    assert user.texts == ["Q", "About herons"]


async def test_what_is_exported_can_be_imported(plain):
    user = plain(Scripted(), "Q", "A")
    await user.say("/export chat.json", "/delete")
    assert json.loads(Path("chat.json").read_text())["name"] == "Q"
    await user.say("/import chat.json", "/chats Q")
    assert user.texts == ["Q", "A"]
