"""After a deletion, a planted secret is in no file under the home folder."""

import shutil
from contextlib import closing

import pytest

from chatui import AsyncChat
from chatui.backends.local import engines
from chatui.conversation.database.connection import default_path
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.conversation.reverting import revert
from chatui.conversation.store import ConversationStore
from chatui.engine.cache import snapshot_file
from chatui.files import folders, kv_folder
from chatui.protocol.sharing import records
from chatui.transfer import rescue
from tests.support.chats import chat_on
from tests.support.encodings import put
from tests.support.program import chatui
from tests.support.rig import Rig
from tests.support.scripted import Scripted
from tests.support.shared import ROOT

SECRET = "zanzibarquux"


def holders(home, secret=SECRET):
    files = (path for path in home.rglob("*") if path.is_file())
    return [path.name for path in files if secret.lower().encode() in path.read_bytes().lower()]


@pytest.fixture
def store():
    with closing(ConversationStore.on_disk()) as store:
        yield store


def talk(store, *texts):
    conversation = store.new()
    roles = ("user", "assistant")
    conversation.extend(Message(role=roles[n % 2], parts=from_text(t)) for n, t in enumerate(texts))
    return conversation


def all_texts(conversation):
    every = conversation.messages.everything()
    texts = {message.id: message.text for message in every}
    return sorted((m.text, texts.get(m.parent, "")) for m in every)


@pytest.mark.parametrize("from_the_old_branch", [False, True])
def test_the_copies_that_an_edit_made_go_too_and_come_back_with_undo(
    store, home, from_the_old_branch
):
    conversation = talk(store, "One", "A", SECRET, "B")
    edit = conversation.revise(0, from_text("Uno"))
    if from_the_old_branch:
        revert(conversation, edit)
    before = all_texts(conversation)
    deletion = conversation.delete(2)
    assert holders(home) == []
    assert all_texts(store.open(conversation.id)).count(("B", "A")) == 2
    revert(conversation, deletion)
    assert all_texts(store.open(conversation.id)) == before


def test_discarding_an_edit_keeps_the_messages_that_it_had_copied(store):
    conversation = talk(store, "One", "A", "Two")
    conversation.revise(0, from_text("Uno"))
    conversation.delete(0)
    assert [message.text for message in conversation.messages] == ["One", "A", "Two"]


def test_a_title_that_was_made_from_it_goes_and_comes_back_with_undo(store, home):
    conversation = talk(store, SECRET, "Noted", "Next", "B")
    deletion = conversation.delete(0)
    assert (holders(home), conversation.name) == ([], "Noted")
    revert(conversation, deletion)
    assert conversation.name == SECRET


def test_a_conversation_that_is_only_a_draft_goes(store, home):
    conversation = store.new()
    conversation.set_draft(from_text(SECRET))
    conversation.save()
    store.delete(conversation)
    assert holders(home) == []


def test_the_logs_are_emptied(store, home):
    put(folders.logs() / "mcp-notes.log", f"Called with {SECRET}")
    talk(store, "One", "A", SECRET).delete(2)
    assert holders(home) == []


def test_a_large_store_is_scrubbed_when_it_closes(home, monkeypatch):
    monkeypatch.setattr("chatui.conversation.database.tables._QUICK_TO_SCRUB", 0)
    with closing(ConversationStore.on_disk()) as store:
        talk(store, "One", "A", SECRET).delete(2)
    assert holders(home) == []


def test_the_copy_that_a_migration_made_goes(home):
    default_path().parent.mkdir(parents=True)
    shutil.copy(ROOT / "tests/releases/0.1.0/conversations.db", default_path())
    chatui("chats")
    assert "conversations.v2.db" in holders(home, "Plan a day")
    chatui("chats", "--delete", "Trip")
    assert holders(home, "Plan a day") == []


async def test_a_rescue_file_loses_the_message_and_keeps_what_only_it_has(store, home):
    conversation = talk(store, "One", "A", SECRET, "B")
    stale = store.open(conversation.id)
    stale.read_only = True
    stale.append(Message(role="user", parts=from_text("Unsaved")))
    rescue._write(stale)
    chat = chat_on(Scripted(), conversation=conversation, store=store)
    chat.delete(2)
    assert (holders(home), len(holders(home, "Unsaved"))) == ([], 1)
    chat.app.delete(conversation, is_shown=True)
    assert holders(home, "Unsaved") == []


def saved_texts(model):
    """A snapshot has tokens, so its bytes don't spell the text."""
    piece = Rig(model).vocabulary.piece
    suffixes = ((s.path, "." + s.path.name.partition(".")[2]) for s in kv_folder.listing())
    snapshots = (snapshot_file.read(path, suffix, states=False) for path, suffix in suffixes)
    return [
        b"".join(map(piece, each.contents.tokens)).decode(errors="replace") for each in snapshots
    ]


@pytest.mark.parametrize("keep_alive", [0, "5m"])
async def test_an_engine_that_has_read_it_does_not_save_it_on_the_way_out(tiny, keep_alive):
    async with AsyncChat(tiny(), name="k", max_tokens=2) as chat:
        await chat.send(SECRET)
    engines.save()
    assert any(SECRET in text for text in saved_texts(tiny()))
    async with AsyncChat(tiny(), name="k", max_tokens=2, keep_alive=keep_alive) as chat:
        await chat.send("Two")
        chat._chat().delete(0)
    assert all(map(engines.stop, records()))
    assert not any(SECRET in text for text in saved_texts(tiny()))
