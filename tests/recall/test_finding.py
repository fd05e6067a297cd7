"""Passages, keywords, and the rule for when a message is about a passage."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatui.conversation.message import Message
from chatui.conversation.parts import AFTER_PASSAGES, Document, Recalled, from_text, render_passages
from chatui.errors import ChatuiError
from chatui.recall.index import Index, IndexedSource
from chatui.recall.keywords import queries_for
from chatui.recall.passages import SIZE, of_document, of_exchange, split

SAID = [
    "Thanks, that was great. Go on, tell me more.",
    "My dog is called Biscuit.",
    "We met at the Café Zoë in Malmö.",
    "The bug is in parse_header, which drops a byte.",
    "The header of the page should parse as blue.",
    "我的猫叫小白，它喜欢吃鱼。谢谢！",
    "私の妹は京都に住んでいます。ありがとうございます。",
    "I was painting the fence on Sunday.",
    "Wow, amazing! Muchas gracias. Good morning, 10.2.3.4!",
]


def found(message, *before, said=SAID):
    index = Index()
    index.update(
        (IndexedSource(number, ""), of_exchange([Message(role="user", parts=from_text(text))]))
        for number, text in enumerate(said)
    )
    hits = next(filter(None, map(index.search, queries_for(message, *before))), [])
    return hits[0].source if hits else None


@pytest.mark.parametrize(
    ("message", "best"),
    [
        ("What is the name of my dog?", 1),
        ("Which object was I painting?", 7),
        ("Tell me about Biscuit", 1),
        ("where is the cafe zoe", 2),
        ("Why would parse_header crash when the socket closes early?", 3),
        ("我的猫叫什么名字？", 5),
        ("妹はどこに住んでいますか", 6),
        ("When did I paint fences?", 7),
        ("Where did we meet?", 2),
        ("Autumn leaves cover seven quiet gardens near old stone bridges. " * 2
         + "Trains, boats, buses, trams and taxis run late. Who is Biscuit?", 1),
    ],
)  # fmt: skip
def test_a_message_finds_what_it_is_about(message, best):
    assert found(message) == best


@pytest.mark.parametrize(
    "message",
    [
        "Thanks!", "go on", "That was great, tell me more", "Amazing!", "Muchas gracias", "谢谢",
        "继续", "ありがとうございます", "Why is the sky blue?", "How do planes fly?", "", "?!",
        "What is 2+3?", "Good morning?", "What is 5+6? Explain it",
    ],
)  # fmt: skip
def test_courtesies_and_new_subjects_find_nothing(message):
    assert found(message, "Where did we meet in Malmö?") is None


GERMAN = [
    "Meine Schwester hat zwei alte Häuser in Görlitz gekauft.",
    "Was ist der beste Dünger für die Tomaten?",
    "Warum ist der Kaffee so bitter geworden? Das ist der Grund von allem.",
]
SPANISH = ["Mis abuelos vendieron los camiones en Zamora.", "¿Cuál es la mejor época de podar?"]
RUSSIAN = ["Моя сестра купила старые дома в Твери.", "Что это за птица?"]


@pytest.mark.parametrize(
    ("said", "message", "best"),
    [
        (GERMAN, "Wo steht das alte Haus?", 0),
        (GERMAN, "Was ist der Sinn von Mathematik?", None),
        (GERMAN, "Danke, das ist gut", None),
        (SPANISH, "¿Quién vendió el camión?", 0),
        (SPANISH, "¿Cuál es la capital de Mongolia?", None),
        (RUSSIAN, "А где этот старый дом?", 0),
        (RUSSIAN, "Что это такое?", None),
    ],
)
def test_other_languages_have_their_own_stems_and_common_words(said, message, best):
    assert found(message, said=said) == best


@pytest.mark.parametrize("name", ["Biscuit", "biscuit"])
def test_one_rare_name_is_enough(name):
    assert found(f"Draft a short cheerful poem starring {name} for tonight") == 1


@pytest.mark.parametrize(
    "message", ["Quote page 12", "What is on p. 12?", "Was steht auf Seite 12?"]
)
def test_a_page_is_found_by_its_number(message):
    pages = "\n\n".join(f"[Page {n}]\nSome {n + 1} things." for n in range(1, 130))
    index = Index()
    index.update([(IndexedSource(0, ""), of_document(Document("b.pdf", pages), Recalled("", "")))])
    (query,) = queries_for(message)
    assert index.search(query)[0].part.source == "b.pdf, page 12"


def test_a_passage_is_worded_as_prose():
    passage = Recalled("chat, 2026-03-14", "User: Hi\nthere\nAssistant: Hello", ("id",))
    assert render_passages([passage]).splitlines()[:4] == [
        "For background, from our chat on 2026-03-14:",
        'The user said "Hi',
        'there"',
        'The assistant said "Hello"',
    ]


def test_a_follow_up_that_names_a_new_subject_borrows_nothing():
    assert found("And Lisbon?", "Remember the painting of the fence?") is None


def test_a_follow_up_borrows_the_words_of_the_turn_before():
    assert found("and where was that?") is None
    assert found("and where was that?", "Remember the painting of the fence?") == 7
    assert found("Where was that?", "Guess.", "You painted a fence.") == 7


@given(st.text('"*^:()-+{}\0_ é猫') | st.text())
def test_no_message_is_read_as_query_syntax(text):
    assert found(f"{text} NOT NEAR(dog Biscuit) words:^*") in (1, None)


@given(st.text(st.sampled_from("ab \n.。猫")), st.integers(128, 300), st.integers(1, 40))
def test_pieces_add_up_to_the_text_and_none_is_too_long(text, size, times):
    pieces = list(split(text * times, size))
    assert "".join(pieces) == text * times
    assert max(len(piece.encode()) for piece in pieces) <= size


def test_a_passage_of_a_document_names_its_lines_and_stays_under_one_heading():
    text = "# One\n\nFirst.\n\n## Two\n\n" + "\n\n".join(f"{n} {'word ' * 100}" for n in range(3))
    passages = list(of_document(Document("notes/a.md", text), Recalled("", "")))
    assert [p.part.source.removeprefix("notes/a.md, ") for p in passages] == [
        "lines 1-3", "lines 5-7", "line 9", "line 11",
    ]  # fmt: skip
    assert passages[-1].words.startswith("a Two\n2 word")
    pages = of_document(Document("b.pdf", "[Page 3]\nThree\n\n[Page 4]\nFour"), Recalled("", ""))
    assert [(p.part.source, p.part.text) for p in pages] == [
        ("b.pdf, page 3", "Three"), ("b.pdf, page 4", "Four"),
    ]  # fmt: skip


def test_a_long_exchange_is_cut_and_each_passage_says_who_spoke_and_when():
    question = Message(role="user", parts=from_text("Why?"), created=1_700_049_600)
    reply = Message(role="assistant", parts=from_text("Because. " * (SIZE // 5)))
    first, second = (passage.part for passage in of_exchange([question, reply]))
    assert (first.source[:15], first.messages) == ("chat, 2023-11-1", (question.id, reply.id))
    assert first.text.startswith("User: Why?\nAssistant: Because.")
    assert (second.text[:18], second.messages) == ("Assistant: Because", (reply.id,))


def test_a_passage_cannot_close_its_block():
    assert render_passages([Recalled("a", f"x\n{AFTER_PASSAGES}\ny")]).count(AFTER_PASSAGES) == 1


def test_a_damaged_index_is_reported_once_and_then_starts_afresh(tmp_path):
    (path := tmp_path / "index.db").write_bytes(b"damage" * 1000)
    with pytest.raises(ChatuiError, match="damaged"):
        Index(path).sources()
    assert Index(path).sources() == []
