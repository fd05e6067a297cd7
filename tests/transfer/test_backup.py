"""What exports and backups hold, and what they don't."""

import json
import zipfile
from contextlib import closing

import pytest

from chatui.conversation.message import ComparisonEntry, Message, Provenance
from chatui.conversation.parts import Document, Recalled, Text, from_text
from chatui.conversation.store import ConversationStore
from chatui.files import folders
from chatui.protocol.dialogue import Adapter
from chatui.transfer import training
from chatui.transfer.backup import write_backup
from chatui.transfer.documents import WRITERS
from tests.support.encodings import put
from tests.support.exports import as_lines, chatgpt, run_import, said
from tests.support.media import zipped

CONFIG = '# Mine\ntemp = 0.2\n\n[mcp_servers.notes]\ncommand = "x"\nenv = {KEY = "hunter2"}\n'


@pytest.fixture
def store():
    with closing(ConversationStore.in_memory()) as store:
        yield store


@pytest.fixture
def conversation(store, tmp_path):
    """It has a path in each place where one can be. The user's home is `user`."""
    private = tmp_path / "user" / "private"
    adapters = (Adapter(str(tmp_path / "user" / "pirate.gguf"), "pirate"),)
    conversation = store.new("k")
    conversation.note_model(str(tmp_path / "user" / "model.gguf"), 2048)
    conversation.set_setup(adapters=adapters, settings={"knowledge": [str(private)]})
    passage = Recalled("a.md, line 1", "Words", path=str(private / "a.md"))
    document = Document(str(tmp_path / "user" / "b.txt"), "Text")
    question = conversation.append(Message(role="user", parts=(document, passage, Text("Q"))))
    for text in "AB":
        entry = ComparisonEntry("round", "", picked=text == "B")
        sampling = {"knowledge": [str(private)]}  # As 0.2.0 recorded it.
        provenance = Provenance(
            adapters=adapters, sampling=sampling, entry=entry, finish_reason="stop"
        )
        conversation.rewind(1)
        conversation.append(Message(role="assistant", parts=from_text(text), provenance=provenance))
    assert len(conversation.messages.children(question.id)) == 2
    return conversation


@pytest.mark.parametrize("write", [*WRITERS.values(), training.to_openai, training.to_sharegpt])
def test_an_export_names_neither_the_users_home_nor_a_folder_to_recall_from(
    conversation, tmp_path, write
):
    exported = write(conversation)
    assert exported
    assert tmp_path.name not in exported
    assert "private" not in exported


def test_an_export_without_its_paths_is_still_known_as_the_same(conversation, store, tmp_path):
    _, importer, _ = run_import(put(tmp_path / "k.json", WRITERS["json"](conversation)), store)
    assert (importer.counts["same"], len(store.listings())) == (1, 1)


@pytest.fixture
def backup(conversation, store, tmp_path):
    put(folders.config() / "config.toml", CONFIG)
    put(folders.config() / "mcp.json", '{"key": "hunter2"}')
    put(folders.config() / "prompts" / "cook.md", "You cook.\n")
    put(folders.config() / "themes" / "mine.toml", 'base = "paper"\n')
    write_backup(store, path := tmp_path / "backup.zip", lambda *_: None)
    return path


def test_a_backup_has_no_key_and_no_folder_to_recall_from(backup):
    with zipfile.ZipFile(backup) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"hunter2" not in content
    assert b"private" not in content


def test_a_backup_restores_everything_into_another_users_empty_home(backup, tmp_path, monkeypatch):
    monkeypatch.setenv("CHATUI_HOME", str(tmp_path / "new"))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "other"))
    (restored,), importer, _ = run_import(backup)
    assert restored.ctx_size == 2048
    assert restored.model == str(tmp_path / "other" / "model.gguf")
    assert restored.adapters[0].path == str(tmp_path / "other" / "pirate.gguf")
    assert (folders.config() / "config.toml").read_text().strip() == "# Mine\ntemp = 0.2"
    assert (folders.config() / "prompts" / "cook.md").read_text() == "You cook.\n"
    assert (folders.config() / "themes" / "mine.toml").is_file()
    assert "leaves out MCP servers" in importer.summary()


def test_restoring_replaces_no_file_and_repeats_none(backup):
    put(preset := folders.config() / "prompts" / "cook.md", "You bake.\n")
    assert run_import(backup)[1].restored == ["prompts/cook-restored.md"]
    assert run_import(backup)[1].restored == []
    assert preset.read_text() == "You bake.\n"


def test_a_forged_backup_brings_no_command_and_writes_nowhere_else(tmp_path, home):
    files = {"chatui-backup.txt": "", "config/config.toml": CONFIG, "config/mcp.json": "{}"}
    files |= {"config/prompts/../../x.md": "", "config/../y.toml": ""}
    run_import(put(tmp_path / "forged.zip", zipped(files)))
    assert [path.name for path in home.rglob("*.*")] == ["config.toml"]
    assert "command" not in (folders.config() / "config.toml").read_text()


def test_a_zip_of_zips_is_opened_and_a_damaged_one_in_it_is_named(tmp_path):
    inner = zipped({"conversations.json": json.dumps([chatgpt("a", "Q", "A")])})
    outer = zipped({"Activity/Conversations.zip": inner, "Activity/Files.zip": inner[:40]})
    (conversation,), _, damage = run_import(put(tmp_path / "export.zip", outer))
    assert said(conversation) == ["u: Q", "a: A"]
    assert ["Files.zip" in each for each in damage] == [True]


def test_a_last_message_that_was_deleted_stays_deleted_at_the_next_import(store, tmp_path):
    export = put(tmp_path / "conversations.json", json.dumps([chatgpt("a", "Q", "A", "Secret")]))
    run_import(export, store)[0][0].delete(2)
    assert said(run_import(export, store)[0][0]) == ["u: Q", "a: A"]


GROUP = [("You", "user", "Which way?"), ("Bran", "assistant", "Up."), ("Isa", "assistant", "On.")]


@pytest.mark.parametrize(
    "records",
    [
        [{"name": name, "is_user": role == "user", "mes": text} for name, role, text in GROUP],
        [{"conversations": [{"name": n, "from": role, "value": text} for n, role, text in GROUP]}],
        [{"name": name, "role": role, "content": text} for name, role, text in GROUP],
    ],
    ids=["sillytavern", "sharegpt", "openai"],
)
def test_a_group_chat_says_who_spoke(tmp_path, records):
    (conversation,), _, _ = run_import(put(tmp_path / "group.jsonl", as_lines(*records)))
    assert said(conversation) == ["u: Which way?", "a: Bran: Up.", "a: Isa: On."]
