"""The text of Word, Excel, PowerPoint, OpenDocument and EPUB files, and of mail."""

import datetime
import io
import zipfile
from email.message import EmailMessage

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.comments import Comment
from pptx.chart.data import CategoryChartData, XyChartData
from pptx.enum.chart import XL_CHART_TYPE

from chatui.attachments.formats import Unreadable, office
from chatui.errors import ChatuiError
from tests.support.media import picture, zipped

W = nsdecls("w")


def saved(document):
    document.save(file := io.BytesIO())
    return office.read(file.getvalue())


def test_merged_cells_have_their_text_in_each_place():
    document = docx.Document()
    table = document.add_table(4, 3)
    table.cell(0, 0).merge(table.cell(0, 2)).text = "Classes"
    table.cell(1, 0).merge(table.cell(2, 0)).text = "Monday"
    table.cell(3, 1).merge(table.cell(3, 2)).text = "Shut"
    for row, column, text in [(1, 1, "Loft"), (2, 1, "Cellar"), (2, 2, "6")]:
        table.cell(row, column).text = text
    assert saved(document).text.split("\n") == [
        "| Classes |  |  |",
        "| --- | --- | --- |",
        "| Monday | Loft |  |",
        "| Monday | Cellar | 6 |",
        "|  | Shut | Shut |",
    ]


def test_clauses_have_the_numbers_that_word_shows():
    document = docx.Document()
    levels = "".join(
        f'<w:lvl w:ilvl="{n}"><w:start w:val="1"/><w:numFmt w:val="{kind}"/>'
        f'<w:lvlText w:val="{form}"/></w:lvl>'
        for n, (kind, form) in enumerate([("upperRoman", "%1."), ("lowerLetter", "(%2)")])
    )
    numbering = document.part.numbering_part.element
    numbering.insert(
        0, parse_xml(f'<w:abstractNum {W} w:abstractNumId="90">{levels}</w:abstractNum>')
    )
    numbering.append(parse_xml(f'<w:num {W} w:numId="90"><w:abstractNumId w:val="90"/></w:num>'))
    for text, level in [("Hire", 0), ("Aside", None), ("Pay", 0), ("Deposit", 1), ("Refund", 1)]:
        properties = document.add_paragraph(text)._p.get_or_add_pPr()
        if level is not None:
            mark = f'<w:numPr {W}><w:ilvl w:val="{level}"/><w:numId w:val="90"/></w:numPr>'
            properties.append(parse_xml(mark))
    assert " ".join(saved(document).text.split()) == "I. Hire Aside II. Pay (a) Deposit (b) Refund"


def test_headers_footers_and_comments_are_read():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Quote Q-2291"
    document.sections[0].footer.paragraphs[0].text = "Valid\tuntil April"
    document.sections[0].first_page_header.paragraphs[0].text = "Switched off"
    document.add_comment(document.add_paragraph().add_run("Two metres"), "Only 1.8", "Ann")
    assert saved(document).text.split("\n\n") == [
        "[Header: Quote Q-2291]",
        "Two metres [Comment by Ann: Only 1.8]",
        "[Footer: Valid until April]",
    ]


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


RAISED = '<w:vertAlign w:val="superscript"/>'
BOX = f"<w:txbxContent><w:p>{run('No dogs')}</w:p></w:txbxContent>"
OLD_BOX = f"""<w:pict><v:shape xmlns:v="urn:schemas-microsoft-com:vml">
    <v:textbox>{BOX}</v:textbox></v:shape></w:pict>"""
BOTH_BOXES = f"""<mc:AlternateContent
    xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"
    xmlns:wps="http://schemas.microsoft.com/office/word/2010/wordprocessingShape">
    <mc:Choice Requires="wps"><w:drawing><wps:wsp><wps:txbx>{BOX}</wps:txbx></wps:wsp></w:drawing>
    </mc:Choice><mc:Fallback>{OLD_BOX}</mc:Fallback></mc:AlternateContent>"""
TICKED = '<w:ffData><w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox></w:ffData>'


@pytest.mark.parametrize(
    ("xml", "text"),
    [
        (run("10") + run("-", RAISED) + run("3", RAISED) + run(" m"), "10^-3 m"),
        (run("x") + run("2", RAISED) + run("y"), "x^(2)y"),
        (run("1") + run("st", RAISED), "1st"),
        (run("a_b *c* [d] C:\\e"), "a_b *c* [d] C:\\e"),
        (run("Pay") + run(" secretly", "<w:vanish/>"), "Pay"),
        (run("50", "<w:strike/>") + run(" 40"), "~~50~~ 40"),
        (f"<w:ins>{run('new')}</w:ins><w:del><w:r><w:delText>old</w:delText></w:r></w:del>", "new"),
        (f"<w:fldSimple>{run('Ann')}</w:fldSimple>", "Ann"),
        (run("5 ") + '<w:r><w:sym w:font="Symbol" w:char="F06D"/></w:r>' + run("g"), "5 μg"),
        (run("5 ") + run("m", '<w:rFonts w:ascii="Symbol"/>') + run("g"), "5 μg"),
        (run("A") + "<w:r><w:noBreakHyphen/></w:r>" + run("4"), "A-4"),
        (f'<w:r><w:fldChar w:fldCharType="begin">{TICKED}</w:fldChar></w:r>', "[x]"),
        (f"<w:r>{OLD_BOX}</w:r>", "No dogs"),
        (f"<w:r>{BOTH_BOXES}</w:r>", "No dogs"),
    ],
)
def test_a_paragraph_reads_as_word_shows_it(xml, text):
    document = docx.Document()
    document.element.body.insert(0, parse_xml(f"<w:p {W}>{xml}</w:p>"))
    assert saved(document).text == text


def test_a_documents_pictures_are_named(read):
    document = docx.Document()
    document.add_picture(io.BytesIO(picture().data))
    document.save(file := io.BytesIO())
    assert read(file.getvalue())[0].text == "[picture]\n\n[Left out: 1 picture]"


def test_cells_read_as_a_spreadsheet_shows_them():
    book = openpyxl.Workbook()
    book.active.append(["Part", "Share", "Due", "Twice"])
    book.active.append(["Latch", 0.125, None, "=B2*2"])
    book.active.append([None, None, datetime.date(2026, 5, 4)])
    book.active["B2"].number_format = "0.0%"
    book.create_sheet("Notes").append(["Count again"])
    assert saved(book).text.split("\n")[4:] == [
        "| Latch | 12.5% |  | =B2*2 |",
        "|  |  | 2026-05-04 |  |",
        "",
        "## Notes",
        "",
        "Count again",
    ]


def test_a_cells_comment_is_in_its_row():
    book = openpyxl.Workbook()
    book.active.append(["Latch", 25])
    book.active["B1"].comment = Comment("A guess", "Bo")
    assert "| Latch | 25 | [Comment on B1 by Bo: A guess] |" in saved(book).text


def test_what_a_spreadsheet_hides_is_named():
    book = openpyxl.Workbook()
    book.active.append(["Shown", "Secret"])
    book.active.append(["Secret"])
    book.active.column_dimensions["B"].hidden = book.active.row_dimensions[2].hidden = True
    book.create_sheet().sheet_state = "hidden"
    found = saved(book)
    assert "Secret" not in found.text
    assert sorted(found.left_out) == ["1 hidden column", "1 hidden row", "1 hidden sheet"]


def test_slides_are_numbered_in_the_order_of_the_show_with_their_notes():
    talk = pptx.Presentation()
    for title in ("Feeding", "Bees"):
        slide = talk.slides.add_slide(talk.slide_layouts[5])
        slide.shapes.title.text = title
    power = slide.shapes.title.text_frame.paragraphs[0].add_run()
    power.text = "2"
    power.font._element.set("baseline", "30000")
    slide.notes_slide.notes_text_frame.text = "The mouse guard"
    order = talk.slides._sldIdLst
    order.append(order[0])
    assert saved(talk).text.split("\n\n") == [
        "[Slide 1]",
        "## Bees^2",
        "> Notes: The mouse guard",
        "[Slide 2]",
        "## Feeding",
    ]


def test_a_slides_boxes_are_read_from_the_top_left():
    talk = pptx.Presentation()
    slide = talk.slides.add_slide(talk.slide_layouts[6])
    for text, x, y in [("$50", 2, 2), ("Basic", 1, 1), ("Pro", 2, 1), ("$10", 1, 2)]:
        slide.shapes.add_textbox(x * 10**6, y * 10**6, 10**5, 10**5).text = text
    assert saved(talk).text.split()[2:] == ["Basic", "Pro", "$10", "$50"]


def chart_text(kind, data):
    talk = pptx.Presentation()
    talk.slides.add_slide(talk.slide_layouts[6]).shapes.add_chart(kind, 0, 0, 10**6, 10**6, data)
    return saved(talk).text


def test_a_charts_values_stay_with_their_categories():
    data = CategoryChartData(number_format="0%")
    data.categories = [datetime.date(2026, 1, 1), datetime.date(2026, 2, 1)]
    data.add_series("New", [None, 0.1])
    assert chart_text(XL_CHART_TYPE.LINE, data).endswith("| 2026-01-01 | – |\n| 2026-02-01 | 10% |")


def test_a_scatter_chart_has_its_points():
    data = XyChartData()
    data.add_series("Yield").add_data_point(3, 7)
    assert "(3, 7)" in chart_text(XL_CHART_TYPE.XY_SCATTER, data)


def test_what_an_ods_hides_is_named():
    def row(visibility, *texts):
        cells = "".join(f"<t:table-cell><text:p>{text}</text:p></t:table-cell>" for text in texts)
        return f'<t:table-row t:visibility="{visibility}">{cells}</t:table-row>'

    space = "urn:oasis:names:tc:opendocument:xmlns"
    content = f"""<o:document-content xmlns:o="{space}:office:1.0" xmlns:t="{space}:table:1.0"
        xmlns:text="{space}:text:1.0"><o:body><o:spreadsheet><t:table>
        <t:table-column/><t:table-column t:visibility="collapse"/>
        {row("visible", "Shown", "Secret")}{row("filter", "Secret")}
        </t:table></o:spreadsheet></o:body></o:document-content>"""
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    found = office.read(zipped({"mimetype": kind, "content.xml": content}))
    assert (found.text, found.left_out) == ("Shown", ["1 hidden column", "1 hidden row"])


def odt(body, **others):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "text", "style")
    )
    content = f"""<office:document-content {spaces} xmlns:dc="http://purl.org/dc/elements/1.1/">
        <office:automatic-styles><style:style style:name="up" style:family="text">
        <style:text-properties style:text-position="super 58%"/></style:style>
        </office:automatic-styles>
        <office:body><office:text>{body}</office:text></office:body></office:document-content>"""
    styles = f"""<office:document-styles {spaces}><office:master-styles><style:master-page>
        <style:footer><text:p>Draft</text:p></style:footer>
        </style:master-page></office:master-styles></office:document-styles>"""
    kind = "application/vnd.oasis.opendocument.text"
    return zipped({"mimetype": kind, "content.xml": content, "styles.xml": styles, **others})


def test_an_odt_has_its_superscripts_comments_and_footer():
    note = (
        "<office:annotation><dc:creator>Ann</dc:creator><text:p>Sure?</text:p></office:annotation>"
    )
    body = f'<text:p>12 m<text:span text:style-name="up">3</text:span>{note} in all</text:p>'
    text = "12 m^3 [Comment by Ann: Sure?] in all\n\n[Footer: Draft]"
    assert office.read(odt(body)).text == text


def epub(**others):
    def chapter(body):
        return f'<html xmlns="http://www.w3.org/1999/xhtml"><body>{body}</body></html>'

    items = "".join(
        f'<item id="{name}" href="{name}.xhtml" media-type="application/xhtml+xml"/>'
        for name in "ab"
    )
    root = '<rootfile full-path="book.opf"/>'
    order = '<itemref idref="b"/><itemref idref="a"/>'
    return zipped({
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": f"<container><rootfiles>{root}</rootfiles></container>",
        "book.opf": f'<package><manifest>{items}</manifest><spine>{order}</spine></package>',
        "style.css": ".up { vertical-align: super }",
        "a.xhtml": chapter('<h1>Evening</h1><p>250<span class="up">1</span></p>'),
        "b.xhtml": chapter("<h1>Morning</h1><p>10<sup>6</sup>&nbsp;keys</p>"),
        **others,
    })  # fmt: skip


def test_a_book_is_in_reading_order():
    assert " ".join(office.read(epub()).text.split()) == "# Morning 10^6 keys # Evening 250^1"


@pytest.mark.parametrize(
    "data",
    [
        odt("", **{"META-INF/manifest.xml": "<manifest><encryption-data/></manifest>"}),
        epub(**{"META-INF/encryption.xml": '<e><CipherReference URI="a.xhtml"/></e>'}),
    ],
    ids=["odt", "epub"],
)
def test_an_encrypted_document_is_refused(data):
    with pytest.raises(Unreadable, match="is encrypted"):
        office.read(data)


def test_a_books_missing_chapter_and_its_pictures_are_named():
    with zipfile.ZipFile(io.BytesIO(epub())) as book:
        files = {name: book.read(name) for name in book.namelist() if name != "a.xhtml"}
    files["b.xhtml"] = files["b.xhtml"].replace(b"<p>", b'<p><img src="map.png"/>')
    assert office.read(zipped(files)).left_out == ["1 missing chapter", "1 picture"]


def test_a_web_pages_merged_cells_stay_in_their_columns():
    page = "<table><tr><td rowspan=2>Monday<td>Loft<tr><td>Cellar<o:p></o:p></table>"
    assert office.read_page(page).text.endswith("| Monday | Cellar |")


def mail(text="24 crèmes, €62", **headers):
    message = EmailMessage()
    for name, value in {"From": "a@example.org", "Subject": "Crème brûlée", **headers}.items():
        message[name] = value
    message.set_content(text, charset="cp1252", cte="base64")
    return message


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r", b" \n"])
def test_a_mail_is_decoded_and_its_attachments_are_named(read, line_end):
    message = mail()
    message.add_alternative("<p>24 <b>crèmes</b>, €62</p>", subtype="html")
    message.add_attachment(picture().data, "image", "png", filename="logo.png")
    assert read(bytes(message).replace(b"\n", line_end))[0].text.split("\n\n") == [
        "From: a@example.org\nSubject: Crème brûlée",
        "24 crèmes, €62",
        "[Left out: the attachment logo.png]",
    ]


def test_a_mail_whose_plain_version_is_a_stub_is_read_from_the_other(read):
    message = mail("Please view this mail in a program that can show HTML.")
    message.add_alternative("<p>Your order comes on Friday at 07:30.</p>", subtype="html")
    assert read(bytes(message))[0].text.endswith("Your order comes on Friday at 07:30.")


def test_a_forwarded_mail_is_read(read):
    message = mail("See below")
    message.add_attachment(mail(To="b@example.org"))
    assert read(bytes(message))[0].text.endswith("24 crèmes, €62")


def test_an_encrypted_mail_is_refused(read):
    with pytest.raises(ChatuiError, match="file is encrypted"):
        read(b"From: a@example.org\nContent-Type: multipart/encrypted; boundary=x\n\n")


def test_text_that_only_starts_like_a_mail_stays_as_it_is(read):
    memo = "From: Ann\nRoom: 4\n\nBring cake"
    assert read(memo.encode())[0].text == memo
