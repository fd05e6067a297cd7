"""Draws Markdown's blocks as lines, one source line at a time."""

from dataclasses import dataclass, field

from rich.cells import set_cell_size
from rich.segment import Segment
from rich.style import Style

from chatui.markdown.blocks import Block, BlockParser, Container, Kind
from chatui.render.lines import DECORATION, Line, Row, as_lines, fold, standing_for, width_of, wrap
from chatui.render.markdown.code import Highlighter
from chatui.render.markdown.inline import inline
from chatui.render.markdown.table import Table
from chatui.render.palette import Palette

_BULLETS = "•◦▪"
_TASKS = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}
_NARROWEST = 8
_FORMULA_LINES = 60
_FORMULA_INDENT = "  "


@dataclass
class MarkdownLayout:
    """Every field holds an immutable value, so a shallow copy can try out an unfinished line.

    With a `plain` style, the text is not read as Markdown, and can be `quoted` as a whole.
    """

    width: int
    palette: Palette
    plain: Style | None = None
    quoted: bool = False
    _parser: BlockParser = field(default_factory=BlockParser)
    _highlighter: Highlighter = field(default_factory=Highlighter)
    _fences: int = 0
    _started: bool = False
    _gap: Line | None = None
    _header: Block | None = None  # A line that is a table's header if dashes follow.
    _table: tuple[Table, Block] | None = None
    _formula: tuple[Block, ...] = ()  # The lines so far of one that is displayed.
    _unfinished: tuple[Block, Row] | None = None  # A long line, and its last row so far.

    @property
    def in_table(self) -> bool:
        return self._table is not None

    def add(self, line: str, *, more: bool = False) -> list[Line]:
        """The lines that are now final. With `more`, the next call goes on with the same line."""
        if self._unfinished:
            block, row = self._unfinished
            return self._draw(block._replace(text=line), row, more=more)
        if self.plain:
            containers = (Container(">"),) if self.quoted else ()
            return self._draw(Block(Kind.VERBATIM, line, containers), [], more=more)

        self._parser, block = self._parser.read(line)
        is_row = block.kind is Kind.TEXT and "|" in block.text and not (more or block.then_fence)
        if is_row and not block.opened and (rows := self._extend_table(block)) is not None:
            return rows
        is_formula = block.kind is Kind.FORMULA and self.palette.draws_maths and not more
        lines = [] if is_formula and 0 < len(self._formula) < _FORMULA_LINES else self.close()
        if block.kind is Kind.BLANK:
            self._gap = Line(tuple(self._margins(block)[1])) if self._started else None
            return lines
        if self._gap:
            lines.append(self._gap)
        self._gap = None
        self._started = True
        if is_formula:
            self._formula += (block,)
            return lines + self.close() if block.closes else lines
        if is_row:
            self._header = block
            return lines
        if block.then_fence:
            fence = Block(Kind.FENCE, block.then_fence, block.containers)
            return lines + self._draw(block, []) + self._draw(fence, [])
        return lines + self._draw(block, [], more=more)

    def close(self) -> list[Line]:
        """What is being held back, laid out as if the text ended here."""
        lines = []
        if self._header:
            lines = self._draw(self._header, [])
        elif self._table:
            lines = self._table_lines(self._table[0].close(self.palette))
        elif self._formula:
            lines = self._display() or [row for b in self._formula for row in self._draw(b, [])]
        self._header = None
        self._table = None
        self._formula = ()
        return lines

    def _display(self) -> list[Line]:
        """Nothing if the formula is unfinished, or can't be drawn."""
        from chatui.render.maths import displayed

        source = "\n".join(block.text for block in self._formula).strip()
        first, rest = self._margins(self._formula[0])
        room = self.width - width_of(rest) - len(_FORMULA_INDENT)
        if not (self._formula[-1].closes and (drawn := displayed(source, room))):
            return []
        style = self.palette.text + standing_for(source)
        indent = Segment(_FORMULA_INDENT)
        rows = [row for text in drawn for row in wrap([Segment(text, style)], room)]
        return as_lines(rows, [*first, indent], [*rest, indent])

    def _extend_table(self, block: Block) -> list[Line] | None:
        if self._table and self._table[1].containers == block.containers:
            table, rows = self._table[0].add(block.text, self.palette)
            self._table = (table, self._table[1])
            return self._table_lines(rows)
        header = self._header
        if header and not header.opened and header.containers == block.containers:
            room = self.width - width_of(self._margins(block)[1])
            if opened := Table.open(header.text, block.text, room, self.palette):
                self._header = None
                self._table = (opened, block)
                return []
        return None

    def _table_lines(self, rows: list[Row]) -> list[Line]:
        assert self._table
        margin = self._margins(self._table[1])[1]
        return [Line((*margin, *row), width_of(margin)) for row in rows]

    def _draw(self, block: Block, carried: Row, *, more: bool = False) -> list[Line]:
        first, rest = self._margins(block)
        room = self.width - width_of(rest)
        palette = self.palette
        text = block.text.expandtabs(4)
        match block.kind:
            case Kind.RULE:
                return [
                    Line((*first, Segment(("═" if text == "=" else "─") * room, palette.border)))
                ]
            case Kind.FENCE:
                return self._fence_label(text, first, rest, room)
            case Kind.FENCE_END:
                edge = Segment(
                    ("▀" if palette.code_edge else "─") * room, palette.code_edge or palette.border
                )
                return [Line((*first, edge), DECORATION)]
            case Kind.CODE:
                self._highlighter, row = self._highlighter.highlight(text, palette)
                rows = fold(carried + row, room - 2)
            case Kind.VERBATIM | Kind.FORMULA:
                rows = wrap([*carried, Segment(text, self.plain or palette.text)], room)
            case _:
                if block.opened and text[:4] in _TASKS:
                    text = _TASKS[text[:4]] + text[4:]
                style = (palette.text, palette.title, palette.title, palette.heading)[
                    min(block.level, 3)
                ]
                rows = wrap(carried + inline(text, style, palette), room)

        self._unfinished = (
            (block._replace(opened=0 if rows[1:] else block.opened), rows.pop()) if more else None
        )
        if block.kind is Kind.CODE:
            edge = Segment(" ", palette.code)
            first = [*first, edge]
            rest = [*rest, edge]
            return [
                Line(line.segments, line.margin, line.wrapped, fill=palette.code)
                for line in as_lines(rows, first, rest, more=more)
            ]
        return as_lines(rows, first, rest, more=more)

    def _fence_label(self, info: str, first: Row, rest: Row, room: int) -> list[Line]:
        """Models sometimes put code on this line, so it is folded rather than cut."""
        self._highlighter = Highlighter(info.partition(" ")[0].lower())
        self._fences += 1
        style = self.palette.code_label
        action = ("code", self._fences)
        lines: list[Line] = []
        for row in fold([Segment(info)], room - 7):
            label = set_cell_size(" " + "".join(part.text for part in row), max(0, room - 6))
            segment = Segment((label + (" " * 6 if lines else " copy "))[-room:], style)
            lines.append(Line((*(rest if lines else first), segment), DECORATION, action=action))
        return lines

    def _margins(self, block: Block) -> tuple[Row, Row]:
        """What goes before a block's first row, and before its other rows."""
        first: Row = []
        rest: Row = []
        opened_from = len(block.containers) - block.opened
        for depth, container in enumerate(block.containers):
            mark = self._mark(container, depth)
            if width_of(rest) + len(mark.text) > self.width - _NARROWEST:
                break
            rest.append(mark if container.marker == ">" else Segment(" " * len(mark.text)))
            first.append(mark if depth >= opened_from else rest[-1])
        return first, rest

    def _mark(self, container: Container, depth: int) -> Segment:
        if container.marker == ">":
            return Segment("▎ ", self.palette.quote)
        mark = (
            container.marker if container.marker[0].isdigit() else _BULLETS[depth % len(_BULLETS)]
        )
        return Segment(mark + " ", self.palette.bullet)
