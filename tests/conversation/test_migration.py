"""A database of 0.1.0 is upgraded whole or not at all, and a copy of it stays."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from chatui.conversation.database.connection import default_path
from chatui.conversation.parts import Document, Text
from chatui.conversation.store import ConversationStore
from chatui.transfer.native import to_json
from chatui.transfer.reading import read_conversations
from tests.support.program import CHATUI, chatui_json, posix_only
from tests.support.release import RELEASES, cut_down, every_pick

OLD = RELEASES / "0.1.0/attachments"
PROMPTS = json.loads((OLD / "prompts.json").read_text(encoding="utf-8"))


def export_of(name):
    return OLD / f"{name.lower().replace(' ', '-')}.json"


def dump(path):
    with closing(sqlite3.connect(path)) as database:
        queries = ("PRAGMA user_version", "SELECT * FROM messages", "SELECT * FROM conversations")
        return [database.execute(query).fetchall() for query in queries]


@pytest.fixture
def before():
    default_path().parent.mkdir(parents=True)
    shutil.copy(OLD / "conversations.db", default_path())
    return dump(default_path())


@pytest.fixture(params=["database", "export"])
def upgraded(request):
    if request.param == "database":
        request.getfixturevalue("before")
    with closing(ConversationStore.on_disk()) as store:
        for name in PROMPTS if request.param == "export" else ():
            store.add(read_conversations(export_of(name)))
        yield store


def test_old_attachments_become_parts_and_typed_tags_stay_text(upgraded):
    def shape(parts):
        return [part.name if isinstance(part, Document) else Text for part in parts]

    assert {name: shape(upgraded.named(name).messages[0].parts) for name in PROMPTS} == {
        "One file": ["notes.txt", Text],
        "Several files": ["notes.txt", "a & b.py", "empty.txt", Text],
        "Long paste": ["notes.txt", Text, "", Text],
        "Lookalike": [Text],
        "Draft": [Text],
    }
    assert shape(upgraded.named("Draft").draft) == [Text, "", Text]
    assert shape(upgraded.named("One file").messages[1].parts) == [Text]
    assert [hit.name for hit in upgraded.search("needle")] == ["Several files"]


def test_prompts_exports_and_picks_are_what_they_were(upgraded, small_model):
    for name, prompt in PROMPTS.items():
        then = json.loads(export_of(name).read_text(encoding="utf-8"))
        assert cut_down(json.loads(to_json(upgraded.named(name))), then) == then
        asked = chatui_json("ask", small_model, "Go on.", "--chat", name, "--dry-run")
        assert asked["prompt"] == prompt
    picks = "".join(every_pick(upgraded.named(name)) for name in PROMPTS)
    now, then = (
        list(map(json.loads, text.splitlines()))
        for text in (picks, (OLD / "picks.jsonl").read_text(encoding="utf-8"))
    )
    assert cut_down(now, then) == then


def assert_upgrades(before):
    assert len(chatui_json("chats", "--json")) == len(PROMPTS)
    copy = default_path().with_name("conversations.v2.db")
    assert dump(copy) == before != dump(default_path())
    assert sys.platform == "win32" or not copy.stat().st_mode & 0o077
    assert sorted(os.listdir(copy.parent)) == ["conversations.db", copy.name]


def test_the_old_database_is_copied_first(before):
    assert_upgrades(before)


@pytest.mark.parametrize(
    "trap",
    [
        "import pathlib; pathlib.Path.replace = die",
        "import chatui.conversation.database.migrations as m; m.parse_tags = die",
    ],
    ids=["while copying", "while converting"],
)
def test_a_kill_leaves_the_old_database_and_the_next_start_upgrades_it(before, trap):
    program = (
        f"import os; die = lambda *_: os._exit(9); {trap}; from chatui.cli import main; main()"
    )
    assert subprocess.run([sys.executable, "-c", program, "chats"], check=False).returncode == 9
    assert dump(default_path()) == before
    assert_upgrades(before)


@posix_only("has no limit on a file's size")
def test_a_disk_with_no_room_is_named_and_nothing_changes(before):
    command = ["sh", "-c", 'ulimit -f 100 && exec "$@"', "sh", CHATUI, "chats"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, "space" in result.stderr) == (1, True), result.stderr
    assert dump(default_path()) == before
    assert not list(default_path().parent.glob("*.v2.*"))
    assert_upgrades(before)
