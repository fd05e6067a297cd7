"""A PDF's text is what a person sees on its pages."""

import io

import pytest
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph, Table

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


def test_a_table_that_goes_on_from_the_page_before_keeps_its_columns_and_headings():
    def page(rows):
        def draw(canvas):
            for column, cells in enumerate(zip(*rows, strict=True)):
                write(canvas, cells, 50 + 120 * column)

        return draw

    first = [["Date", "Out", "In", "Balance"], ["5 Mar", "10.00", "", "90.00"]]
    text = read(page(first), page([["7 Mar", "", "20.00", "110.00"]])).text
    assert text.split("\n")[-3::2] == [
        "| Date | Out | In | Balance |",
        "| 7 Mar |  | 20.00 | 110.00 |",
    ]


def ruled(rows, *style):
    def draw(canvas):
        table = Table(rows, 120, style=[("VALIGN", (0, 0), (-1, -1), "MIDDLE"), *style])
        table.wrapOn(canvas, 500, 500)
        table.drawOn(canvas, 50, 400)

    return draw


def test_a_framed_cell_may_have_several_lines_or_stand_for_several_rows():
    rows = [["Region", "Fruit", "Sold"], ["North", "Red\napples", "4"], ["", "Pears", "7"]]
    draw = ruled(rows, ("GRID", (0, 0), (-1, -1), 1, "black"), ("SPAN", (0, 1), (0, 2)))
    assert rows_of(draw)[1:] == [["North", "Red apples", "4"], ["North", "Pears", "7"]]


def test_rows_that_share_a_frame_stay_apart():
    lines = [("LINEBELOW", (0, row), (-1, row), 1, "black") for row in (0, -2)]
    assert rows_of(ruled(ACCOUNT, ("LINEAFTER", (0, 0), (-1, -1), 1, "black"), *lines)) == ACCOUNT


def test_text_that_is_covered_or_white_on_white_is_left_out_and_named():
    def draw(canvas):
        canvas.drawString(50, 600, "Due:")
        canvas.drawString(80, 600, "900.00")
        canvas.rect(50, 495, 100, 20, stroke=0, fill=1)
        canvas.setFillColor("white")
        canvas.drawString(55, 500, "On black")
        canvas.drawString(50, 400, "On white")
        canvas.rect(78, 595, 60, 18, stroke=0, fill=1)
        canvas.setFillColor("black")
        canvas.drawString(80, 600, "450.00")

    found = read(draw)
    assert found.text.split()[2:] == ["Due:", "450.00", "On", "black"]
    assert found.left_out == ["1 hidden phrase"]


def test_a_line_through_text_strikes_it_out_and_one_under_it_does_not():
    def draw(canvas):
        canvas.drawString(50, 600, "100 80")
        canvas.line(50, 604, 70, 604)
        canvas.line(73, 598, 87, 598)

    assert text_of(draw) == "~~100~~ 80"


def test_tick_boxes_that_are_drawn_are_read():
    def draw(canvas):
        write(canvas, ["Diabetes", "Asthma"], x=65)
        for y in (600, 586):
            canvas.rect(50, y - 1, 10, 10)
        canvas.line(50, 585, 60, 595)

    assert text_of(draw) == "[ ] Diabetes\n[x] Asthma"


def test_a_chart_and_a_page_with_nothing_on_it_are_named():
    def chart(canvas):
        write(canvas, prose("only"))
        for bar in range(3):
            canvas.rect(50 + 40 * bar, 100, 30, 50 + 20 * bar, fill=1)

    assert read(chart, lambda _: None).left_out == ["1 drawing", "1 blank or damaged page"]


def test_a_low_subscript_stays_in_its_line_and_an_empty_field_shows():
    def draw(canvas):
        words = Paragraph("H<sub>2</sub>O:")
        words.wrapOn(canvas, 100, 100)
        words.drawOn(canvas, 50, 600)
        canvas.acroForm.textfield(name="a", x=100, y=596, height=20)

    assert text_of(draw) == "H₂O: ____"
