"""Gets the text out of a PDF, a DOCX file, a web page or a notebook.

It runs as a process of its own, since a damaged file can crash a parser or keep it busy for ever.
"""

import io
import json
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from typing import Any

import msgspec

from chatui import limits
from chatui.errors import ChatuiError

_SCAN_SIDE = 1600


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
        return Extracted(refusal=f"has {len(document):,} pages, so not {pages or 'one to read'}")
    if len(wanted := wanted[: len(document) - wanted[0] + 1]) > limits.PAGES:
        return Extracted(refusal=f"has over {limits.PAGES:,} pages. Name some, with #1-50")
    texts, scans = [], dict[int, bytes]()
    for number in wanted:
        page = document[number - 1]
        # PDFium marks a hyphen that only breaks a line.
        text = re.sub("[\x02\ufffe\0\r]", "", page.get_textpage().get_text_range()).strip()
        if not text and next(page.get_objects(), None):
            if len(scans) == limits.SCANNED_PAGES:
                return Extracted(
                    refusal=f"has over {len(scans)} scanned pages. Name some, with #1-5"
                )
            picture, text = io.BytesIO(), "(This page is a picture, with no text.)"
            page.render(_SCAN_SIDE / max(page.get_size())).to_pil().convert("RGB").save(
                picture, "JPEG", quality=90
            )
            scans[number] = picture.getvalue()
        texts.append(f"[Page {number}]\n{text}")
    return Extracted("" if len(scans) == len(wanted) else "\n\n".join(texts), scans)


def _docx(data: bytes, _: str) -> Extracted:
    import docx

    if (
        sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(data)).infolist())
        > limits.UNPACKED
    ):
        return Extracted(refusal=f"unpacks to over the limit of {limits.UNPACKED // 2**20} MiB")
    return Extracted("\n\n".join(filter(str.strip, _blocks(docx.Document(io.BytesIO(data))))))


def _blocks(container: Any) -> Iterator[str]:
    """Its paragraphs and tables as Markdown, in their order."""
    for block in container.iter_inner_content():
        if hasattr(block, "rows"):
            rows = [
                [" ".join(" ".join(_blocks(cell)).split()) for cell in row.cells]
                for row in block.rows
            ]
            rows[1:1] = [["---"] * len(row) for row in rows[:1]]
            yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
        else:
            style = block._p.style or ""  # Its id. Looking up its name scans all the styles.
            heading = re.fullmatch(r"Heading(\d)", style)
            is_item = style.startswith("List") or block._p.xpath("./w:pPr/w:numPr")
            yield ("#" * int(heading[1]) + " " if heading else "- " * bool(is_item)) + block.text


def _markup(data: bytes, _: str) -> Extracted:
    """A notebook or a web page, in UTF-8."""
    if not data.lstrip().startswith(b"{"):
        from markdownify import markdownify

        text = markdownify(
            data.decode(),
            heading_style="ATX",
            strip=["img", "a"],
            escape_underscores=False,
            escape_asterisks=False,
        )
        return Extracted(re.sub(r"\n\s*\n", "\n\n", text).strip())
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
