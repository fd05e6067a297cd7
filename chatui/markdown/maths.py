"""Parses a formula's TeX into MathML, if it is maths and all of it is understood.

latex2mathml takes anything: it skips what it doesn't know, and escapes nothing. So what goes in and
what comes out are both checked.
"""

import re
from functools import lru_cache
from xml.etree.ElementTree import Element, tostring

_LONGEST = 2000
_DELIMITED = re.compile(r"(?s)\$\$(.+)\$\$|\$(.+)\$|\\\((.+)\\\)|\\\[(.+)\\\]|(\\begin\{.+\})")
_SIGN = re.compile(r"\\[A-Za-z]|[=^_+<>]")
_TEXT = re.compile(r"\\(?:text\w*|mbox|begin|end|operatorname|math\w+)\*?\{[^{}]*\}|\\[A-Za-z]+")
_PROSE = re.compile(r"[A-Za-z]{3} +[A-Za-z]{2}|[A-Za-z]{2} +[A-Za-z]{3}|[A-Za-z]{3}_[A-Za-z]{3}")
"""Maths has no spaces, so words would run together; and the underscore of a name is no index."""
_SHELL = re.compile(r'["#@]|^[?!*(]+$|[-/:(~,.]$|^(?:or|to)$')
"""What lies between two prices, or two of a shell's variables."""
_REFUSED = re.compile(r"\\(?:\w*command|def|let|\w*environment|Declare\w*|label|\w*phantom|href)\b")
_ENVIRONMENTS = re.compile(r"[pbBvV]?matrix|smallmatrix|cases|array|align\*?|equation\*?")
_ALIGNED = re.compile(r"\\(begin|end)\{(?:aligned|align|split|gathered|gather\*?)\}")
_MATRIX = re.compile(r"(?s)\\begin(\{[pbB]matrix\})(?:(?!\\begin).)*?\\end\1")
_ARITIES = {
    "msub": 2, "msup": 2, "mover": 2, "munder": 2, "mfrac": 2, "mroot": 2,
    "msubsup": 3, "munderover": 3,
}  # fmt: skip
_TAGS = {
    *_ARITIES, "math", "mrow", "mi", "mn", "mo", "mtext", "mspace", "msqrt", "mstyle", "menclose",
    "mtable", "mtr", "mtd",
}  # fmt: skip
_UNSAFE = ("href", "style", "class", "src")


@lru_cache(maxsize=512)
def parse(source: str) -> Element | None:
    """`source` has its delimiters."""
    if len(source) > _LONGEST or not (found := _DELIMITED.fullmatch(source.strip())):
        return None
    tex = _ALIGNED.sub(r"\\\1{align*}", found[found.lastindex or 0].strip())
    tex = re.sub(r"(?<!\\)%", r"\\%", tex)  # A model means per cent, not a comment.
    tex = re.sub(r"\\\\\[-?[\d.]+[a-z]{2}\]", r"\\\\", tex)  # The space between two rows.
    tex = re.sub(r"\\tag\{([^{}]*)\}", r"\\qquad\\text{(\1)}", tex)
    if not (_is_maths(tex, in_brackets=bool(found[4])) and _is_well_formed(tex)):
        return None
    from latex2mathml.converter import convert_to_element

    try:
        # Without braces around it, a matrix can't have a power.
        root = convert_to_element(_MATRIX.sub(r"{\g<0>}", tex))
    except Exception:  # Its own exceptions share no base class, and it raises others too.
        return None
    for node in root.iter():
        if node.tag not in _TAGS or len(node) != _ARITIES.get(node.tag, len(node)):
            return None
        if node.text and ("\\" in node.text or (node.tag == "mi" and node.text in "&{}^_")):
            return None
        node.text = re.sub(r"&#x(\w{5});", lambda code: chr(int(code[1], 16)), node.text or "")
        if not node.text.replace("\xa0", " ").isprintable():
            return None
        node.attrib = {name: value for name, value in node.attrib.items() if name not in _UNSAFE}
    return root


def to_mathml(source: str, *, display: bool = False) -> str | None:
    if (root := parse(source)) is None:
        return None
    inner = "".join(tostring(child, "unicode", short_empty_elements=False) for child in root)
    return f'<math display="block">{inner}</math>' if display else f"<math>{inner}</math>"


def _is_maths(tex: str, *, in_brackets: bool) -> bool:
    if _PROSE.search(_TEXT.sub("+", tex)) or ("\\" not in tex and _SHELL.search(tex)):
        return False
    return bool(_SIGN.search(tex)) or not (in_brackets or re.search(r"[A-Za-z]{4}|[a-z]{3}", tex))


def _is_well_formed(tex: str) -> bool:
    opened: list[str] = []
    for mark in re.finditer(r"\\(begin|end)\{([^{}]*)\}|\\.|([{}])", tex):
        if mark[1] == "begin" or mark[3] == "{":
            opened.append(mark[2] or "")
            if mark[1] and not _ENVIRONMENTS.fullmatch(mark[2]):
                return False
        elif (mark[1] or mark[3]) and (not opened or opened.pop() != (mark[2] or "")):
            return False
    return bool(tex) and not (opened or _REFUSED.search(tex) or "&#" in tex)
