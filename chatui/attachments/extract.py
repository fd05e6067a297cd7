"""Gets the text out of a PDF, a DOCX file, a web page or a notebook.

It runs as a process of its own, since a damaged file can crash a parser or keep it busy for ever.
"""

import io
import json
import re
import subprocess
import sys
import zipfile
from typing import Any

import msgspec

from chatui import limits
from chatui.errors import ChatuiError

_SCAN_SIDE = 1600
_EQUATION = b"<w:r><w:t>[an equation]</w:t></w:r>"


class Extracted(msgspec.Struct):
    text: str = ""
    scans: dict[int, bytes] = {}
    """Pictures of the pages that have no text, by their numbers."""
    refusal: str = ""


def extract(kind: str, data: bytes, name: str, pages: str = "") -> Extracted:
    command = [sys.executable, "-P", "-m", __name__, kind, pages]
    try:
        done = subprocess.run(
            command, input=data, capture_output=True, timeout=limits.EXTRACTION_SECONDS, check=True
        )
        result = msgspec.msgpack.decode(done.stdout, type=Extracted)
    except subprocess.TimeoutExpired:
        result = Extracted(refusal=f"takes over {limits.EXTRACTION_SECONDS} seconds to read")
    except (subprocess.CalledProcessError, msgspec.DecodeError):
        result = Extracted(refusal=f"is damaged, or is not a {kind} file")
    if result.refusal:
        raise ChatuiError(f"{name} {result.refusal}.")
    if len(result.text) > limits.TEXT:
        raise limits.exceeded(f"The text of {name}", limits.TEXT)
    return result


def _pdf(data: bytes, pages: str) -> Extracted:
    import pypdfium2

    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if "password" not in str(error).lower():
            raise
        return Extracted(refusal="is encrypted. Save a copy of it without a password")
    first, dash, last = pages.partition("-")
    wanted = range(
        int(first or 1), int(last or (first if first and not dash else len(document))) + 1
    )
    if not (wanted and 0 < wanted[0] <= len(document)):
        return Extracted(refusal=f"has no page {pages or 1}: its last is {len(document):,}")
    if len(wanted := wanted[: len(document) - wanted[0] + 1]) > limits.PAGES:
        return Extracted(refusal=f"has over {limits.PAGES:,} pages. Name some, with #1-50")
    texts = []
    scans = dict[int, bytes]()
    for number in wanted:
        page = document[number - 1]
        # PDFium marks a hyphen that only breaks a line.
        text = re.sub("[\x02\ufffe\0\r]", "", page.get_textpage().get_text_range()).strip()
        if not text and next(page.get_objects(), None):
            if len(scans) == limits.SCANNED_PAGES:
                return Extracted(
                    refusal=f"has over {len(scans)} scanned pages. Name some, with #1-5"
                )
            picture = io.BytesIO()
            text = "(This page is a picture, with no text.)"
            page.render(_SCAN_SIDE / max(page.get_size())).to_pil().convert("RGB").save(
                picture, "JPEG", quality=90
            )
            scans[number] = picture.getvalue()
        texts.append(f"[Page {number}]\n{text}")
    return Extracted("" if len(scans) == len(wanted) else "\n\n".join(texts), scans)


def _docx(data: bytes, _: str) -> Extracted:
    import mammoth

    if (
        sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(data)).infolist())
        > limits.UNPACKED
    ):
        return Extracted(refusal=f"unpacks to over the limit of {limits.UNPACKED // 2**20} MiB")
    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():  # mammoth would silently drop simple fields and equations.
            content = b"" if name.startswith("word/media/") else old.read(name)
            content = re.sub(rb"</?w:fldSimple[^>]*>|</?m:oMathPara(?: [^>]*)?>", b"", content)
            new.writestr(name, re.sub(rb"<m:oMath[ >]", _EQUATION + rb"\g<0>", content))
    page = mammoth.convert_to_html(file, convert_image=lambda _: []).value
    return Extracted(_markdown(page))


def _markdown(page: str) -> str:
    from markdownify import markdownify

    options: dict[str, Any] = {
        "bs4_options": "lxml", "strip": ["img", "a"], "heading_style": "ATX", "bullets": "-",
        "sup_symbol": "<sup>", "sub_symbol": "<sub>", "table_infer_header": True,
        "escape_underscores": False, "escape_asterisks": False,
    }  # fmt: skip
    return re.sub(r"\n\s*\n", "\n\n", markdownify(page, **options)).strip()


def _markup(data: bytes, _: str) -> Extracted:
    """A notebook or a web page, in UTF-8."""
    if not data.lstrip().startswith(b"{"):
        return Extracted(_markdown(data.decode()))
    pieces = []
    for cell in json.loads(data)["cells"]:
        source = "".join(cell["source"])
        pieces.append(f"```\n{source}\n```" if cell["cell_type"] == "code" else source)
        for output in cell.get("outputs", ()):
            pieces.append(
                "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
            )
    return Extracted("\n\n".join(piece.strip() for piece in pieces if piece.strip()))


if __name__ == "__main__":
    read = {"PDF": _pdf, "DOCX": _docx}.get(sys.argv[1], _markup)
    extracted = read(sys.stdin.buffer.read(), sys.argv[2])
    extracted.text = extracted.text.encode(errors="replace").decode()
    sys.stdout.buffer.write(msgspec.msgpack.encode(extracted))
