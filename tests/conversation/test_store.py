"""Conversations on disk."""

import os
import random
import sqlite3
import stat
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatui.conversation.database.connection import StoreError, default_path
from chatui.conversation.message import Message, Provenance
from chatui.conversation.parts import Document, Media, Recalled, Text, from_text
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.protocol.dialogue import Adapter, Cut, Sampled, ToolCall, Window
from chatui.protocol.messages import Usage
from tests.support.conversations import stored, texts
from tests.support.program import posix_only
from tests.support.shared import ROOT


def test_everything_about_a_conversation_comes_back():
    conversation = stored("Hi")
    provenance = Provenance(
        model="M",
        adapters=(Adapter("/a.gguf", "a", "control", -2.5, (1, 3)),),
        sampling={"temp": 0.1, "stop": ["x"]},
        seed=7,
        finish_reason="length",
        usage=Usage(prompt_tokens=3, first_token_ms=1.5),
    )
    reply = Message(role="assistant", parts=from_text("a\0'; --"), reasoning="r", pinned=True)
    reply.provenance, reply.sampled = provenance, Sampled("v", (1, 2))
    reply.calls = (ToolCall("c1", "weather", '{"city": "Oslo"}'),)
    conversation.append(reply)
    result = (Media("image", "map.png", b"\0\xff"), Recalled("notes", "Rain"), Text("4 °C"))
    conversation.append(Message(role="tool", parts=result, call_id="c1"))
    kept = {
        "system": "S",
        "draft": (Text("unsent"), Document("", "pasted")),
        "settings": {"temp": 0.2},
        "adapters": provenance.adapters,
        "window": Window(512, reply.id, Cut(reply.id, 1, 2, 3)),
        "created": conversation.created,
    }
    vars(conversation).update(kept)
    conversation.save()

    again = ConversationStore.on_disk().named("Hi")
    assert {name: getattr(again, name) for name in kept} == kept
    assert list(again.messages) == list(conversation.messages)
    assert again.messages.pins() == [1]


@posix_only("has no such permissions")
def test_the_store_is_the_users_alone_and_says_its_format():
    stored("Hi")
    files = [default_path().parent, *default_path().parent.iterdir()]
    assert [stat.S_IMODE(path.stat().st_mode) & 0o077 for path in files] == [0] * len(files)
    database = sqlite3.connect(default_path())
    queries = ("PRAGMA journal_mode", "PRAGMA user_version", "SELECT name FROM migrations")
    assert [database.execute(q).fetchone()[0] for q in queries] == [
        "wal",
        4,
        "conversations and messages",
    ]


def test_titles_come_from_the_first_words_and_never_collide():
    long = "Plan three days\nin Lisbon, on foot, for two people who like fish"
    names = [stored(text, "Ok").name for text in (long, "Hi", "Hi", "\x1b")]
    assert names == ["Plan three days in Lisbon, on foot, for two…", "Hi", "Hi (2)", "Untitled"]
    store = ConversationStore.on_disk()
    with pytest.raises(ChatuiError, match="already"):
        store.rename(store.named("Hi (2)"), "Hi")


def test_opening_reads_only_the_end_of_a_long_conversation():
    name = stored(*map(str, range(3000))).name
    conversation = ConversationStore.on_disk().named(name)
    assert (len(conversation.messages), conversation.messages[-1].text) == (3000, "2999")
    assert len(conversation.messages._known) < 50
    assert conversation.messages[1].text == "1"


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from("aacebdur"), st.integers(0, 99)), max_size=25))
def test_the_stored_tree_is_the_one_in_memory_and_undo_restores_it(steps):
    """Append, call tools, edit, change branch, delete, delete and undo, reopen."""

    def shape(conversation):
        return {m.id: m.parent for m in conversation.messages.everything()}, texts(conversation)

    store = ConversationStore.in_memory()
    conversation = store.new("name")
    conversation.set_draft(from_text("keeps it stored"))
    for count, (step, number) in enumerate(steps):
        path = conversation.messages
        index = number % len(path) if path else None
        if step in "ae" or index is None:
            conversation.rewind(index if step == "e" and path else len(path))
            conversation.append(Message(role="user", parts=from_text(str(count))))
        elif step == "c":
            call_tools(conversation)
        elif step == "b":
            siblings = path.children(path[index].parent)
            conversation.show(siblings[number % len(siblings)])
        elif step == "r":
            conversation = store.named("name")
        else:
            before, doomed = shape(conversation), path[index].id
            removal = conversation.delete(index)
            assert doomed not in shape(store.named("name"))[0]
            if step == "u":
                conversation = store.named("name") if number % 2 else conversation
                conversation.undelete(removal)
                assert shape(conversation) == before
        conversation.save()
        reopened = store.named("name")
        assert texts(reopened) == texts(conversation)
        assert [m.parent for m in reopened.messages] == [None, *(m.id for m in reopened.messages)][
            :-1
        ]
    assert shape(store.named("name", create=True)) == shape(conversation)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("cafe", "Un CAFÉ crème"),
        ("CRÈME caf", "Un CAFÉ crème"),
        ("strasse", "Die Straße"),
        ("東京", "明日は東京へ行きます"),
        ("京", "明日は東京へ行きます"),
        ("학교", "나는 학교에 간다"),
        ("αθηνα", "Στην Αθήνα"),
        ("🚀", "Launch 🚀"),
        ('"NEAR(a', 'say "near(a OR b)*'),
        ("lodz", "Łódź"),
        ("⭐", "كَتَبَ⭐"),
        ("كتب", "كَتَبَ⭐"),
        ("京東", None),
        ("\ud800", None),
        ("*", None),
    ],
)
def test_search_finds_any_script_and_takes_no_operators(query, found):
    lines = (
        "Un CAFÉ crème",
        "Die Straße",
        "明日は東京へ行きます",
        "나는 학교에 간다",
        "Στην Αθήνα",
    )
    stored("First", "Łódź", *lines, "Launch 🚀", "كَتَبَ⭐", 'say "near(a OR b)*')
    assert [hit.excerpt for hit in ConversationStore.on_disk().search(query)] == (
        [found] if found else []
    )


def test_an_excerpt_shows_a_match_in_a_call():
    conversation = stored("Q")
    conversation.append(Message(role="assistant", calls=(ToolCall("c", "find", '"needle"'),)))
    conversation.save()
    assert ConversationStore.on_disk().search("needle")[0].excerpt == 'find "needle"'


def test_an_excerpt_shows_the_match():
    stored("First", "Straße " * 500 + "the needle is here")
    assert "the needle is" in ConversationStore.on_disk().search("needle")[0].excerpt[:30]


def test_an_attachment_is_found_by_its_name_and_text_but_not_by_its_tags():
    stored("First", (Document("a&b.py", "needle = 1"), Text("Explain it")))
    search = ConversationStore.on_disk().search
    assert [hit.excerpt for hit in search("explain")] == ["Explain it a&b.py needle = 1"]
    assert search("needle")
    assert search("b.py")
    assert not search("lines")


def test_media_are_stored_once_and_go_with_their_last_message():
    store, picture = ConversationStore.on_disk(), Media("image", "a.png", b"pixels" * 9)
    first, second = (stored("Q", "A", (picture,), store=store) for _ in range(2))

    def blobs():
        return [row[0] for row in first.messages.tables.database.query("SELECT data FROM blobs")]

    assert blobs() == [picture.data]
    store.delete(first)
    assert store.open(second.id).messages[-1].parts == (picture,)
    removal = second.delete(2)
    assert blobs() == []
    second.undelete(removal)
    assert store.open(second.id).messages[-1].parts == (picture,)


def call_tools(conversation):
    calls = (ToolCall("a", "clock", "{}"), ToolCall("b", "clock", "{}"))
    conversation.append(Message(role="assistant", calls=calls))
    for call in calls:
        conversation.append(Message(role="tool", parts=from_text(call.id), call_id=call.id))


def test_a_deleted_call_takes_its_results_with_it_and_undo_brings_them_back():
    conversation = stored("When?")
    call_tools(conversation)
    conversation.append(Message(role="assistant", parts=from_text("Now.")))
    removal = conversation.delete(1)
    assert texts(ConversationStore.on_disk().open(conversation.id)) == ["When?", "Now."]
    conversation.undelete(removal)
    assert texts(ConversationStore.on_disk().open(conversation.id)) == [
        "When?",
        "",
        "a",
        "b",
        "Now.",
    ]


def test_deleting_leaves_no_trace_in_the_files():
    store = ConversationStore.on_disk()
    stored("Stays", store=store)
    secret = stored("About zanzibarism", "More zanzibarism " * 900, store=store)
    store.delete(secret)
    assert not store.search("zanzibarism")
    store.close()
    assert not [p for p in default_path().parent.iterdir() if b"anzibar" in p.read_bytes()]


def test_no_copy_of_deleted_text_stays_in_the_pages_of_other_messages():
    store, chance = ConversationStore.on_disk(), random.Random(0)
    chats = {word: stored(word, store=store) for word in ("zanzibarism", "other")}
    for word in chance.choices(list(chats), k=600):
        text = " ".join(f"{word}{chance.randrange(999)}" for _ in range(chance.randrange(3, 80)))
        chats[word].append(Message(role="user", parts=from_text(text)))
        chats[word].save(durable=False)
    store.delete(chats["zanzibarism"])
    store.close()
    assert b"anzibar" not in default_path().read_bytes()


def test_a_conversation_is_found_by_its_id_or_a_start_that_is_its_alone():
    store, tea = ConversationStore.on_disk(), stored("How do I make tea?")
    stored("How do I go home?")
    assert {store.named(name).id for name in ("how do i m", tea.id)} == {tea.id}
    assert store.named("How do I m", create=True).is_empty
    with pytest.raises(ChatuiError, match="2 conversations start with"):
        store.named("How")


def test_a_fork_is_a_conversation_of_its_own():
    store = ConversationStore.on_disk()
    original = stored("Q1", "A1", "Q2", "A2", store=store)
    fork = store.fork(original, 1)
    store.delete(original)
    assert texts(store.named("Q1 (fork)")) == texts(fork) == ["Q1", "A1"]


def test_two_writers_of_one_conversation_lose_nothing():
    stored("Q", "A")
    one, two = (ConversationStore.on_disk().named("Q") for _ in range(2))
    one.append(Message(role="user", parts=from_text("From one")))
    one.set_setup(system="Set by one")
    two.append(Message(role="user", parts=from_text("From two")))
    one.save()
    two.save()
    merged = ConversationStore.on_disk().named("Q")
    assert [m.text for m in merged.messages.everything()] == ["Q", "A", "From one", "From two"]
    assert merged.system == "Set by one"


def test_a_conversation_that_is_deleted_elsewhere_comes_back_if_it_goes_on():
    mine = stored("Q", "A")
    other = ConversationStore.on_disk()
    other.delete(other.named("Q"))
    mine.append(Message(role="user", parts=from_text("More")))
    mine.save()
    assert texts(other.named("Q")) == ["Q", "A", "More"]
    assert mine.was_revived()


def test_two_drafts_for_one_conversation_are_both_kept():
    stored("Q", "A")
    opened = [
        (store, store.named("Q"))
        for store in (ConversationStore.on_disk(), ConversationStore.on_disk())
    ]
    for (_, conversation), draft in zip(opened, ("one", "two"), strict=True):
        conversation.set_draft(from_text(draft))
        conversation.save()
    for store, conversation in opened:
        store.leave(conversation)
    assert ConversationStore.on_disk().named("Q").draft == from_text("two\n\none")


def test_processes_that_start_together_share_a_new_store():
    program = (
        "from tests.support.conversations import stored\n"
        "for n in range(20): assert not stored('Same', 'title').store_error"
    )
    processes = [subprocess.Popen([sys.executable, "-c", program], cwd=ROOT) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert len({summary.name for summary in ConversationStore.on_disk().listings()}) == 80


def test_on_a_full_disk_the_chat_goes_on_and_is_saved_once_there_is_room():
    store = ConversationStore.on_disk()
    conversation = stored("Q", "A", store=store)
    database = conversation.messages.tables.database
    database.query("PRAGMA max_page_count = 1")
    conversation.append(Message(role="user", parts=from_text("long " * 9000)))
    store.leave(conversation)
    assert "is full" in conversation.store_error.cause
    assert len(store.open(conversation.id).messages) == 3
    assert store.at_risk() == [conversation]

    database.query("PRAGMA max_page_count = 100000")
    store.leave(store.new())
    assert (store.at_risk(), len(ConversationStore.on_disk().named("Q").messages)) == ([], 3)


def spoil_header(path):
    path.write_bytes(b"Not a database at all. " * 200)


def from_the_future(path):
    database = sqlite3.connect(path)
    database.execute("PRAGMA user_version = 99")
    database.close()


def someone_elses(path):
    path.unlink()
    sqlite3.connect(path).execute("CREATE TABLE theirs (x)").connection.close()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (spoil_header, "damaged"),
        (from_the_future, "newer chatui"),
        (someone_elses, "another program"),
    ],
)
def test_a_store_that_cannot_be_used_is_named_and_left_untouched(spoil, cause):
    store = ConversationStore.on_disk()
    stored("Q", store=store)
    store.close()
    spoil(default_path())
    before = default_path().read_bytes()
    with pytest.raises(StoreError, match=cause):
        ConversationStore.on_disk()
    assert default_path().read_bytes() == before


def test_damage_that_is_found_midway_stops_all_writing():
    store = ConversationStore.on_disk()
    stored(*(f"Text {n} " + "x" * 500 for n in range(200)), store=store)
    store.close()
    data = bytearray(default_path().read_bytes())
    page = data.index(b"Text 100 x") // 4096 * 4096
    data[page : page + 4096] = b"\xff" * 4096
    default_path().write_bytes(data)

    store = ConversationStore.on_disk()
    conversation = store.open(store.listings()[0].id)
    assert 50 < len(list(conversation.messages)) < 100
    conversation.append(Message(role="user", parts=from_text("More")))
    store.leave(conversation)
    assert "damaged" in conversation.store_error.cause
    store.close()
    assert default_path().read_bytes() == data


def test_a_folder_that_cannot_be_written_is_named(home, monkeypatch):
    def refuse(*_):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(os, "open", refuse)  # Permissions don't hold for root, who may run this.
    with pytest.raises(StoreError, match=r"Can't write to .*conversations\.db: Read-only"):
        ConversationStore.on_disk()
