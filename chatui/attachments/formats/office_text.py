"""Writes a document that anydoc has parsed as text, with Markdown's headings, lists and tables.

anydoc's own Markdown would put backslashes into the text, leave merged cells empty, and drop
pictures without a word.
"""

import string
import textwrap
from collections import Counter
from itertools import groupby

import anydoc

from chatui.attachments.formats.notation import table, tick_box

_LONGEST_REPEAT = 100
_ROMAN = {
    1000: "m", 900: "cm", 500: "d", 400: "cd", 100: "c", 90: "xc", 50: "l", 40: "xl", 10: "x",
    9: "ix", 5: "v", 4: "iv", 1: "i",
}  # fmt: skip


class TextWriter:
    def __init__(
        self, document: anydoc.Document, left_out: Counter[str], *, has_slides: bool
    ) -> None:
        self._document = document
        self._left_out = left_out
        self._quote_mark = "> Notes: " if has_slides else "> "
        self._note_numbers = {note.id: number for number, note in enumerate(document.notes, 1)}

    def text(self) -> str:
        notes = [
            f"[^{self._note_numbers[note.id]}]: {self._blocks(note.blocks)}"
            for note in self._document.notes
        ]
        return "\n\n".join([self._blocks(self._document.blocks), *notes])

    def _blocks(self, blocks: list[anydoc.Block], between: str = "\n\n") -> str:
        return between.join(filter(None, map(self._block, blocks)))

    def _block(self, block: anydoc.Block) -> str:
        match block.kind:
            case "heading":
                return f"{'#' * (block.level or 1)} {self._inlines(block.content).strip()}"
            case "list" if (numbered := block.list) is not None:
                return self._list(numbered)
            case "table" if (grid := block.table) is not None:
                return self._table(grid)
            case "block_quote":
                quoted = self._blocks(block.blocks or [], "\n")
                return quoted and self._quote_mark + quoted.replace("\n", "\n> ")
            case "code_block":
                return f"```{block.lang or ''}\n{block.text}\n```"
            case "math":
                return f"$${block.text}$$"
            case "rule":
                return "---"
        return self._inlines(block.content).strip()

    def _list(self, numbered: anydoc.List) -> str:
        lines = []
        for number, item in enumerate(numbered.items, numbered.start):
            mark = item.marker_label or _mark(numbered.marker, number)
            text = textwrap.indent(self._blocks(item.blocks, "\n"), " " * (len(mark) + 1))
            lines.append(f"{mark} {text.lstrip()}")
        return "\n".join(lines)

    def _table(self, parsed: anydoc.Table) -> str:
        """A merged cell's text is in each place that it covers, unless it is a title."""
        grid = parsed.grid
        width = max(map(len, grid), default=0)
        rows = [[""] * width for _ in grid]
        for row, slots in zip(rows, grid, strict=True):
            cells = [slot.cell for slot in slots]
            row[: len(cells)] = [self._blocks(cell.blocks, "\n") if cell else "" for cell in cells]
            is_title = not any(row[1:]) and bool(row and row[0])
            for column, slot in enumerate(slots):
                if slot.kind == "covered":
                    origin = rows[slot.origin_row or 0]
                    text = "" if origin is row and is_title else origin[slot.origin_col or 0]
                    row[column] = text if len(text) < _LONGEST_REPEAT else "(merged)"
        rows = [row for row in rows if any(row)]
        if parsed.kind == "layout" or all(len(row) == 1 for row in rows):
            return "\n".join(filter(None, (text for row in rows for text in row)))
        return table(rows)

    def _inlines(self, inlines: list[anydoc.Inline] | None) -> str:
        """Of the styles, only striking out changes the meaning."""
        pieces = []
        for is_struck, run in groupby(inlines or (), lambda i: bool(i.style and i.style.strike)):
            text = "".join(map(self._inline, run))
            pieces.append(f"~~{text}~~" if is_struck and text.strip() else text)
        return "".join(pieces)

    def _inline(self, inline: anydoc.Inline) -> str:
        match inline.kind:
            case "link":
                return self._inlines(inline.content)
            case "image":
                self._left_out["picture"] += 1
                return f"[picture: {inline.alt}]" if inline.alt else "[picture]"
            case "note_ref":
                return f"[^{self._note_numbers.get(inline.note_id or '', '')}]"
            case "line_break":
                return "\n"
            case "math":
                return f"${inline.text}$"
            case "checkbox":
                return tick_box(bool(inline.checked))
        return inline.text or ""


def _mark(style: str, number: int) -> str:
    if style == "bullet":
        return "-"
    mark = str(number)
    if style.endswith("alpha") and number > 0:
        repeats, letter = divmod(number - 1, 26)
        mark = string.ascii_lowercase[letter] * (repeats + 1)
    elif style.endswith("roman") and number > 0:
        mark = ""
        for value, letters in _ROMAN.items():
            repeats, number = divmod(number, value)
            mark += letters * repeats
    return f"{mark.upper() if style.startswith('upper') else mark}."
