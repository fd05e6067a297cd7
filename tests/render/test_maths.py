"""Formulas on the screen, on the clipboard and in the HTML export."""

from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatui.library.themes import load_themes
from chatui.markdown.html import to_html
from chatui.markdown.maths import to_mathml
from chatui.render.markdown.layout import MarkdownLayout
from chatui.render.markdown.stream import TextStream
from chatui.render.maths import displayed, on_one_line
from chatui.render.palette import Palette
from chatui.render.transcript.selection import Point, Selection
from chatui.render.transcript.viewport import ScrollPosition


def lines_of(text, width=60, **options):
    stream = TextStream(MarkdownLayout(width, Palette(load_themes().get("dusk"), **options)))
    stream.feed(text)
    return list(stream.lines())


def shown(text, width=60, **options):
    return [line.text.rstrip() for line in lines_of(text, width, **options)]


@pytest.mark.parametrize(
    ("source", "drawn"),
    [
        (r"$x = \frac{-b \pm \sqrt{b^2-4ac}}{2a}$", "x = (−b ± √(b² − 4ac))/(2a)"),
        (r"\(\sum_{i=1}^n \alpha_i \le \sqrt[3]{x}\)", "∑ᵢ₌₁ⁿ αᵢ ≤ ∛x"),
        (r"$ e^{i\pi} + 1 = 0 $", "e^(iπ) + 1 = 0"),
        (r"$$\frac{1}{2}mv^2 + 2\frac{1}{3}$$", "(1/2)mv² + 2 1/3"),
        (r"\[\frac{1}{x(y+1)} \div \frac{3}{4}\]", "1/(x(y + 1)) ÷ (3/4)"),
        (r"${x^2}^3 + {a+b}^2 + \sqrt2 x$", "(x²)³ + (a + b)² + √2 x"),
        (r"$\sin 90^\circ \times 1,000 = 50% \text{ of it}$", "sin 90° × 1,000 = 50% of it"),
        (r"$x \in \mathbb{R}, y_b z$", "x ∈ ℝ, y_b z"),
        (r"$\sqrt{x}^2 + \frac{\sqrt{n!}}{2} + x\sqrt[5]{y}$", "(√x)² + (√(n!))/2 + x ⁵√y"),
        (r"$\overline{A}\overline{B} = \mathbf{0} \tag{2}$", "A̅ B̅ = 𝟎  (2)"),
    ],
)
def test_a_formula_in_a_line_is_drawn_so_that_it_can_be_read_only_one_way(source, drawn):
    assert shown(f"So {source}.") == [f"So {drawn}."]
    assert shown(f"So {source}.", 90, draws_maths=False) == [f"So {source}."]
    assert shown(f"`{source}`", 90) == [source]


def test_displayed_fractions_and_matrices_take_several_lines_if_they_fit():
    assert shown("$$\nx = \\frac{a+1}{b}\n$$") == ["      a + 1", "  x = ─────", "        b"]
    matrix = r"\[ A = \begin{pmatrix} 1 & -2 \\ 30 & 4 \end{pmatrix}^T \]"
    assert shown(matrix) == ["  A = ⎛1   −2⎞ᵀ", "      ⎝30  4 ⎠"]
    assert "".join(shown(matrix, 10)).replace(" ", "") == matrix.replace(" ", "")
    assert shown(r"$$\left[\frac{x}{2}\right]_0^1$$") == ["  [x/2]₀¹"]
    steps = "- \\begin{aligned}\n  a + c &= 1 \\\\[4pt]\n  &= b\n  \\end{aligned}"
    assert shown(steps) == ["•   a + c = 1", "          = b"]


@pytest.mark.parametrize(
    "tex",
    [
        r"\frac{a",
        r"\frac{a}",
        r"\unknown{x}",
        r"\underbrace{a}_b",
        r"a & b",
        r"\def\a{\a}\a",
        " or ",
        r"\begin{array}{c|c}1&2\end{array}",
    ],
)
def test_what_cannot_be_drawn_faithfully_stays_whole(tex):
    assert shown(f"${tex}$ and\n$${tex}$$") == [f"${tex}$ and", f"$${tex}$$"]


def test_copying_gives_the_source_once_however_it_was_wrapped():
    text = "See $a^2 + b^2 + c^2 + d^2$ and\n$x^2$\n$x^2$\n$$\n\\frac{a}{b}\n$$\nEnd"
    lines = [(ScrollPosition(0, n), line) for n, line in enumerate(lines_of(text, 16))]
    assert Selection(Point(lines[0][0], 0), Point(lines[-1][0], 99)).text(lines) == text


def test_html_has_mathml_in_which_text_stays_text():
    page = to_html("$x^2$\n$$\n\\text{<script>} < 1\n$$\n$\\href{http://a}{b}$")
    assert "<math><mrow><msup><mi>x</mi><mn>2</mn></msup></mrow></math>" in page
    assert '<math display="block"><mrow><mtext>&lt;script&gt;</mtext><mo>&lt;</mo>' in page
    assert "href=" not in page


PIECES = [
    *"{}^_&x2 +-(),'|", r"\\", r"\frac", r"\sqrt", "[", "]", r"\left(", r"\right)", r"\sum",
    r"\hat", r"\text{<a>}", r"\begin{pmatrix}", r"\end{pmatrix}", r"\binom", r"\,", r"\boxed",
]  # fmt: skip


@given(st.lists(st.sampled_from(PIECES), max_size=14).map(" ".join))
def test_any_tex_is_drawn_with_all_its_letters_and_digits_or_not_at_all(tex):
    for drawn in filter(None, [on_one_line(f"$${tex}$$"), displayed(f"$${tex}$$", 200)]):
        for forms in ("xˣₓ", "2²₂"):
            assert sum(map("".join(drawn).count, forms)) == tex.split().count(forms[0])
    if mathml := to_mathml(f"$${tex}$$"):
        assert "a" not in {node.tag for node in fromstring(mathml).iter()}
