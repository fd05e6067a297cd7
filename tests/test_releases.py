"""What any release stored still opens, and what it offered is still there."""

import json
import shutil
from contextlib import closing

import pytest

from chatui import __version__
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.files import folders
from chatui.library.presets import load_presets
from chatui.settings.config import Config
from chatui.transfer.native import to_json
from chatui.transfer.picks import to_picks
from chatui.transfer.reading import read_conversations
from chatui.tui.commands.table import COMMANDS
from chatui.tui.preferences import Preferences
from tests.support import release

EVERY = sorted(release.RELEASES.glob("*.*"))
each_release = pytest.mark.parametrize("folder", EVERY, ids=lambda folder: folder.name)


def recorded(folder, name):
    return json.loads((folder / name).read_text(encoding="utf-8"))


def assert_whole(conversation, folder):
    then = recorded(folder, "export.json")
    del then["version"]
    assert release.cut_down(json.loads(to_json(conversation)), then) == then
    assert "And dinner?" in to_picks(conversation)


def test_this_version_is_recorded():
    assert __version__ in [folder.name for folder in EVERY]


@each_release
def test_its_database_opens_whole_and_can_be_gone_on_with(folder):
    folders.data().mkdir(parents=True)
    shutil.copy(folder / "conversations.db", folders.data())
    with closing(ConversationStore.on_disk()) as store:
        assert_whole(trip := store.named("Trip"), folder)
        assert store.named("Hello").draft == from_text("An unsent draft")
        assert [store.reopen(state).name for state in store.layout.panes] == ["Trip", "Hello"]
        trip.append(Message(role="user", parts=from_text("And the morning after?")))
        trip.save()
        for words in ("東京", "cafe", "morning after"):
            assert {hit.name for hit in store.search(words)} == {"Trip"}


@each_release
def test_its_export_imports_whole(folder):
    with closing(ConversationStore.in_memory()) as store:
        (added,) = store.add(read_conversations(folder / "export.json"))
        assert_whole(store.open(added.id), folder)


@pytest.mark.parametrize("folder", EVERY[1:], ids=lambda folder: folder.name)
def test_its_pictures_sounds_documents_passages_and_calls_are_whole(folder):
    then = recorded(folder, "parts.json")
    del then["version"]
    kinds = {part["type"] for message in then["tree"] for part in message.get("parts") or ()}
    assert kinds == {"text", "document", "media", "recalled"}
    assert "tool" in {message["role"] for message in then["tree"]}
    folders.data().mkdir(parents=True)
    shutil.copy(folder / "conversations.db", folders.data())
    with (
        closing(ConversationStore.on_disk()) as stored,
        closing(ConversationStore.in_memory()) as imported,
    ):
        imported.add(read_conversations(folder / "parts.json"))
        assert release.cut_down(json.loads(to_json(stored.named("Parts"))), then) == then
        tree = json.loads(to_json(imported.named("Parts")))["tree"]
        assert release.cut_down(tree, then["tree"]) == then["tree"]


@each_release
def test_its_config_preset_and_theme_mean_what_they_did(folder):
    shutil.copytree(folder / "config", folders.config(), copy_function=shutil.copy)
    preferences = Preferences(Config(), COMMANDS)
    assert (preferences.mistakes, preferences.theme.dark) == ([], False)
    assert release.configured() == recorded(folder, "configured.json")
    assert load_presets().get("mine").settings


@pytest.mark.parametrize(
    ("name", "present"), [("interface.json", release.names), ("fields.json", release.fields)]
)
def test_no_command_flag_setting_route_or_field_has_gone(name, present):
    now = present()
    for folder in EVERY:
        for group, names in recorded(folder, name).items():
            assert set(names) <= set(now.get(group, ())), f"{group}, of {folder.name}"
