"""Draws MathML in Unicode: on one line, or with fractions and matrices on several."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple
from xml.etree.ElementTree import Element

from rich.cells import cell_len

from chatui.markdown.maths import parse

_RAISED = dict(
    zip(
        "0123456789+−=()abcdefghijklmnoprstuvwxyzABDEGHIJKLMNOPRTUVW∘′″‴*⊤†",
        "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷˣʸᶻᴬᴮᴰᴱᴳᴴᴵᴶᴷᴸᴹᴺᴼᴾᴿᵀᵁⱽᵂ°′″‴*ᵀ†",
        strict=True,
    )
)
_LOWERED = dict(
    zip("0123456789+−=()aehijklmnoprstuvx", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ", strict=True)
)
_ACCENTS = {
    "^": "\u0302", "~": "\u0303", "¯": "\u0304", "―": "\u0305", "˙": "\u0307", "¨": "\u0308",
    "→": "\u20d7",
}  # fmt: skip
_RELATIONS = frozenset("=<>≤≥⩽⩾≠≈≡≅≃∼~∝≪≫→←↔⇒⇐⇔⟶⟹⟺↦∈∉∋⊂⊃⊆⊇∣⊥∥")
_BINARY = frozenset("+−±∓×÷·⋅∗*∘∪∩∖∧∨⊕⊗")
_OPENING = frozenset("([{⟨⌊⌈")
_CLOSING = frozenset(")]}⟩⌋⌉")
_LARGE = frozenset("∑∏∫∬∭∮⋃⋂")
_TALL = {
    "(": "⎛⎜⎜⎝", ")": "⎞⎟⎟⎠", "[": "⎡⎢⎢⎣", "]": "⎤⎥⎥⎦", "{": "⎧⎪⎨⎩", "}": "⎫⎪⎬⎭",
    "|": "││││", "‖": "‖‖‖‖",
}  # fmt: skip
_SCRIPTS = {
    "msub": "_", "munder": "_", "msup": "^", "msubsup": "_^", "munderover": "_^", "mover": "^",
}  # fmt: skip
_ONE_THING = re.compile(r"√?[\d.]+|[d∂Δ√]?\w[′!]?|.|(?:[Pfg]′?|[a-z]{3})?\([^()]*\)!?")
_SHARES = {"left": 0.0, "right": 1.0}


class _Undrawable(Exception):
    pass


class _Box(NamedTuple):
    lines: tuple[str, ...]
    baseline: int = 0

    @property
    def width(self) -> int:
        return max(map(cell_len, self.lines))


def on_one_line(source: str) -> str | None:
    """None if that can't be done faithfully."""
    lines = _drawn(source, stacked=False)
    return lines[0] if lines and len(lines) == 1 else None


def displayed(source: str, width: int) -> tuple[str, ...] | None:
    """Several lines are given only if they fit. One line can be wrapped."""
    for stacked in (True, False):
        lines = _drawn(source, stacked=stacked)
        if lines and (max(map(cell_len, lines)) <= width or not (stacked or lines[1:])):
            return lines
    return None


def _drawn(source: str, *, stacked: bool) -> tuple[str, ...] | None:
    try:
        box = None if (root := parse(source)) is None else _draw(root, stacked)
    except (_Undrawable, RecursionError):
        return None
    return (
        tuple(line.rstrip() for line in box.lines) if box and "".join(box.lines).strip() else None
    )


def _draw(node: Element, stacked: bool) -> _Box:
    match node.tag:
        case "mi" | "mn" | "mo" | "mtext":
            text = (node.text or "").replace("\xa0", " ")
            is_bold = node.tag != "mtext" and "bold" in node.get("mathvariant", "")
            return _Box(("".join(map(_bold, text)) if is_bold else text,))
        case "mspace" if not node.get("linebreak"):
            width = node.get("width", "")
            return _Box(("" if "neg" in width else "  " if width in ("1em", "2em") else " ",))
        case "mfrac":
            return _fraction(node, stacked)
        case "msqrt" | "mroot":
            index = _script(node[1], "^") if node.tag == "mroot" else ""
            if index.startswith("^"):
                raise _Undrawable
            sign = {"³": "∛", "⁴": "∜"}.get(index, f"{index}√")
            (radicand := Element("mrow")).extend(node[:1] if index else node)
            text = _grouped(radicand)
            return _Box((sign + (f"({text})" if text.endswith("!") else text),))
        case "mtable":
            return _table(node)
        case "menclose" if node.get("notation") == "box":
            return _beside([_Box(("⟦",)), _row(list(node), stacked), _Box(("⟧",))])
        case "math" | "mrow" | "mstyle" | "mtd":
            return _row(list(node), stacked)
        case tag if tag in _SCRIPTS:
            return _scripted(node, stacked)
    raise _Undrawable


def _bold(character: str) -> str:
    name = re.sub("LATIN |GREEK |LETTER ", "", unicodedata.name(character, ""))
    try:
        return unicodedata.lookup(f"MATHEMATICAL BOLD {name}")
    except KeyError:
        return character


def _flat(node: Element) -> str:
    lines = _draw(node, False).lines
    if len(lines) > 1:
        raise _Undrawable
    return lines[0].strip()


def _grouped(node: Element) -> str:
    """In brackets, unless it is one number, or one letter with its marks."""
    text = _flat(node)
    bare = "".join(c for c in text if unicodedata.category(c) not in ("Mn", "Lm", "No"))
    return text if _ONE_THING.fullmatch(bare) else f"({text})"


def _fraction(node: Element, stacked: bool) -> _Box:
    has_bar = node.get("linethickness") != "0"
    if not stacked:
        top, bottom = map(_grouped, node)
        return _Box((f"{top}/{bottom}" if has_bar else f"{top} choose {bottom}",))
    above = _flat(node[0])
    below = _flat(node[1])
    width = max(cell_len(above), cell_len(below))
    return _Box((_padded(above, width), "─" * width if has_bar else "", _padded(below, width)), 1)


def _script(node: Element, mark: str) -> str:
    text = _flat(node)
    small = _RAISED if mark == "^" else _LOWERED
    tight = re.sub(r" ?([^\w\s]) ?", r"\1", text)
    if all(character in small for character in tight):
        return "".join(small[character] for character in tight)
    return mark + (tight if len(tight) == 1 else f"({tight})")


def _scripted(node: Element, stacked: bool) -> _Box:
    base, *scripts = node
    if node.tag == "mover" and (accent := _ACCENTS.get(scripts[0].text or "")):
        if len(text := _flat(base)) > 1 and accent != "\u0305":
            raise _Undrawable
        return _Box(("".join(character + accent for character in text),))
    if node.tag in ("mover", "munder", "munderover") and not _is_operator(base):
        raise _Undrawable  # Braces, and labels on arrows.
    marks = "".join(_script(s, mark) for s, mark in zip(scripts, _SCRIPTS[node.tag], strict=True))
    if base.tag in ("mi", "mn", "mo", "mtext", "mtable") or _is_fenced(base):
        box = _draw(base, stacked)
        if box.lines[1:] and node.tag != "msup":
            raise _Undrawable  # The marks stand at the top.
    else:
        text = _flat(base)  # Else the scripts of {x^2}^3 would run together.
        is_raised = any(each.tag in ("msup", "msubsup", "msqrt", "mroot") for each in base.iter())
        box = _Box((f"({text})" if is_raised else text and _grouped(base),))
    return _beside([box, _Box((marks, *[""] * box.baseline), box.baseline)])


def _row(nodes: Sequence[Element], stacked: bool) -> _Box:
    boxes = [_draw(node, stacked) for node in nodes]
    pieces = list[_Box]()
    kinds = ["start", *map(_kind, nodes), "end"]
    for at, box in enumerate(boxes):
        (before, kind, after) = kinds[at : at + 3]
        text = box.lines[0]
        if kind == "binary" and before in ("start", "binary", "relation", "open", "comma", "sign"):
            kind = "sign"
        elif kind == "comma" and text == "," and before == after == "number":
            kind = "atom"  # As in 1,000.
        elif kind == "fraction" and not box.lines[1:]:
            is_mixed = before == "number" and re.fullmatch(r"\d+/\d+", text)
            if _touches("start" if is_mixed else before, after) or (
                at and nodes[at - 1].text == "÷"
            ):
                box = _Box((f"({text})",))
            kind = "number" if is_mixed else "atom"
        elif text in _TALL and (inside := _enclosed(nodes, boxes, at)).lines[1:]:
            box = _tall(text, inside)
        kinds[at + 1] = kind
        if at and _is_spaced(before, kind, pieces[-1].lines[pieces[-1].baseline], text):
            pieces.append(_Box((" ",)))
        pieces.append(box)
    joined = _beside(pieces)
    return joined if joined.lines[1:] else _Box((re.sub(r" {3,}", "  ", joined.lines[0]),))


def _enclosed(nodes: Sequence[Element], boxes: Sequence[_Box], at: int) -> _Box:
    """What a bracket must be as tall as: all between `\\left` and `\\right`, or a matrix."""
    if nodes[at].get("fence") == "true":
        return _beside(boxes)
    beside = (n for n in (at - 1, at + 1) if 0 <= n < len(nodes) and boxes[n].lines[1:])
    return next((boxes[n] for n in beside if nodes[at].get("stretchy") != "false"), boxes[at])


def _kind(node: Element) -> str:
    while node.tag in ("mrow", "mstyle") and len(node) == 1:
        node = node[0]
    base = node[0] if node.tag in _SCRIPTS else node
    text = base.text or ""
    if node.tag == "mspace":
        return "space"
    if node.tag in ("mfrac", "msqrt", "mroot"):
        return "fraction" if node.tag == "mfrac" else "root"
    if _is_operator(base):
        return "operator"
    for kind, members in (
        ("relation", _RELATIONS), ("binary", _BINARY), ("open", _OPENING), ("close", _CLOSING),
        ("comma", (",", ";", ":")),
    ):  # fmt: skip
        if text in members and base.tag != "mtext":
            return kind
    if node.tag == "mrow" and _is_fenced(node):
        return "group"
    return {"mn": "number", "mtext": "text"}.get(node.tag, "atom")


def _is_operator(node: Element) -> bool:
    """A sum, an integral, or a function's name."""
    text = (node.text or "").replace("\u2006", "")
    return text in _LARGE or (node.tag in ("mi", "mo") and len(text) > 1 and text.isalpha())


def _is_fenced(node: Element) -> bool:
    if len(node) < 2:
        return False
    return node[-1].get("fence") == "true" or (
        node[0].text in _OPENING and node[-1].text in _CLOSING
    )


def _touches(before: str, after: str) -> bool:
    """Whether a/b needs brackets to be read as one thing here."""
    apart = ("start", "end", "relation", "binary", "comma", "space", "text")
    return before not in (*apart, "open", "sign") or after not in (*apart, "close")


def _is_spaced(before: str, kind: str, written: str, text: str) -> bool:
    if "space" in (before, kind) or written.endswith(" "):
        return False
    if {before, kind} & {"relation", "binary"}:
        return True
    if before == "comma" or (before, kind) == ("sign", "fraction"):
        return True
    if before == kind == "number" and "/" in text:
        return True
    if written[-1:] == text[1:2] == "\u0305" or (kind == "root" and text[0] not in "√∛∜"):
        return True  # Else two bars would be one, and a root's index a power.
    if kind in ("close", "comma") or before in ("open", "sign"):
        return False
    if before == "operator" and written.isalpha():
        return kind not in ("open", "group")
    is_open_ended = before in ("operator", "root", "fraction") or re.search(r"[_^].$", written)
    return bool(is_open_ended) or kind in ("operator", "fraction")


def _table(node: Element) -> _Box:
    rows = [[_draw(cell, False) for cell in row] for row in node]
    is_ruled = "solid" in node.get("columnlines", "") + node.get("rowlines", "")
    if any(cell.lines[1:] for row in rows for cell in row) or is_ruled or not any(rows):
        raise _Undrawable
    widths = [max(c.width for c in column if c) for column in zip_longest(*rows)]
    is_equations = node.get("displaystyle") == "true"
    lines = [
        (" " if is_equations else "  ").join(
            _padded(box.lines[0].strip(), width, _SHARES.get(cell.get("columnalign", ""), 0.5))
            for cell, box, width in zip(row, boxes, widths, strict=False)
        )
        for row, boxes in zip(node, rows, strict=True)
    ]
    return _Box(tuple(lines), (len(lines) - 1) // 2)


def _tall(fence: str, like: _Box) -> _Box:
    top, side, middle, bottom = tuple(_TALL[fence])
    inner = (middle if at == like.baseline else side for at in range(1, len(like.lines) - 1))
    return _Box((top, *inner, bottom), like.baseline)


def _beside(boxes: Sequence[_Box]) -> _Box:
    above = max((box.baseline for box in boxes), default=0)
    height = above + max((len(box.lines) - box.baseline for box in boxes), default=1)
    lines = [""] * height
    for box in boxes:
        own = [""] * (above - box.baseline) + list(box.lines)
        width = box.width
        lines = [a + _padded(b, width, 0) for a, b in zip_longest(lines, own, fillvalue="")]
    return _Box(tuple(lines), above)


def _padded(text: str, width: int, share: float = 0.5) -> str:
    """`share` of the padding goes on the left."""
    left = int((room := width - cell_len(text)) * share)
    return " " * left + text + " " * (room - left)
