"""Indexing a folder."""

import os
import subprocess

import pytest

from chatui import limits
from chatui.files import index_folder
from chatui.recall import knowledge
from chatui.recall.keywords import queries_for
from tests.support.media import pdf, picture


@pytest.fixture
def notes(tmp_path):
    (root := tmp_path / "notes").mkdir()
    (root / "boat.md").write_text("# Boat\n\nThe mooring costs 90 euros.\n")
    (root / "shed.txt").write_bytes("One\r\n\r\nThe padlock code is 4711.".encode("utf-16"))
    return root


def updated(root):
    (folder := knowledge.Folder(str(root), index_folder.path_for(str(root)))).update()
    return folder


def sources(folder, message):
    return [hit.part.source for hit in folder.search(queries_for(message)[0])]


def test_passages_carry_their_place_and_what_cannot_be_read_is_listed(notes, tmp_path):
    subprocess.run(["git", "init", "-q", notes], check=True)
    (notes / "manual.pdf").write_bytes(pdf("Contents", "Descale the kettle monthly"))
    (notes / "photo.png").write_bytes(picture().data)
    (notes / "broken.pdf").write_bytes(b"%PDF-1.4 and no more")
    (notes / ".gitignore").write_text("ignored.txt")
    for secret in (notes / "ignored.txt", notes / ".env", notes / "old.md~", tmp_path / "outside"):
        secret.write_text("The padlock code is secret.")
    (notes / "link.txt").symlink_to(tmp_path / "outside")
    folder = updated(notes)
    assert sources(folder, "What is the padlock code?") == ["shed.txt, lines 1-3"]
    assert sources(folder, "How often to descale the kettle?") == ["manual.pdf, page 2"]
    assert sources(folder, "Write a poem on winter") == []
    assert (folder.files, [why.split()[0] for why in folder.skipped]) == (
        3, ["broken.pdf", "photo.png"],
    )  # fmt: skip


def test_only_changed_files_are_read_again_and_old_text_is_never_found(notes, monkeypatch):
    folder, read, real = updated(notes), [], knowledge.read_file
    monkeypatch.setattr(
        knowledge, "read_file", lambda p: read.append(os.path.basename(p)) or real(p)
    )
    (notes / "boat.md").write_text("The anchor is rusty.")
    assert folder.search(queries_for("mooring costs")[0]) is None
    folder = updated(notes)
    assert (read, sources(folder, "mooring costs")) == (["boat.md"], [])
    assert sources(folder, "rusty anchor") == ["boat.md, line 1"]
    (notes / "shed.txt").unlink()
    assert sources(updated(notes), "padlock code") == []
    index_folder.clear()
    assert folder.search(queries_for("rusty anchor")[0]) is None


@pytest.mark.parametrize(
    ("limit", "cause"), [("KNOWLEDGE_FILES", "too many files"), ("KNOWLEDGE_TEXT", "too large")]
)
def test_a_folder_past_a_limit_says_so(notes, monkeypatch, limit, cause):
    monkeypatch.setattr(limits, limit, 1)
    assert cause in updated(notes).error.cause
