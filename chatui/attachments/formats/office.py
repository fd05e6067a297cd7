"""Reads Word, Excel, PowerPoint, OpenDocument and EPUB files, and web pages, with anydoc."""

import io
import zipfile

import anydoc
import lxml.html
from lxml import etree

from chatui import limits
from chatui.attachments.formats import (
    Extracted,
    Unreadable,
    counted,
    encrypted,
    microsoft,
    open_formats,
)
from chatui.attachments.formats.notation import with_symbols
from chatui.attachments.formats.office_text import TextWriter
from chatui.attachments.formats.package import Package

_SPELLERS = {
    "docx": microsoft.word,
    "xlsx": microsoft.excel,
    "pptx": microsoft.powerpoint,
    "odt": open_formats.open_document,
    "ods": open_formats.open_document,
    "odp": open_formats.open_document,
    "epub": open_formats.book,
}
_ONE_PAGE_BOOK = {
    "mimetype": "application/epub+zip",
    "META-INF/container.xml": """
        <container xmlns="urn:oasis:names:tc:opendocument:xmlns:container">
        <rootfiles><rootfile full-path="book.opf"/></rootfiles></container>""",
    "book.opf": """
        <package xmlns="http://www.idpf.org/2007/opf">
        <manifest><item id="a" href="page.xhtml" media-type="application/xhtml+xml"/></manifest>
        <spine><itemref idref="a"/></spine></package>""",
}


def read(data: bytes, _: str = "") -> Extracted:
    if not data.startswith(b"PK"):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise encrypted()
        # anydoc opens these, but flattens superscripts and shows text that was deleted.
        raise Unreadable("is in an old Office format. Save it as DOCX, XLSX, PPTX or EML")
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(entry.file_size for entry in archive.infolist()) > limits.UNPACKED:
        raise Unreadable(f"unpacks to over the limit of {limits.UNPACKED // 2**20} MiB")
    if any(entry.flag_bits & 1 for entry in archive.infolist()):
        raise encrypted()
    kind = anydoc.format_from_bytes(data)
    if kind is None or kind not in _SPELLERS:
        raise Unreadable("is a zip file, not a document. Unpack it, and attach its folder")
    package = Package(archive)
    _SPELLERS[kind](package)
    try:
        document = anydoc.to_document(package.zipped(), kind)
    except anydoc.EncryptedError:
        raise encrypted() from None
    except anydoc.ResourceLimitError as error:
        raise Unreadable(f"is too large or too deeply nested: {error}") from None
    writer = TextWriter(document, package.left_out, has_slides=kind in ("pptx", "odp"))
    return Extracted(with_symbols(writer.text()), counted(package.left_out))


def read_page(html: str) -> Extracted:
    """anydoc takes HTML only as a book's chapter."""
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    page = etree.fromstring(html.encode(errors="replace"), parser)
    if page is None:
        return Extracted()
    for hidden in page.xpath("//body//*[@hidden]"):
        hidden.clear(keep_tail=True)
    for element in page.iter():  # Word's pages and mail have names that XML would refuse.
        element.tag = element.tag if str(element.tag).isalnum() else "span"
        kept = {name: value for name, value in element.items() if name.isalpha()}
        element.attrib.clear()
        element.attrib.update(kept)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as book:
        for name, content in _ONE_PAGE_BOOK.items():
            book.writestr(name, content.strip())
        book.writestr("page.xhtml", etree.tostring(page, encoding="utf-8"))
    return read(file.getvalue())
