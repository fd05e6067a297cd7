"""Splits a table's row into cells, at the bars that are outside code and formulas."""

import re

# As in Pandoc, dollars hug their formula and stand apart from words, so prices are not formulas.
# Some models put a space inside each dollar, which counts where there is a sure sign of TeX.
FORMULA = re.compile(
    r"\\\([^`]{1,400}?\\\)|\\\[[^`]{1,400}?\\\]|\$\$[^`$]{1,400}\$\$"
    r"|(?<![A-Za-z0-9])\$(?![\s$])[^`$]{1,400}(?<!\s)\$(?![A-Za-z0-9{(])"
    r"|(?<!\S)(?<![0-9] )\$ (?=[^`$]{0,400}(?:\\[a-z]{2}|\^| = ))[^`$]{1,400} \$(?![\w{(])"
)
_CELL = re.compile(rf"(?:`[^`]*`|{FORMULA.pattern}|\\\||[^|])*")
_ESCAPED_BAR = re.compile(rf"({FORMULA.pattern})|\\(\|)")
_ALIGNMENT = re.compile(r"(:?)-+(:?)")


def split(line: str) -> list[str]:
    line = line.strip().removeprefix("|")
    cells = []
    at = 0
    while at < len(line):
        cell = _CELL.match(line, at)
        assert cell
        cells.append(_ESCAPED_BAR.sub(r"\1\2", cell[0].strip()))
        at = cell.end() + 1
    return cells


def fitted(line: str, columns: int) -> list[str]:
    """Exactly that many cells. Surplus ones join the last, so that they don't vanish."""
    cells = split(line)
    cells = [*cells[: columns - 1], " | ".join(cells[columns - 1 :])]
    return cells + [""] * (columns - len(cells))


def alignments(header: str, rule: str) -> tuple[float, ...]:
    """For each column, the share of its padding that goes on the left. Empty if it is no table."""
    marks = [_ALIGNMENT.fullmatch(cell) for cell in split(rule)]
    if "|" not in rule or not marks or not all(marks):
        return ()
    shares = [(0.5 if mark[1] else 1.0) if mark[2] else 0.0 for mark in marks if mark]
    columns = len(split(header))
    return tuple((shares + [0.0] * columns)[:columns])
