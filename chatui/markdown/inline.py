"""markdown-it within a line, with rules under which paths, globs and formulas stay whole.

There is no HTML and there are no entities, so `List<int>` and `&amp;` are shown as written.
"""

import re
from collections.abc import Sequence
from html import escape

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.token import Token

from chatui.markdown import maths
from chatui.markdown.cells import FORMULA

_NO_EMPHASIS = (
    re.compile(  # A quoted star, a mask, Python's arguments, or a glob like `**/dist/**`.
        r"(?<=([\"']))\*+\1|\*{4}|\*\*?k?w?args\b(?!\*)|\*\*/\S{0,200}?/\*\*"
    )
)
_NEAR = 80
_LONGEST_SPAN = 1000
_ITALICS_END = re.compile(r"(?<!\*)\*(?:\*\*)?(?!\*)")
_IN_REGEX = tuple("/^'\"")  # As in sed's `s/\(a\)/b/`.
_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
_ESCAPE = re.compile(r"\\(?:\*(?!\.)|_(?!\()|[`#~])")
_WINDOWS_PATH = re.compile(r"\\[^\W_]|\b[A-Za-z]:\\|[.%]\\")
# What stands around a run of marks that opens or closes a span. `\0` stands for the run.
_OPENS = re.compile(r"(?<![A-Za-z0-9)\]}/\\.=+^$&%@#])[*_~]*\0(?![\s)\]},;]|/\*|$)")
_OPENS_NO_ITALICS = re.compile(r"\0[./]")
_CLOSES = re.compile(r"(?<=[^\s(\[{])\0(?![0-9]|(?<=/\0)/)")
_CLOSES_NO_ITALICS = re.compile(r"\0[*_]*(?:[A-Za-z(]|\.\w)|/\0|\(\w+\0\)")


def parse(line: str, *, in_cell: bool = False) -> list[Token]:
    """In a table's cell, `<br>` is a line break."""
    return _PARSER.parseInline(line, {"in_cell": in_cell})[0].children or []


def _take(state: StateInline, silent: bool, text: str, length: int) -> bool:
    state.pending += "" if silent else text
    state.pos += length
    return True


def _formula(state: StateInline, silent: bool) -> bool:
    found = FORMULA.match(state.src, state.pos, state.posMax)
    is_pattern = state.src[state.pos] == "\\" and state.src[state.pos - 1 : state.pos] in _IN_REGEX
    if found and not (silent or is_pattern):
        state.push("formula", "", 0).content = found[0]
    return bool(found and _take(state, silent, found[0] if is_pattern else "", len(found[0])))


def _formula_html(_: object, tokens: Sequence[Token], index: int, *__: object) -> str:
    return maths.to_mathml(tokens[index].content) or escape(tokens[index].content)


def _backslash(state: StateInline, silent: bool) -> bool:
    """It escapes only a mark, and not in a path such as `C:\\work\\_old`."""
    source = state.src
    at = state.pos
    if source[at] != "\\":
        return False
    before = source[max(0, at - _NEAR) : at]
    after = source[at : at + _NEAR]
    word = before.rpartition(" ")[2] + after.partition(" ")[0]
    is_escape = bool(_ESCAPE.match(after)) and not _WINDOWS_PATH.search(word)
    # The marks that close `**C:\temp\**` are not part of the path.
    length = 1 if not is_escape and after[1:].startswith(("**", "`")) else 2
    length = min(length, state.posMax - at)
    return _take(state, silent, after[is_escape:length], length)


def _line_break(state: StateInline, silent: bool) -> bool:
    found = state.env["in_cell"] and _BREAK.match(state.src, state.pos, state.posMax)
    if found and not silent:
        state.push("hardbreak", "br", 0)
    return bool(found and _take(state, silent, "", len(found[0])))


def _emphasis(state: StateInline, silent: bool) -> bool:
    """CommonMark sees emphasis in `a/*.c b/*.h` and `(a)*(b)*(c)`, and none in `**注意：**这里`."""
    start = state.pos
    known = len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    run = state.src[start : state.pos]
    before = state.src[max(0, start - _NEAR) : start]
    after = state.src[state.pos : state.pos + 3].replace("\0", "")
    around = f"{before.rpartition(' ')[2]}\0{after}"
    opens = _OPENS.match(around, len(around.partition("\0")[0].rstrip("*_~")))
    is_single = len(run) == 1
    is_name = run.startswith("__")
    if run == "*" and not _ITALICS_END.search(state.src, state.pos, state.pos + _LONGEST_SPAN):
        opens = None  # As in `**Positional (*args):**`, where it would take half of the bold's end.
    is_name |= bool(_NO_EMPHASIS.match(state.src, start))
    for delimiter in state.delimiters[known:]:
        delimiter.open = bool(opens) and not (
            is_name or (is_single and _OPENS_NO_ITALICS.search(around))
        )
        delimiter.close = bool(_CLOSES.search(around)) and not (
            is_name or (is_single and _CLOSES_NO_ITALICS.search(around))
        )
    return True


class _Parser(MarkdownIt):
    def __init__(self) -> None:
        super().__init__("zero")
        self.enable(["escape", "backticks", "emphasis", "strikethrough", "link"])
        self.inline.ruler.before("escape", "formula", _formula)
        self.inline.ruler.at("escape", _backslash)
        self.inline.ruler.at("emphasis", _emphasis)
        self.inline.ruler.push("line_break", _line_break)
        self.add_render_rule("formula", _formula_html)

    def validateLink(self, url: str) -> bool:
        return url.startswith(("http://", "https://", "mailto:"))  # `table[i](x)` is no link.

    def normalizeLink(self, url: str) -> str:
        return url


_PARSER = _Parser()


def to_html(line: str, *, in_cell: bool = False) -> str:
    return str(_PARSER.renderInline(line, {"in_cell": in_cell}))
