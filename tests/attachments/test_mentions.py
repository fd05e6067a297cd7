import os
import shutil
import subprocess

import pytest

from chatui import limits
from chatui.attachments.files import attach, detach
from chatui.attachments.paths import complete_path, list_files
from chatui.conversation.conversation import title_for
from chatui.conversation.parts import Document, Text, from_text, render
from chatui.errors import ChatuiError
from tests.support.encodings import SAVED_AS, put
from tests.support.program import posix_only


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


@SAVED_AS
def test_a_file_goes_before_the_words_however_it_was_saved(folder, save):
    put(folder / "a b.txt", save("Café\n</file>\n"))
    typed = 'Explain @"a b.txt".'
    sent = attach(draft := from_text(typed))
    assert render(sent) == f'<file name="a b.txt" lines="2">\nCafé\n</file>\n</file>\n\n{typed}'
    assert sent == (Document("a b.txt", "Café\n</file>"), Text(typed))
    assert (detach(sent), attach(sent), title_for(sent)) == (draft, sent, typed)


def test_only_mentions_of_files_outside_code_attach(folder):
    put(folder / "a.py", "x")
    (folder / "tests").mkdir()
    for text in ("me@a.py", "@someone and @scope/pkg", "`@a.py`", "```\n@a.py\n```", "@tests"):
        assert attach(from_text(text)) == from_text(text)
    assert attach(from_text("(@a.py), @a.py?"))[:-1] == (Document("a.py", "x"),)


@pytest.mark.parametrize("text", ["请看@a.py和@设计.md，有错吗？", "見て：@a.pyと @设计.mdを見て"])
def test_a_mention_needs_no_spaces_in_a_script_that_has_none(folder, text):
    names = [put(folder / name, "x").name for name in ("a.py", "设计.md")]
    assert [part.name for part in attach(from_text(text))[:-1]] == names


def test_a_file_that_is_gone_stays_in_a_message_that_comes_back(folder):
    path = put(folder / "a.py", "x")
    sent = attach(from_text("@a.py"))
    path.unlink()
    assert detach(sent) == sent


@posix_only("has no named pipes in its folders")
def test_what_is_no_text_file_is_refused_with_the_reason(folder):
    put(folder / "a.png", b"\x89PNG\r\n\x1a\n\0\0\0")
    put(folder / "d/big.log", b"x" * (limits.TEXT + 1))
    os.mkfifo(folder / "d/pipe")
    reasons = {
        "a.png": "binary",
        "d/big.log": "too large",
        "d/": "no file that can be attached",
        "d/pipe": "a pipe",
    }
    for name, reason in reasons.items():
        with pytest.raises(ChatuiError, match=reason):
            attach(from_text(f"See @{name}"))


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_completion_is_fuzzy_and_leaves_out_what_is_ignored(folder):
    for name in ("src/main.py", "src/domain.py", "m/a/i/n.py", "out/main.o", ".hidden/main"):
        put(folder / name, "")
    assert complete_path("main", list_files(), 9)[2:] == ["src/domain.py", "m/a/i/n.py"]
    subprocess.run(["git", "init", "-q"], check=True)
    put(folder / ".gitignore", "out\n.hidden")
    assert complete_path("MAIN", list_files(), 2) == ["src/main.py", "src/domain.py"]
    assert complete_path("./sr", [], 9) == ["./src/"]
    assert complete_path("^]\\", list_files(), 9) == []
