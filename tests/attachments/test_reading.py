"""Each kind of file, told from its content."""

import io
import json
import subprocess
import zipfile

import numpy as np
import pytest
from PIL import Image

from chatui import limits
from chatui.attachments.files import attach, detach
from chatui.attachments.reading import read_file
from chatui.chat.prompt import usable_parts
from chatui.conversation.parts import Document, from_text
from chatui.errors import ChatuiError
from chatui.files.pictures import open_picture
from chatui.files.text import any_encoding, write_text
from chatui.library.models.projector import projectors_for
from chatui.protocol.messages import ModelInfo
from tests.support.media import RED_HEIC, encoded, pdf, picture, sound, zipped

OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
RED = Image.new("RGB", (20, 10), "red")


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        *(
            (RED, kind, (255, 0, 0))
            for kind in ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
        ),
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
        (b"PK\3\4 and then nothing", "", "damaged, or is not a document"),
        (zipped({"a.txt": "A"}), "", "is a zip file, not a document"),
        (OLD_OFFICE, "", "old Office format"),
        (OLD_OFFICE + "EncryptedPackage".encode("utf-16-le"), "", "is encrypted"),
        (b"II*\0\xff\xff\0\0", "", "damaged picture"),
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
    assert parts == (
        Document("src/a.py", "A"),
        Document("src/", "[Left out: c.png (binary)]"),
        *draft,
    )
    assert detach(parts) == draft


def test_a_folder_gives_the_text_of_its_documents(tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf("One"))
    (tmp_path / "b.db").write_bytes(b"SQLite format 3\0")
    document, skipped = read_file(str(tmp_path))
    assert (document.text, skipped.left_out) == ("[Page 1]\nOne", "b.db (binary)")


def test_a_glob_names_what_it_skips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(23):
        (tmp_path / f"{number:02}.dat").write_bytes(b"\0\1" if number else b"A")
    assert read_file("*.dat")[-1].left_out.endswith("20.dat (binary), and 2 more")


def test_what_is_left_out_is_named_even_if_the_text_is_too_long_to_show():
    document = Document.lacking(["2 pictures"], "a.pdf", "Words")
    assert "[Left out: 2 pictures]" in Document("a.pdf", document.text, True).rendered


def test_each_page_of_a_tiff_is_a_picture(read):
    pages = [Image.new("RGB", (9, 9), colour) for colour in ("lime", "blue")]
    tiff = encoded(RED, "TIFF", save_all=True, append_images=pages)
    colours = [open_picture(page.data, "").getpixel((1, 1)) for page in read(tiff)]
    assert colours == [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    assert [page.name for page in read(tiff, "#3")] == ["file#3#page 3"]


def test_a_heic_photo_is_a_picture(read):
    (media,) = read(RED_HEIC)
    assert open_picture(media.data, "").getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=4)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Article;Prix\nCrêpe au sucre;3,50 €\nŒufs brouillés;4,20 €", "cp1252"),
        ("明天上午九点在三楼开会，请大家准时参加。", "gbk"),
        ("明日の会議は午前九時から始まります。", "shift_jis"),
        ("Встреча начнётся завтра в девять часов утра.", "cp1251"),
        ("\x1b[31mfailed\x1b[0m: naïve", "utf-8"),
        ("a +AGE- b ~{<:Ky2;S{#,~}", "ascii"),
    ],
)
def test_text_is_read_in_its_own_encoding(read, text, encoding):
    assert read(text.encode(encoding))[0].text == text


def test_a_file_in_an_older_encoding_is_written_in_it_or_not_at_all(tmp_path):
    before = "Le café est très chaud, même à midi.\n"
    (path := tmp_path / "menu.txt").write_text(before, "cp1252")
    write_text(path, f"{before}Été\n", any_encoding)
    with pytest.raises(ChatuiError, match="which has no 茶"):
        write_text(path, "茶", any_encoding)
    assert path.read_text("cp1252") == f"{before}Été\n"


@pytest.mark.parametrize(
    ("limit", "cause"), [("EXTRACTION_MEMORY", "MiB to read"), ("EXTRACTION_SECONDS", "seconds")]
)
def test_a_reader_is_ended_at_its_limits(read, monkeypatch, limit, cause):
    monkeypatch.setattr(limits, limit, 0)
    with pytest.raises(ChatuiError, match=f"file takes over 0 {cause}"):
        read(pdf("One"))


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
