"""Each kind of file, told from its content."""

import io
import json
import subprocess
import zipfile

import docx
import numpy as np
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image

from chatui import limits
from chatui.attachments.files import attach, detach
from chatui.attachments.reading import read_file
from chatui.chat.prompt import usable_parts
from chatui.conversation.parts import Document, from_text
from chatui.errors import ChatuiError
from chatui.files.pictures import open_picture
from chatui.library.models.projector import projectors_for
from chatui.protocol.messages import ModelInfo
from tests.support.media import encoded, pdf, picture, sound

RED = Image.new("RGB", (20, 10), "red")


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(data, option=""):
        (tmp_path / "file").write_bytes(data)
        return read_file(f"file{option}")

    return read


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        *((RED, kind, (255, 0, 0)) for kind in ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")),
        (RED.convert("CMYK"), "JPEG", (255, 0, 0)),
        (Image.new("F", (20, 10), 0.5), "TIFF", (128, 128, 128)),
        (RED.convert("P"), "PNG", (255, 0, 0)),
        (Image.new("RGBA", (20, 10)), "PNG", (255, 255, 255)),
        (Image.fromarray(np.full((10, 20), 32896, np.uint16)), "PNG", (128, 128, 128)),
    ],
)
def test_a_picture_has_the_colours_that_a_viewer_shows(read, image, kind, colour):
    (media,) = read(encoded(image, kind))
    assert open_picture(media.data, "").getpixel((5, 5)) == pytest.approx(colour, abs=4)


def test_a_photo_is_turned_as_its_exif_says():
    (exif := Image.Exif())[0x0112] = 6
    assert open_picture(encoded(RED, "JPEG", exif=exif), "").size == (10, 20)


def test_bad_files_are_refused_by_their_cause(read, monkeypatch):
    noisy = encoded(Image.effect_noise((99, 99), 50))
    with zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as store:
        store.writestr("word/document.xml", bytes(limits.UNPACKED + 1))
    for data, option, cause in [
        (noisy[: len(noisy) // 2], "", "damaged picture"),
        (encoded(Image.new("1", (11_000, 10_000))), "", "100 million pixels"),
        (pdf("One")[:60], "", "damaged, or is not a PDF"),
        (pdf("One"), "#4", "no page 4: its last is 1"),
        (b"plain", "#4", "not a PDF"),
        (bomb.getvalue(), "", "unpacks to over"),
        (b"\0\1\2\3\4", "", "binary"),
    ]:
        with pytest.raises(ChatuiError, match=cause):
            read(data, option)


def test_text_that_starts_as_a_picture_does_is_text_and_a_sound_is_known(read):
    assert read(b"BMW and GIF89a") == (Document("file", "BMW and GIF89a"),)
    assert read(sound().data)[0].kind == "audio"


def test_a_pdf_has_page_marks_and_a_scanned_page_is_a_picture_for_those_who_see(read):
    assert read(pdf("One", "Two", "Three"), "#2-")[0].text == "[Page 2]\nTwo\n\n[Page 3]\nThree"
    blind = ModelInfo(name="Tiny", quantisation="", device="", window=9)
    text, scan = read(pdf("One", None))
    assert open_picture(scan.data, "").getextrema()[0] == (0, 255)
    assert usable_parts(blind, (text, scan)) == (text,)
    with pytest.raises(ChatuiError, match="file has no text: its pages are pictures"):
        usable_parts(blind, read(pdf(None)))


def test_a_docx_keeps_its_tables_in_their_place(read):
    document = docx.Document()
    document.add_heading("Plan", 2)
    for cell, text in zip(document.add_table(2, 2)._cells, "abcé", strict=True):
        cell.text = text
    last = document.add_paragraph("Pay 10", "List Number")
    last.add_run("3").font.superscript = True
    last._p.append(parse_xml(f"<w:ins {nsdecls('w')}><w:r><w:t>!</w:t></w:r></w:ins>"))
    last._p.append(parse_xml(f"<w:fldSimple {nsdecls('w')}><w:r><w:t>?</w:t></w:r></w:fldSimple>"))
    document.save(file := io.BytesIO())
    assert (
        read(file.getvalue())[0].text
        == "## Plan\n\n| a | b |\n| --- | --- |\n| c | é |\n\n1. Pay 10<sup>3</sup>!?"
    )


def test_pages_and_notebooks_are_source_unless_their_text_is_asked_for(read):
    page = "<script>x()</script><h1>Café</h1><ol><li>a_b<li>&amp; c</ol>"
    assert read(page.encode())[0].text == page
    assert read(page.encode("utf-16"), "#text")[0].text == "# Café\n\n1. a_b\n2. & c"
    cell = {"cell_type": "code", "source": ["1+1"], "outputs": [{"data": {"text/plain": ["2"]}}]}
    assert read(json.dumps({"cells": [cell]}).encode(), "#text")[0].text == "```\n1+1\n```\n\n2"


def test_a_folder_gives_its_text_files_without_what_git_ignores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "-q"], check=True)
    (tmp_path / ".gitignore").write_text("*.log")
    (tmp_path / "src").mkdir()
    for name, data in {
        "a.py": b"A",
        "b.log": b"B",
        ".env": b"KEY",
        "c.png": picture().data,
    }.items():
        (tmp_path / "src" / name).write_bytes(data)
    parts = attach(draft := from_text("See @src/ and @src/a.py"))
    assert (parts, detach(parts)) == ((Document("src/a.py", "A"), *draft), draft)


@pytest.mark.parametrize(
    ("others", "found"),
    [
        (["mmproj-F32.gguf", "mmproj-F16.gguf", "g-4b-Q8_0.gguf"], "mmproj-F16.gguf"),
        (["mmproj-model-f16.gguf"], "mmproj-model-f16.gguf"),
        (["mmproj-g-4b-f16.gguf", "other-Q8_0.gguf"], "mmproj-g-4b-f16.gguf"),
        (["g-4b.mmproj-Q8_0.gguf", "other-Q8_0.gguf"], "g-4b.mmproj-Q8_0.gguf"),
        (["mmproj-F16.gguf", "other-Q8_0.gguf"], None),
        (["mmproj-other-f16.gguf"], None),
    ],
)
def test_a_projector_is_matched_to_its_model_by_name(others, found):
    model = "g-4b-Q4_K_M.gguf"
    assert next(iter(projectors_for(model, [model, *others])), None) == found
