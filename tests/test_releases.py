"""What any release stored still opens, and what it offered is still there."""

import json
import shutil
from contextlib import closing

import pytest

from chatui import __version__
from chatui.commands.table import COMMANDS
from chatui.conversation.detached import ConversationTree
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.conversation.summaries import latest_summary
from chatui.files import folders
from chatui.library.presets import load_presets
from chatui.settings.config import Config
from chatui.transfer.native import encode, to_json
from chatui.transfer.reading import read_conversations
from chatui.tui.preferences import Preferences
from tests.support import release
from tests.support.exports import run_import

EVERY = sorted(release.RELEASES.glob("*.*"))
each_release = pytest.mark.parametrize("folder", EVERY, ids=lambda folder: folder.name)


def recorded(folder, name):
    return json.loads((folder / name).read_text(encoding="utf-8"))


def with_paths(conversation):
    return json.loads(encode(ConversationTree.of(conversation)))


def assert_whole(conversation, folder):
    then = recorded(folder, "export.json")
    del then["version"]
    assert release.cut_down(json.loads(to_json(conversation)), then) == then
    assert "And dinner?" in release.every_pick(conversation)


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
        assert release.cut_down(with_paths(stored.named("Parts")), then) == then
        tree = with_paths(imported.named("Parts"))["tree"]
        assert release.cut_down(tree, then["tree"]) == then["tree"]


@pytest.mark.parametrize("folder", EVERY[2:], ids=lambda folder: folder.name)
def test_its_backup_restores_its_conversations_and_its_character(folder):
    with closing(ConversationStore.in_memory()) as store:
        _, _, damage = run_import(folder / "backup.zip", store)
        assert not damage
        assert_whole(store.named("Trip"), folder)
    character = load_presets().get("Mira").character
    assert (character.greeting, character.lore[0].keys) == ("Ahoy, {{user}}.", ("kraken",))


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


@pytest.fixture(params=["database", "export"])
def revised(request):
    """Opens a release's conversation with edits and summaries, from its database or its export."""

    def open_it(folder):
        if request.param == "database":
            folders.data().mkdir(parents=True)
            shutil.copy(folder / "revised/conversations.db", folders.data())
        store = ConversationStore.on_disk()
        if request.param == "export":
            store.add(read_conversations(folder / "revised/export.json"))
        return store.named("Story")

    return open_it


@each_release
def test_its_edits_and_summaries_open_whole(revised, folder):
    then = recorded(folder, "revised/export.json")
    now = release.cut_down(json.loads(to_json(revised(folder))), then)
    for field in ("tree", "leaf", "messages", "window"):
        assert now[field] == then[field]


def test_summaries_from_before_they_were_marked_still_stand_in_for_older_messages(revised):
    conversation = revised(release.RELEASES / "0.2.0")
    messages = conversation.messages
    marked = {index: m.kind for index, m in enumerate(messages) if m.kind != "message"}
    assert marked == {8: "summary_request", 9: "summary", 16: "summary_request", 17: "summary"}
    assert messages[latest_summary(messages).request].id == conversation.window.summary


def test_copies_from_before_they_were_marked_name_their_originals(revised):
    messages = revised(release.RELEASES / "0.2.0").messages
    copies = [message for message in messages.everything() if message.copy_of]
    originals = [messages.find(copy.copy_of) for copy in copies]
    assert [m.text for m in copies] == [m.text for m in originals]
    assert len({m.created for m in messages.everything()}) == 54 - len(copies)
    assert copies
    assert not any(original.copy_of for original in originals)


def test_a_new_export_says_which_messages_are_summaries_or_copies(revised, tmp_path):
    def marks(conversation):
        return [(m.id, m.kind, m.copy_of) for m in conversation.messages.everything()]

    conversation = revised(release.RELEASES / "0.2.0")
    conversation.append(Message(role="user", parts=conversation.messages[8].parts))
    (tmp_path / "new.json").write_text(to_json(conversation), encoding="utf-8")
    store = ConversationStore.in_memory()
    store.add(read_conversations(tmp_path / "new.json"))
    assert marks(store.named("Story")) == marks(conversation)
    assert store.named("Story").messages[-1].kind == "message"
