"""Reads the text of a web page or a notebook, for `#text`."""

import json
from collections import Counter

from chatui.attachments.formats import Extracted, counted
from chatui.attachments.formats.office import read_page


def read(data: bytes, _: str = "") -> Extracted:
    """The data is in UTF-8."""
    if not data.lstrip().startswith(b"{"):
        return read_page(data.decode())
    pieces = []
    left_out = Counter[str]()
    for cell in json.loads(data)["cells"]:
        source = "".join(cell["source"])
        pieces.append(f"```\n{source}\n```" if cell["cell_type"] == "code" else source)
        for output in cell.get("outputs", ()):
            shown = output.get("data", {})
            pieces.append("".join(output.get("text") or shown.get("text/plain", "")))
            if "ename" in output:
                pieces.append(f"{output['ename']}: {output['evalue']}")
            left_out["picture"] += any(kind.startswith("image/") for kind in shown)
    text = "\n\n".join(piece.strip() for piece in pieces if piece.strip())
    return Extracted(text, counted(left_out))
