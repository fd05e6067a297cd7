"""Importing again, damage and limits; backups; exports for training; tags."""

import json
import zipfile

import pytest

from chatui import limits
from chatui.conversation.message import Message
from chatui.conversation.parts import Text, from_text
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.protocol.tools import ToolCall
from chatui.transfer.importer import Importer
from chatui.transfer.native import to_json
from tests.support.conversations import stored, texts
from tests.support.driver import running
from tests.support.encodings import SAVED_AS, put
from tests.support.exports import BEGAN, as_lines, chatgpt, run_import, said
from tests.support.media import picture
from tests.support.program import chatui, chatui_json
from tests.support.scripted import Scripted


def export_of(tmp_path, *conversations):
    return put(tmp_path / "conversations.json", json.dumps(conversations))


def test_a_later_export_adds_what_is_new_and_keeps_what_was_written_here(tmp_path):
    store = ConversationStore.in_memory()
    path = export_of(tmp_path, chatgpt("1", "Q", "A"), chatgpt("2", "Q", "A"))
    mine, _ = run_import(path, store)[0]
    assert run_import(path, store)[1].counts == {"same": 2, "messages": 0}
    mine.append(Message(role="user", parts=from_text("Mine")))
    store.rename(mine, "Renamed")
    path = export_of(tmp_path, chatgpt("1", "Q", "A", "New"), chatgpt("2", "Q", "A", "New"))
    (mine, other), importer, _ = run_import(path, store)
    assert importer.counts == {"grown": 2, "messages": 2}
    assert (mine.name, texts(mine), len(mine.messages.everything())) == (
        "Renamed",
        ["Q", "A", "Mine"],
        4,
    )
    assert texts(other) == ["Q", "A", "New"]
    (other,) = run_import(export_of(tmp_path, chatgpt("2", "Q", "Edited")), store)[0]
    assert len(other.messages.children(other.messages[0].id)) == 2


def test_deleted_messages_stay_deleted_unless_a_backup_puts_them_back_in_place(
    tmp_path,
):
    store, lines = ConversationStore.in_memory(), ["Q1", "A1", "Q2", "A2"]
    (chat,), *_ = run_import(export_of(tmp_path, chatgpt("1", *lines)), store)
    backup = put(tmp_path / "backup.json", to_json(chat))
    chat.delete(0)
    chat.delete(0)
    (chat,), *_ = run_import(export_of(tmp_path, chatgpt("1", *lines, "Q3")), store)
    assert (texts(chat), len(chat.messages.everything())) == (["Q2", "A2", "Q3"], 3)
    assert store.listings()[0].messages == 3
    (chat,), *_ = run_import(backup, store)
    assert texts(chat) == [*lines, "Q3"]


def test_a_damaged_conversation_is_named_and_a_dry_run_stores_nothing(tmp_path, home):
    broken = chatgpt("2", "Q", title="Broken") | {"mapping": [1]}
    path = export_of(tmp_path, None, chatgpt("1", "Q", "A", title="Good"), broken)
    for flags in (["--dry-run"], []):
        assert not (home / "data").exists()
        result = chatui("import", path, *flags)
        assert (result.returncode, result.stdout) == (1, "Good\n")
        assert "Conversation 3 of " in result.stderr
        assert '("Broken") is damaged' in result.stderr
        assert "1 new conversation, 2 messages" in result.stderr
    assert [(chat["name"], chat["tags"]) for chat in chatui_json("chats", "--json")] == [
        ("Good", ["chatgpt"])
    ]


def test_an_interrupted_import_leaves_whole_conversations_and_the_next_finishes_it(tmp_path):
    store = ConversationStore.on_disk()
    path = export_of(tmp_path, *(chatgpt(str(n), "Q", "A") for n in range(5)))
    write, calls = store._tables.write_messages, []

    def interrupted(conversation, messages):
        calls.append(write(conversation, messages[:1] if len(calls) == 2 else messages))
        if len(calls) == 3:
            raise KeyboardInterrupt

    store._tables.write_messages = interrupted
    with pytest.raises(KeyboardInterrupt):
        Importer(store, lambda _: None, print).run(path)
    assert [texts(store.open(s.id)) for s in store.listings()] == [["Q", "A"]] * 2
    assert run_import(path, ConversationStore.on_disk())[1].counts == {
        "same": 2,
        "new": 3,
        "messages": 6,
    }


def test_what_comes_before_a_cut_or_beside_a_bad_line_is_kept(tmp_path):
    whole = json.dumps([chatgpt("1", "Q"), chatgpt("2", "Q")])
    conversations, _, damage = run_import(put(tmp_path / "cut", whole[:-20]))
    assert (len(conversations), "cut off" in damage[0]) == (1, True)
    lines = [as_lines({"conversations": [{"from": "human", "value": text}]}) for text in "AB"]
    conversations, _, damage = run_import(put(tmp_path / "lines", "{oops\n".join(lines)))
    assert (len(conversations), "line 2" in damage[0]) == (2, True)


@SAVED_AS
@pytest.mark.parametrize("wrap", [lambda c: [c], lambda c: c], ids=["array", "bare"])
def test_an_export_reads_the_same_however_it_was_saved(tmp_path, save, wrap):
    long = "é😀\\ud83d" * 9000
    text = json.dumps(wrap(chatgpt("1", long, "Half \udc00 \ud83d")), indent=1)
    ((conversation,), _, _) = run_import(put(tmp_path / "in", save(text)))
    assert texts(conversation) == [long, "Half \ufffd \ufffd"]


@pytest.mark.parametrize(
    "content",
    ["Hello", '{"a": 1}', "[]", b"\x89PNG\0", "", "[" * 100_000, b"PK\5\6" + bytes(18)],
    ids=range(7),
)
def test_what_is_no_export_is_refused_with_the_list_of_formats(tmp_path, content):
    with pytest.raises(ChatuiError, match="ChatGPT, Claude, Open WebUI"):
        run_import(put(tmp_path / "in.json", content))


def test_a_zip_and_a_conversation_have_limits(tmp_path, monkeypatch):
    path = export_of(tmp_path, chatgpt("1", "Q"), chatgpt("2", "Q" * 3_000_000))
    with zipfile.ZipFile(tmp_path / "in.zip", "w", zipfile.ZIP_DEFLATED) as export:
        export.write(path, "conversations.json")
    monkeypatch.setattr(limits, "DATA", 2**20)
    assert "too large" in run_import(tmp_path / "in.zip")[2][0]
    monkeypatch.setattr(limits, "EXPORT", 2**20)
    with pytest.raises(ChatuiError, match="unpacked, is too large"):
        run_import(tmp_path / "in.zip")


def test_an_import_can_be_continued_whatever_its_order_of_roles(tmp_path, tiny):
    turns = [
        ("gpt", "Hi"),
        ("gpt", "Again"),
        ("observation", "Stray"),
        ("human", "A"),
        ("human", "B"),
    ]
    record = {"conversations": [{"from": who, "value": what} for who, what in turns]}
    chatui("import", put(tmp_path / "in", json.dumps(record)), "--name", "odd")
    prompt = chatui_json("ask", tiny(), "C", "--chat", "odd", "--dry-run")["prompt"]
    assert all(text in prompt for text in ("Hi\n\nAgain", "Stray", "A\n\nB\n\nC"))


def test_a_backup_restores_into_an_empty_home_as_the_same_json(tmp_path):
    conversation = stored((picture(), Text("See")), "A", (picture(),), name="Pictures")
    conversation.rewind(1)
    conversation.append(Message(role="assistant", parts=from_text("B"), pinned=True))
    conversation.set_draft((picture("blue"),))
    conversation.tag(["archived"])
    conversation.save()
    chatui("import", export_of(tmp_path, chatgpt("1", "Q", "A")))
    assert chatui("backup", backup := tmp_path / "all.zip").returncode == 0
    assert "exists already" in chatui("backup", backup).stderr
    assert sum(name.startswith("media/") for name in zipfile.ZipFile(backup).namelist()) == 2
    other = {"CHATUI_HOME": str(tmp_path / "other")}
    assert chatui("import", backup, env=other).stdout == "Title\nPictures\n"
    for name in ("Title", "Pictures"):
        command = ("export", name, "--format", "json")
        assert chatui_json(*command, env=other) == chatui_json(*command)


@pytest.mark.parametrize("kind", ["openai", "sharegpt"])
def test_an_export_for_training_has_the_chosen_conversations_with_their_calls(tmp_path, kind):
    stored("Plain", "Yes", name="plain")
    stored("Kettle, unanswered")
    conversation = stored("Kettle?", "", name="tools")
    conversation.set_setup(system="Be")
    conversation.messages[-1].calls = (ToolCall("c", "now", '{"a": 1}'),)
    conversation.update(conversation.messages[-1])
    for role, text in (("tool", "Noon"), ("assistant", "At noon"), ("user", "Unanswered")):
        conversation.append(
            Message(role=role, parts=from_text(text), call_id="c" * (role == "tool"))
        )
    conversation.save()
    for chosen, count in ((["plain", "tools"], 2), (["--all"], 2), (["--search", "kettle"], 1)):
        lines = chatui("export", *chosen, "--format", kind).stdout
        assert lines.count("\n") == count
    ((copy,), _, _) = run_import(put(tmp_path / "set.jsonl", lines))
    assert (copy.system, said(copy)) == (
        "Be",
        ["u: Kettle?", 'a: now{"a": 1}', "t: Noon", "a: At noon"],
    )
    assert "At noon" in chatui("export", "--all", "--format", kind).stdout.splitlines()[0]
    assert chatui("export", "plain", "tools").returncode == 2


def test_tags_narrow_the_list_and_archiving_hides_from_it():
    stored("One", name="one"), stored("Two", name="two")

    def listed(*flags):
        return [chat["name"] for chat in chatui_json("chats", "--json", *flags)]

    assert chatui("tag", "one", "My Work", "archived").stdout == "archived\nmy-work\n"
    assert (listed(), listed("--tag", "my-work"), listed("--search", "one")) == (
        ["two"],
        ["one"],
        ["one"],
    )
    assert listed("--tag", "my-work", "--search", "two") == []
    chatui("tag", "one", "archived", "--remove")
    assert listed() == ["two", "one"]
    assert "my-work" in chatui("chats", "--tag", "work").stderr


async def test_the_chat_imports_while_it_goes_on_and_its_list_filters_by_tag(tmp_path):
    path = export_of(tmp_path, chatgpt("1", "Old kettle", "A", title="From afar", began=BEGAN))
    async with running(Scripted("Reply"), size=(120, 30)) as user:
        await user.enter(f"/import '{path}'")
        await user.say("New kettle")
        await user.sees("Imported from ChatGPT: 1 new", "November 2023", "From afar #chatgpt")
        await user.say("/tag work")
        await user.say("/archive")
        await user.until(lambda: "Today" not in user.screen)
        await user.say("/search #")
        await user.sees("#chatgpt  1", "#work  1")
        await user.press("end", *"ch kettle")
        await user.sees("Old kettle")
        assert [hit.name for _, hit in user.app.screen.sidebar._rows if hit] == ["From afar"]
    assert texts(ConversationStore.on_disk().named("New kettle")) == ["New kettle", "Reply"]
