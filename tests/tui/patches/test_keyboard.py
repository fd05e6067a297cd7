import pytest
from hypothesis import given
from hypothesis import strategies as st
from textual import events

from chatui.tui.patches.keyboard import ConsoleParser, Parser


def meaning(parser, *reads):
    return [
        ("paste", event.text) if isinstance(event, events.Paste) else event.key
        for data in reads
        for event in parser.feed(data)
    ]


@given(st.text("a\r\x1b[20~歪"), st.integers(1, 9))
def test_a_paste_is_one_event_however_it_arrives(text, size):
    rest = f"{text}\x1b[201~b"
    reads = ["a\x1b[200~", *(rest[at : at + size] for at in range(0, len(rest), size))]
    assert meaning(Parser(), *reads) == ["a", ("paste", text), "b"]


def test_in_windows_old_console_lines_that_come_at_once_are_a_paste():
    assert meaning(ConsoleParser(), "if x:\r\tdone()\r") == [("paste", "if x:\r\tdone()\r")]
    assert meaning(ConsoleParser(), "o", "k\r", "\x1b[A") == ["o", "k", "enter", "up"]


@pytest.mark.parametrize(
    ("sequence", "key"),
    [
        ("1081;5u", "ctrl+q"),
        ("1094::119;5u", "ctrl+w"),
        ("957;5u", "ctrl+n"),
        ("59::113;5u", "ctrl+q"),
        ("1504::98;5u", "ctrl+b"),
        ("112::114;5u", "ctrl+p"),  # Dvorak keeps its own letters.
        ("97:65;6u", "ctrl+shift+a"),
        ("13;2u", "shift+enter"),
    ],
)
def test_shortcuts_work_on_layouts_without_latin_letters(sequence, key):
    assert meaning(Parser(), f"\x1b[{sequence}") == [key]
