"""Saved conversations from the command line. Every call is a new process."""

import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from chatui.conversation.database.connection import default_path
from chatui.conversation.store import ConversationStore
from chatui.files import kv_folder
from tests.support.conversations import stored, texts
from tests.support.program import CHATUI, chatui, chatui_json
from tests.support.servers.canned import canned, stream

CAPITALS = {"France": "Paris", "Italy": "Rome"}


def test_each_new_process_reads_only_what_is_new_and_answers_as_a_cold_one_does(small_model):
    options = (
        "-sys",
        "You are a helpful assistant.",
        "--temp",
        "0",
        "-c",
        "112",
        "-n",
        "8",
        "--json",
    )
    dropped = []
    for turn, (country, capital) in enumerate(([*CAPITALS.items()] * 3)[:6]):
        question = ("ask", small_model, f"What is the capital of {country}?", *options)
        warm = chatui_json(*question, "--chat", "warm")
        cold = chatui_json(*question, "--chat", "cold", "--no-cache")
        assert warm["text"] == cold["text"] == f"The capital of {country} is {capital}."
        assert cold["cached_tokens"] == 0
        assert turn == 0 or warm["prompt_tokens"] - warm["cached_tokens"] <= 7 + 16
        dropped.append(warm["dropped_messages"])
    assert dropped[2] == 0 < dropped[4], "a plain turn, one that overflows, and one after that"
    assert [s["chat"] for s in chatui_json("cache", "--json")["snapshots"]] == ["warm"]
    assert chatui_json("cache", "--clear", "--json")["bytes"] == 0


def test_ask_keeps_a_conversation_only_when_told_and_only_if_it_was_answered(tiny, home):
    chatui("ask", tiny(), "Hi", "-n", "1")
    chatui("ask", tiny(), "Hi", "--chat", "x", "--dry-run")
    assert not (home / "data").exists()
    assert not kv_folder.listing()
    assert chatui("ask", tiny(), "Hi " * 99, "--chat", "x", "-c", "64").returncode == 1
    assert chatui_json("chats", "--json") == []


def test_a_dry_run_shows_a_saved_conversation_and_leaves_it_as_it_was(tiny):
    stored("Earlier", "Answer", name="x")
    before = chatui("export", "x", "--format", "json").stdout
    prompt = chatui_json("ask", tiny(), "Now", "--chat", "x", "--dry-run", "-sys", "S")["prompt"]
    assert prompt.index("Earlier") < prompt.index("Now")
    assert chatui("export", "x", "--format", "json").stdout == before


def test_calls_without_a_chat_share_a_long_system_prompt_and_one_file(tiny):
    arguments = ("-sys", "Many rules. " * 40, "-n", "1", "--json")
    cached = [chatui_json("ask", tiny(), q * 70, *arguments)["cached_tokens"] for q in ("a ", "b ")]
    assert cached[0] == 0
    assert cached[1] > 300
    assert len(chatui_json("cache", "--json")["snapshots"]) == 1


def test_chats_lists_by_recency_and_searches():
    stored("Soup recipe", "Use a café au lait")
    stored("[bold]Trip", "Lisbon")
    assert [chat["name"] for chat in chatui_json("chats", "--json")] == [
        "[bold]Trip",
        "Soup recipe",
    ]
    (found,) = chatui_json("chats", "--search", "cafe", "--json")
    assert (found["name"], found["matches"]) == ("Soup recipe", ["Use a café au lait"])
    assert "2 messages  [bold]Trip" in chatui("chats").stdout
    assert 'Did you mean "Soup recipe"' in chatui("export", "recipe").stderr
    assert chatui("export", "soup", "--format", "md").stdout.startswith("# Soup recipe")


def test_further_matches_are_counted_and_an_ambiguous_start_is_called_that():
    stored("Write a poem", *["A word"] * 5)
    stored("Write a letter", "Dear")
    assert "and 2 more" in chatui("chats", "--search", "word").stdout
    error = chatui("export", "Write").stderr
    assert all(words in error for words in ("2 conversations", "Write a poem", "Write a letter"))


def test_what_is_imported_can_be_gone_on_with_and_exported(tiny, tmp_path):
    messages = [
        {"role": r, "content": c} for r, c in (("system", "S"), ("user", "Q"), ("assistant", "A"))
    ]
    (tmp_path / "in.jsonl").write_text("\r\n".join(map(json.dumps, messages)), encoding="utf-16")
    results = [chatui("import", tmp_path / "in.jsonl", "--name", "mine") for _ in range(2)]
    assert [result.stdout for result in results] == ["mine\n"] * 2
    assert "here already" in results[1].stderr
    chatui("ask", tiny(), "More", "--chat", "mine", "-n", "1")
    exported = chatui_json("export", "mine", "--format", "json")["messages"]
    assert exported[:4] == [*messages, {"role": "user", "content": "More"}]


def test_a_damaged_store_fails_only_what_needs_it(tiny):
    default_path().parent.mkdir(parents=True)
    default_path().write_text("damaged " * 999)
    for command in (("chats",), ("ask", tiny(), "Hi", "--chat", "x")):
        result = chatui(*command)
        assert result.returncode == 1
        assert "is damaged" in result.stderr
    assert chatui("ask", tiny(), "Hi", "-n", "1").returncode == 0
    assert default_path().read_text() == "damaged " * 999


def test_one_word_is_the_prompt_if_the_conversation_exists(tiny):
    chatui("ask", tiny(), "Hi", "--chat", "k", "-n", "1")
    assert chatui("ask", "--chat", "k", "thanks", "-n", "1").returncode == 0
    assert texts(ConversationStore.on_disk().named("k"))[2] == "thanks"


def test_a_refused_message_books_no_scrubbing_of_the_store(tiny):
    stored("Q", "A", name="a")
    with closing(sqlite3.connect(default_path())) as database:
        database.executescript("CREATE TABLE pad AS SELECT zeroblob(999999); DROP TABLE pad")
        assert chatui("ask", tiny(), "word " * 999, "--chat", "a", "-c", "256").returncode == 1
        free_pages = database.execute("PRAGMA freelist_count").fetchone()[0]
    assert free_pages > 100, "VACUUM would have given them back"


@pytest.mark.parametrize("earlier", [(), ("Q", "A")], ids=["new", "existing"])
def test_scripts_that_ask_at_once_add_to_one_branch_of_one_conversation(earlier):
    if earlier:
        stored(*earlier, name="k")
    questions = [f"Question {number}" for number in range(4)]
    with canned(["m"], *[stream({"content": "A"})] * 4) as (url, bodies):
        asks = [
            subprocess.Popen(
                [CHATUI, "ask", url, question, "--chat", "k"], stdin=subprocess.DEVNULL
            )
            for question in questions
        ]
        assert [ask.wait() for ask in asks] == [0] * 4
    store = ConversationStore.on_disk()
    assert [listing.name for listing in store.listings()] == ["k"]
    assert sorted(texts(store.named("k"))[len(earlier) :: 2]) == questions
    assert [len(body["messages"]) - len(earlier) for body in bodies] == [1, 3, 5, 7]
