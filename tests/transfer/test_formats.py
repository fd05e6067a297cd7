"""Export and import."""

import contextlib
import json
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatui.conversation.detached import ConversationTree
from chatui.conversation.message import Message, Provenance
from chatui.conversation.parts import Document, Media, Recalled, Text, from_text
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.protocol.dialogue import Sampled, ToolCall, Window
from chatui.transfer.documents import WRITERS, to_html, to_markdown
from chatui.transfer.native import to_json
from chatui.transfer.reading import read_conversations
from tests.support.conversations import stored, texts

Q, A = {"role": "user", "content": "Q"}, {"role": "assistant", "content": "Ä"}


def imported(store, tmp_path, text):
    (tmp_path / "in.json").write_text(text, encoding="utf-8")
    return store.add(read_conversations(tmp_path / "in.json"))


def branched():
    conversation = stored("Q1", "A1", "Q2", "A2")
    conversation.rewind(1)
    reply = Message(
        role="assistant", parts=from_text('"tokens": [\n1,\n 2]'), reasoning="why", pinned=True
    )
    reply.sampled, reply.provenance = Sampled("v", (1, 2, 3)), Provenance(model="M", seed=3)
    conversation.append(reply)
    conversation.set_setup(system="S")
    conversation.move_window(Window(512, reply.id))
    conversation.settings["stop"] = ("x",)
    return conversation


def test_json_imports_back_whole_and_only_once(tmp_path):
    conversation, store = branched(), ConversationStore.in_memory()
    document = to_json(conversation)
    assert [m["role"] for m in json.loads(document)["messages"]] == ["system", "user", "assistant"]
    added = [imported(store, tmp_path, document)[0] for _ in range(2)]
    assert [(a.created, a.messages) for a in added] == [(True, 5), (False, 0)]
    copy = store.named("Q1")
    assert to_json(copy) == document
    assert ConversationTree.of(copy).messages == ConversationTree.of(conversation).messages


def test_the_messages_after_an_edit_keep_their_dates_through_an_export(tmp_path):
    conversation, store = stored("Q1", "A1", "Q2", name="Old"), ConversationStore.in_memory()
    dates = [message.created for message in conversation.messages[1:]]
    conversation.revise(0, from_text("Mended"))
    imported(store, tmp_path, to_json(conversation))
    first, *later = store.named("Old").messages
    assert (first.text, [message.created for message in later]) == ("Mended", dates)


def test_new_kinds_of_part_go_in_new_fields_and_come_back(tmp_path):
    typed = '<paste lines="1">\ntyped\n</paste>'
    parts = (
        Media("image", "a.png", b"\xff"),
        Recalled("r", "old"),
        Document("f", "x"),
        Text(typed),
    )
    conversation, store = stored(parts, "", name="Rich"), ConversationStore.in_memory()
    conversation.messages[-1].calls = (ToolCall("c1", "look", "{}"),)
    conversation.append(Message(role="tool", parts=from_text("Seen"), call_id="c1"))
    conversation.set_draft((Text("See "), Document("", "this")))
    exported = json.loads(to_json(conversation))
    question, call, result = exported["messages"]
    text = f'<file name="f" lines="1">\nx\n</file>\n\n{typed}'
    assert (question["content"], exported["tree"][0]["text"]) == (text, text)
    assert exported["draft"] == 'See \n<paste lines="1">\nthis\n</paste>'
    assert (call["tool_calls"][0]["id"], result["tool_call_id"]) == ("c1", "c1")
    imported(store, tmp_path, json.dumps(exported))
    copy = store.named("Rich")
    assert (list(copy.messages), copy.draft) == (list(conversation.messages), conversation.draft)


@pytest.mark.parametrize("format", ["markdown", "html"])
def test_a_document_to_read_has_no_recalled_passages(format):
    document = WRITERS[format](stored((Recalled("notes", "Said before"), Text("Asked now")), "A"))
    assert ("Said before" in document, "Asked now" in document) == (False, True)


def test_a_later_export_adds_its_new_messages_and_an_edited_one_is_kept_apart(tmp_path):
    conversation, store = branched(), ConversationStore.in_memory()
    imported(store, tmp_path, to_json(conversation))
    conversation.append(Message(role="user", parts=from_text("Later")))
    assert imported(store, tmp_path, to_json(conversation))[0][1:] == ("Q1", 1, False)
    assert texts(store.named("Q1"))[-1] == "Later"
    for _ in range(2):
        imported(store, tmp_path, to_json(conversation).replace("Later", "Edited"))
    assert {s.name for s in store.listings()} == {"Q1", "Q1 (2)"}
    assert texts(store.named("Q1 (2)"))[-1] == "Edited"


@pytest.mark.parametrize(
    ("values", "count"),
    [
        ([[Q, A]], 1),
        ([{"messages": [Q, A]}], 1),
        ([Q, A], 1),
        ([{"messages": [Q, A]}, {"messages": [Q, A, Q]}, [Q, A]], 2),
        ([[{"messages": [Q, A]}, [Q, A, Q]]], 2),
    ],
    ids=["list", "object", "message lines", "conversation lines", "list of conversations"],
)
def test_message_lists_import_in_each_usual_shape_and_only_once(tmp_path, values, count):
    store = ConversationStore.in_memory()
    for _ in range(2):
        imported(store, tmp_path, "\n\n".join(map(json.dumps, values)))
    assert len(store.listings()) == count
    assert texts(store.named("Q")) == ["Q", "Ä"]


def test_one_bad_line_imports_nothing_and_is_named(tmp_path):
    store = ConversationStore.in_memory()
    with pytest.raises(ChatuiError, match="Message 2 of conversation 2"):
        imported(store, tmp_path, f"{json.dumps([Q, A])}\n{json.dumps([Q, {'role': 'user'}])}")
    assert not store.listings()


def test_a_spoiled_export_is_imported_soundly_or_refused(tmp_path):
    document = to_json(branched())
    ids = [message["id"] for message in json.loads(document)["tree"]]
    junk = st.sampled_from([None, "", "x", -1, 2**70, 1e300, [], {}, {"temp": "x"}, "\ud800", *ids])
    outcomes = set()

    @settings(max_examples=400)
    @given(st.data())
    def check(data):
        value, store = json.loads(document), ConversationStore.in_memory()
        part = data.draw(st.sampled_from([value, value["window"], *value["tree"]]))
        part[data.draw(st.sampled_from(sorted(part)))] = data.draw(junk)
        added = []
        with contextlib.suppress(ChatuiError):
            added = imported(store, tmp_path, json.dumps(value))
        outcomes.add(len(added))
        for conversation in (store.open(each.id) for each in added):
            assert conversation.messages[0].parent is None
            assert "<h1>" in to_html(conversation)

    check()
    assert outcomes == {0, 1}


def test_html_keeps_text_as_text_and_fetches_nothing():
    hostile = "<script>a</script> <img src=x onerror=b> ![c](http://d/e) [f](javascript:g) &amp;"
    conversation = stored(hostile, hostile + "\n\n**bold**", name=f"</title>{hostile}")
    conversation.set_setup(system=hostile)
    conversation.messages[1].reasoning = hostile
    tags, words = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes).values()])
    parser.handle_data = words.append
    parser.feed(to_html(conversation))
    assert "strong" in tags
    assert not tags & {"script", "img", "javascript:g"}
    assert "".join(words).count("<script>a</script> <img src=x onerror=b>") == 6
    assert "".join(words).count("&amp;") == 6


def test_markdown_closes_a_code_block_that_a_stop_left_open():
    document = to_markdown(stored("Q", "```py\nhalf", "Next"))
    assert document == "# Q\n\n## You\n\nQ\n\n## Assistant\n\n```py\nhalf\n```\n\n## You\n\nNext\n"


def test_markdown_fences_an_attachment():
    text = (Document("a.md", "```\n<b>"), Text("Why?"))
    assert "a.md:\n\n````\n```\n<b>\n````\n\nWhy?" in to_markdown(stored(text))
