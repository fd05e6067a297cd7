import subprocess

import pytest

from chatui.errors import ChatuiError
from chatui.tools.builtin import calculate, list_files, read_file, search_files
from tests.support.media import pdf
from tests.support.program import posix_only


@posix_only("needs rights for links")
def test_files_stay_inside_the_folder_and_what_git_ignores_is_not_listed(tmp_path, monkeypatch):
    (folder := tmp_path / "project" / "src").mkdir(parents=True)
    monkeypatch.chdir(folder.parent)
    subprocess.run(["git", "init", "-q"], check=True)
    for name in ("../outside", "src/a.py", "built.log"):
        (folder.parent / name).write_text("one\nThe Needle\n")
    (folder.parent / ".gitignore").write_text("*.log")
    (folder / "link").symlink_to(tmp_path / "outside")
    assert list_files().split() == ["src/a.py"]
    assert list_files("*.py") == list_files("src/") == "src/a.py"
    assert search_files("needle") == "src/a.py:2: The Needle"
    assert read_file("src/a.py", start_line=2) == "The Needle"
    for path in ("../outside", "src/link", str(tmp_path / "outside")):
        with pytest.raises(ChatuiError, match="outside the working folder"):
            read_file(path)


def test_documents_are_read_and_searched_as_attachments_are(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.pdf").write_bytes(pdf("The Needle"))
    assert read_file("a.pdf") == "[Page 1]\nThe Needle"
    assert search_files("needle") == "a.pdf:2: The Needle"


@posix_only("needs rights for links")
def test_a_search_never_looks_into_a_hidden_or_ignored_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "-q"], check=True)
    (tmp_path / ".gitignore").write_text("*.key")
    for name in (".env", "a.key"):
        (tmp_path / name).write_text("SECRET")
        (tmp_path / f"link to {name}.txt").symlink_to(name)
    assert search_files("secret") == "Nothing was found."


@pytest.mark.parametrize(
    ("expression", "value"),
    [("2^10 + 1", "1025"), ("0.1 + 0.2", "0.3"), ("round(sqrt(2) * pi, 2)", "4.44")],
)
def test_the_calculator(expression, value):
    assert calculate(expression) == value


@pytest.mark.parametrize("expression", ["9**9**9", "1/0", "open('x')", "'a'.upper()", "1 +", ""])
def test_the_calculator_does_nothing_else(expression):
    with pytest.raises(ChatuiError, match="can't be calculated"):
        calculate(expression)
