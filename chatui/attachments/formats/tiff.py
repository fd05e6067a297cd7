"""Takes a TIFF of several pages apart."""

import io

from chatui import limits
from chatui.attachments.formats import Extracted, Unreadable, page_range
from chatui.files.pictures import count_pages, open_picture


def read(data: bytes, pages: str) -> Extracted:
    if not (count := count_pages(data)):
        raise Unreadable("is a damaged picture")
    wanted = page_range(pages, count)
    if len(wanted) > limits.SCANNED_PAGES:
        raise Unreadable(f"has over {limits.SCANNED_PAGES} pages. Name some, with #1-5")
    scans = {}
    for number in wanted:
        file = io.BytesIO()
        open_picture(data, f"has a page, {number}, that", page=number).save(file, "PNG")
        scans[number] = file.getvalue()
    return Extracted(scans=scans)
