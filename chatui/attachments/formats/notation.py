"""How plain text shows what a page shows by position. Every format is written the same way."""

import re
from collections.abc import Sequence

_SUBSCRIPTS = str.maketrans("0123456789+-−=()", "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎")
# The Symbol font has Greek where others have Latin. The first four are Wingdings' boxes and marks.
_SYMBOLS = dict(
    zip(
        "þý¨üabcdefghijklmnpqrstuwxyzDFGLPQSWY£³±´¸¹»°¥®·§Ø-",
        "☒☒☐✓αβχδεφγηιϕκλμνπθρστυωξψζΔΦΓΛΠΘΣΩΨ≤≥±×÷≠≈°∞→•▪➢−",
        strict=True,
    )
)
_NEEDS_NO_MARK = re.compile(r"st|nd|rd|th|[\s*†‡®™©°′″]*")


def raised(text: str, after: str = "") -> str:
    """As in 10^6. It has brackets unless it is clear where it ends and the text `after` begins."""
    if _NEEDS_NO_MARK.fullmatch(text.strip()):
        return text
    is_clear = re.fullmatch(r"[-+−]?\w+", text.strip()) and not after[:1].isalnum()
    return _marked(text, "^{}" if is_clear or text[-1].isspace() else "^({})")


def lowered(text: str) -> str:
    """As in H₂O, or x_(max) where Unicode has no such characters."""
    if re.fullmatch(r"[-+−=()\d\s]*", text):
        return text.translate(_SUBSCRIPTS)
    return _marked(text, "_({})")


def _marked(text: str, form: str) -> str:
    return text.replace(text.strip(), form.format(text.strip()), 1)


def symbol(code: int) -> str:
    """A character of the Symbol or Wingdings font, which documents store as U+F0xx."""
    return _SYMBOLS.get(chr(code % 256), "[symbol]")


def in_symbol_font(text: str) -> str:
    return "".join(_SYMBOLS.get(letter, letter) for letter in text)


def with_symbols(text: str) -> str:
    return re.sub("[\uf020-\uf0ff]", lambda found: symbol(ord(found[0])), text)


def tick_box(is_ticked: bool) -> str:
    return "[x]" if is_ticked else "[ ]"


def comment(author: str, text: str, about: str = "") -> str:
    on = f" on {about}" if about else ""
    by = f" by {author}" if author else ""
    return f" [Comment{on}{by}: {' '.join(text.split())}]"


def table(rows: Sequence[Sequence[str]]) -> str:
    """In Markdown, with the first row as its heading."""
    lines = []
    for row in rows:
        cells = ("<br>".join(filter(None, cell.strip().split("\n"))) for cell in row)
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    lines.insert(1, "|" + " --- |" * len(rows[0]))
    return "\n".join(lines)
