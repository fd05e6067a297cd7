"""How parts become a prompt's text, and how 0.1.0's tags become parts."""

from hypothesis import given
from hypothesis import strategies as st

from chatui.conversation.legacy import parse_tags
from chatui.conversation.parts import Document, Media, Text, render, words
from chatui.protocol.dialogue import ToolCall, Turn, alternating

LINES = ['<paste lines="1">', '<file name="a" lines="2">', "</paste>", "</file>", "@a", ""]


def test_a_file_stands_apart_and_a_paste_gets_lines_of_its_own():
    parts = (
        Media("image", "p", b""),
        Document("f", "1"),
        Text("See"),
        Document("", "2"),
        Text("!"),
    )
    assert render(parts).split("\n") == [
        "[image: p]", "", '<file name="f" lines="1">', "1", "</file>", "",
        "See", '<paste lines="1">', "2", "</paste>", "!",
    ]  # fmt: skip
    assert words(parts) == "See\n!"


@given(st.lists(st.sampled_from(LINES), max_size=12).map("\n".join))
def test_old_text_renders_as_it_was_and_no_content_ends_an_attachment(text):
    assert render(parse_tags(text)) == text
    parts = (
        Document("a&b", text),
        Text("See @a&b\n"),
        Document("", text),
        Text("\n"),
        Document("", text),
    )
    assert parse_tags(render(parts)) == parts


def test_a_tool_round_is_neither_merged_nor_dropped():
    calls = (ToolCall("1", "f", "{}"), ToolCall("2", "f", "{}"))
    turns = [
        Turn("q", "user", "Q"),
        Turn("a", "assistant", "", calls=calls),
        *(Turn(call.id, "tool", "R", call_id=call.id) for call in calls),
        Turn("b", "assistant", "A"),
    ]
    assert alternating(turns) == turns
