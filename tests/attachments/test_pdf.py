"""A PDF's text is what a person sees on its pages."""

import io

import pytest
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from chatui import limits
from chatui.attachments.formats import Unreadable, pdf

ACCOUNT = [
    ["Item", "Paid in", "Paid out"],
    *([f"Raffle {n}", "65", ""] for n in range(10)),
    ["Hall hire", "", "150"],
]
PHOTO = ImageReader(Image.effect_noise((40, 40), 50))


def read(*pages, **options):
    """Each page is a function that draws it."""
    canvas = Canvas(file := io.BytesIO(), pagesize=(600, 800), **options)
    for draw in pages:
        draw(canvas)
        canvas.showPage()
    canvas.save()
    return pdf.read(file.getvalue(), "")


def text_of(draw):
    return read(draw).text.removeprefix("[Page 1]\n")


def rows_of(draw):
    lines = [
        line for line in text_of(draw).split("\n") if line.startswith("|") and "---" not in line
    ]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def write(canvas, lines, x=50, y=600):
    for number, line in enumerate(lines):
        canvas.drawString(x, y - 14 * number, line)


def prose(name):
    return [f"The {name} column goes on and on in line {n}" for n in range(8)]


@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize("numbers_to_the_right", [False, True])
def test_a_tables_values_stay_under_their_headings(by_columns, numbers_to_the_right):
    def draw(canvas):
        places = [(row, column) for row in range(len(ACCOUNT)) for column in range(3)]
        for row, column in sorted(places, key=lambda place: place[by_columns]):
            x, y = 50 + 150 * column, 600 - 20 * row
            if numbers_to_the_right and row and column:
                canvas.drawRightString(x + 130, y, ACCOUNT[row][column])
            else:
                canvas.drawString(x, y, ACCOUNT[row][column])

    assert rows_of(draw) == ACCOUNT


def test_a_cell_of_several_lines_keeps_to_its_column():
    def draw(canvas):
        for column, cell in enumerate([["Risk", "The river", "floods"], ["Cost", "900"]]):
            write(canvas, cell, 50 + 200 * column)

    assert rows_of(draw) == [["Risk", "Cost"], ["The river", "900"], ["floods", ""]]


def test_headings_that_stand_on_end_head_their_columns():
    def draw(canvas):
        write(canvas, ["Annabel Lee", "Bartholomew"], y=580)
        canvas.drawString(200, 580, "4")
        canvas.drawString(240, 566, "7")
        canvas.rotate(90)
        canvas.drawString(600, -207, "Won")
        canvas.drawString(600, -247, "Lost")

    assert rows_of(draw) == [
        ["", "Won", "Lost"],
        ["Annabel Lee", "4", ""],
        ["Bartholomew", "", "7"],
    ]


def test_columns_of_prose_are_read_one_after_the_other():
    def draw(canvas):
        write(canvas, prose("left"))
        write(canvas, prose("right"), x=320)

    assert text_of(draw).split("\n") == [*prose("left"), "", *prose("right")]


def test_a_list_is_no_table():
    def draw(canvas):
        for number, item in enumerate(["Dig", "Sow"], 1):
            canvas.drawString(50, 600 - 14 * number, f"{number}.")
            canvas.drawString(80, 600 - 14 * number, item)

    assert text_of(draw) == "1. Dig\n2. Sow"


def test_a_forms_values_follow_their_labels():
    def draw(canvas):
        for number, label in enumerate(["Plot", "Soil", "Tap", "Shed"]):
            canvas.drawString(50, 605 - 30 * number, label)
        form = canvas.acroForm
        form.textfield(name="a", value="Larkspur Café", x=200, y=600, height=20)
        form.choice(
            name="b", value="2", options=[("Clay", "1"), ("Loam", "2")], x=200, y=570, height=20
        )
        form.checkbox(name="c", checked=True, x=200, y=540)
        form.checkbox(name="d", x=200, y=510)

    assert dict(rows_of(draw)) == {
        "Plot": "Larkspur Café",
        "Soil": "Loam",
        "Tap": "[x]",
        "Shed": "[ ]",
    }


def test_what_was_typed_or_noted_on_a_page_is_read():
    def draw(canvas):
        canvas.drawString(50, 600, "Name:")
        canvas.freeTextAnnotation("Ada", "/Helv 10 Tf", Rect=(100, 595, 200, 612))
        canvas.textAnnotation("Ask for her address", Rect=(300, 300, 320, 320))

    assert text_of(draw) == "Name: Ada\n[Comment: Ask for her address]"


def test_superscripts_and_subscripts_are_marked():
    def draw(canvas):
        line = canvas.beginText(50, 600)
        for text, rise in [("10", 0), ("-3", 4), (" of H", 0), ("2", -2), ("O, 250", 0), ("1", 4)]:
            line.setFont("Helvetica", 8 if rise else 12)
            line.setRise(rise)
            line.textOut(text)
        canvas.drawText(line)

    assert text_of(draw) == "10^-3 of H₂O, 250^1"


@pytest.mark.parametrize("drawn_at", [0, 90, 180, 270])
@pytest.mark.parametrize("shown_at", [0, 90, 270])
def test_lines_are_in_order_however_the_page_is_turned(drawn_at, shown_at):
    steps = ["Open the red valve.", "Start the pump.", "Close the blue valve."]

    def draw(canvas):
        canvas.setPageRotation(shown_at)
        canvas.translate(300, 300)
        canvas.rotate(drawn_at)
        write(canvas, steps, x=0, y=0)

    assert text_of(draw).split("\n") == steps


def test_a_watermark_stays_out_of_the_lines_that_it_crosses():
    def draw(canvas):
        write(canvas, prose("only"))
        canvas.translate(100, 520)
        canvas.rotate(45)
        canvas.drawString(0, 0, "DRAFT")

    assert text_of(draw).split("\n") == [*prose("only"), "", "DRAFT"]


@pytest.mark.parametrize(
    ("divided", "whole"),
    [
        ("mainte- nance", "maintenance"),
        ("re- sign", "re-sign"),
        ("Anglo- Saxon", "Anglo-Saxon"),
        ("ten- year-old", "ten-year-old"),
        ("well- known", "well-known"),
        ("10- 20", "10-20"),
        ("Versiche- rung,Versicherung", "Versicherung,Versicherung"),
    ],
)
def test_a_hyphen_goes_only_if_it_just_divides_a_word(divided, whole):
    assert text_of(lambda canvas: write(canvas, divided.split())) == whole


def stamped_scan(canvas):
    canvas.drawImage(PHOTO, 0, 0, 600, 800)
    canvas.drawString(
        50, 780, "Case 1:26-cv-00417 Document 12 Filed 4 May 2026 Page 1 of 2 PageID 99"
    )
    canvas.drawString(300, 400, "RECEIVED")


def illustrated(canvas):
    canvas.drawImage(PHOTO, 0, 0, 600, 800)
    write(canvas, prose("only"))


def test_a_scan_with_a_stamp_is_a_scan():
    found = read(stamped_scan)
    assert (found.text, list(found.scans)) == ("", [1])


def test_pictures_and_scans_among_text_are_named_however_many(monkeypatch):
    monkeypatch.setattr(limits, "SCANNED_PAGES", 1)
    found = read(illustrated, stamped_scan, stamped_scan)
    assert found.left_out == ["1 picture", "the text of 2 scanned pages"]
    assert list(found.scans) == [2]


def test_a_pdf_with_a_password_is_refused():
    with pytest.raises(Unreadable, match="is encrypted"):
        read(illustrated, encrypt="sesame")
