"""Which of the user's sentences are kept when not all can be."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatui.conversation.message import Message
from chatui.conversation.notes import notes_of, sentences_of
from chatui.conversation.parts import from_text
from chatui.protocol.dialogue import Note
from chatui.protocol.window import best_notes


def weight(text):
    message = Message(role="user", parts=from_text(text))
    return notes_of(message, 0, is_first=False)[-1].weight


@given(st.text("ab .?\n。`") | st.text(), st.integers(1, 60))
def test_sentences_add_up_to_the_text(text, times):
    assert "".join(sentences_of(text * times)) == (text * times).rstrip()


def test_an_abbreviation_ends_no_sentence():
    assert sentences_of("See Dr. Okafor, e.g. today. OK?") == [
        "See Dr. Okafor, e.g. today.",
        " OK?",
    ]


LASTING = [
    "My son is called Arjun.",
    "Always answer in French.",
    "Keep your answers short.",
    "Der Schlüssel liegt unter dem Blumentopf.",
    "Write in British English from now on.",
    "I have a cat. She is diabetic.",
    "Since I'm vegan, what can I cook?",
    "Meine Tochter hat eine Allergie.",
    "No tenemos coche.",
    "我对花生过敏。",
]
PASSING = [
    "Why is the sky blue?",
    "Tell me about Rome.",
    "Thanks!",
    "I love it.",
    "I never knew that!",
    "Nenne Gründe dafür.",
    "Das ist eine gute Antwort.",
    "```\nx = 1",
]


@pytest.mark.parametrize("lasting", LASTING)
def test_a_fact_or_a_rule_outweighs_small_talk(lasting):
    assert [text for text in PASSING if weight(text) >= weight(lasting)] == []


@given(st.lists(st.tuples(st.text("ab", min_size=1, max_size=9), st.integers(0, 3))))
def test_a_note_that_has_lost_its_place_never_regains_it(said):
    notes = [Note(str(n), 0, 1, text, weight, 0) for n, (text, weight) in enumerate(said)]
    for count in range(1, len(notes)):
        before, after = (best_notes(notes[:end], 20, len) for end in (count, count + 1))
        assert set(after) <= {*before, notes[count]}
