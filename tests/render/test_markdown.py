import html
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from chatui.library.themes import load_themes
from chatui.markdown.blocks import code_blocks
from chatui.markdown.html import to_html
from chatui.render.markdown.layout import MarkdownLayout
from chatui.render.markdown.stream import TextStream
from chatui.render.palette import Palette

PALETTE = Palette(load_themes().get("dusk"))
FRAGMENTS = [
    *("\n", "\n\n", "\r\n", " ", "  ", "    ", "\t", "word", "two words ", "歪歪", "🧑‍🚀", "é"),
    *("# ", "## ", "- ", "* ", "1. ", "12) ", "> ", "---", "===", "[ ] "),
    *("```", "```python\n", "```js\n", "```css\n", "~~~", '"""', "/*", "*/", "{", "}"),
    *("|", "| a | b |\n", "|---|:-:|\n", "| 1 | 2 |\n" * 13),
    *("*", "**", "_", "`", "~~", "[a](https://b.c)", "\\", "<b>", "\x1b[31m", "\x9b"),
    *("many words " * 40, "x" * 350),
    *("$", "$$", "\\(", "\\)", "\\[", "\\]", "<br>", "```markdown\n", "：", ":"),
    *("$x^2$", "\\frac{a}{b+1}", "$$\n", "\\begin{bmatrix}a&b\\\\\nc&d\\end{bmatrix}", "x_i"),
]
markdown = st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join)


def lines_of(text, width=40):
    stream = TextStream(MarkdownLayout(width, PALETTE))
    stream.feed(text)
    return list(stream.lines())


def shown(text, width=40):
    return [line.text.rstrip() for line in lines_of(text, width)]


def style_of(text, word):
    return next(s.style for line in lines_of(text) for s in line.segments if word in s.text)


@settings(max_examples=400)
@given(markdown, st.lists(st.integers(0, 2000), max_size=30), st.integers(4, 90))
def test_streamed_rendering_equals_one_shot_rendering(text, cuts, width):
    stream = TextStream(MarkdownLayout(width, PALETTE))
    for cut in sorted(cut % (len(text) + 1) for cut in cuts):
        stream.feed(text[stream.length : cut])
        stream.lines()
    stream.feed(text[stream.length :])
    assert list(stream.lines()) == lines_of(text, width)


@settings(max_examples=400)
@given(markdown, st.integers(12, 90))
def test_lines_fit_and_hold_no_control_characters(text, width):
    for line in shown(text, width):
        assert cell_len(line) <= width
        assert not re.search("[\x00-\x1f\x7f-\x9f]", line)


@settings(max_examples=400)
@given(markdown)
def test_no_word_vanishes(text):
    drawn = "".join(shown(text, 400))
    drawn, text = (each.replace("matrix", "") for each in (drawn, text))
    assert all(drawn.count(letter) == text.count(letter) for letter in "wx歪é")


@pytest.mark.parametrize(
    ("opening", "unit"),
    [
        ("", "Some **bold** words in one endless paragraph. "),
        ("", "- an item with `code`\n"),
        ("1. Steps\n", "   - a nested item\n"),
        ("```python\n", "total = add(1, 2)  # sum\n"),
        ('```python\n"""\n', "an endless docstring\n"),
        ("| n | word |\n|---|---|\n", "| 1 | *one* |\n"),
        ("", "歪"),
    ],
)
def test_the_work_for_a_token_does_not_grow_with_the_reply(opening, unit):
    """Work is counted in function calls, which unlike time is the same on every run."""

    def calls_after(characters):
        stream = TextStream(MarkdownLayout(80, PALETTE))
        stream.feed(opening + unit * (characters // len(unit)))
        text, calls = unit * (1200 // len(unit)), []
        sys.setprofile(lambda *_: calls.append(None))
        for at in range(0, len(text), 12):
            stream.feed(text[at : at + 12])
            stream.lines()
        sys.setprofile(None)
        return len(calls)

    assert calls_after(30_000) < 1.2 * calls_after(1500)


@pytest.mark.parametrize(
    "text",
    [
        "[/INST] [bold]x[/bold]",
        "List<int> and <div>a</div> &amp;",
        "__init__ and 2*3*4 and a_b_c",
        r"C:\Users\me s/\(x\)/y/ table[i](x)",
        ">>> print(1)",
        "compile src/*.c and lib/*.h",
        "rm *.o test_*.py file.* and **/*.c or src/**/*.h",
        "(a+b)*(c+d)*(e+f) and x**2 + y**2 and a * b * c",
        "f(*args, **kwargs), int *p = (int*)q, COUNT(*)",
        r"C:\work\_old and D:\_a\_b and .\#c and \\host\share\*.txt",
        r"find -name \*.c and grep 'a\|b'",
        r"\(\hat{y}_{i} - \odd{y}_{j}\)",
        r"$a_{i} * b_{j} *c* \odd$ and $$\_x\_\odd$$",
        "\\[\na = b\n+ \\odd\n- d_{i} *e*\n\\]",
        "$$\n- {x\n$$",
        "\\begin{odd}\n+ a \\\\\n\\end{odd}",
        "It costs $5 and $10, or $5-$10, or $3.50/$4 (US$2 or 5 $ and x = 3 $).",
        'echo $HOME/$USER $1$2 "$a"-"$@" $PATH:$? $$ and $$ $foo_bar$ $HOME$',
        r"See \[1\] and \[the note\], or $total cost = 5$",
        "one<br>two",
        "Exclude **/node_modules/** and **/dist/**",
        """Use "*" or "*" or '*', ****1234**** and ¯\\_(ツ)_/¯""",
        "use *args and **kwargs, then src/**/test/**",
        ">= 5 items",
    ],
)
def test_what_only_looks_like_markup_is_shown_as_written(text):
    assert shown(text, 80) == text.split("\n")
    assert html.unescape(re.sub("<.*?>", "", to_html(text))).strip() == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("*this* and **this** and _this_", "<em>this</em> and <b>this</b> and <em>this</em>"),
        ("***both***, (*aside.*)", "<em><b>both</b></em>, (<em>aside.</em>)"),
        ("**a *b* c**: **`d`**", "<b>a <em>b</em> c</b>: <b><code>d</code></b>"),
        ("**注意：**这里是**「重点」**です", "<b>注意：</b>这里是<b>「重点」</b>です"),
        ("**src/** and **.env** and **N**ASA", "<b>src/</b> and <b>.env</b> and <b>N</b>ASA"),
        ("**Positional (*args):** any", "<b>Positional (*args):</b> any"),
        ("**$5** or **$10**", "<b>$5</b> or <b>$10</b>"),
        (r"**\(\odd_1\)** and **C:\temp\**", r"<b>\(\odd_1\)</b> and <b>C:\temp\</b>"),
        (r"snake\_case and \*not\*", "snake_case and *not*"),
    ],
)  # fmt: skip
def test_real_emphasis_still_works(text, expected):
    assert to_html(text).replace("strong>", "b>") == f"<p>{expected}</p>\n"
    assert shown(text, 80) == [re.sub("<.*?>", "", expected)]


def test_a_formula_that_is_never_closed_ends_with_its_paragraph():
    assert shown("\\[\n- a\n\n- b") == ["\\[", "- a", "", "• b"]


def test_a_cell_can_hold_a_formula_with_bars_and_several_lines():
    text = "| a | b |\n|---|---|\n| $|x|$ | one<br>two |\n| $5 | $\\|y\\|$ |"
    assert shown(text)[3:6] == [
        "│ |x| │ one │",
        "│     │ two │",
        "│ $5  │ ‖y‖ │",
    ]
    assert "</math></td><td>one<br>\ntwo</td>" in to_html(text)


def test_a_markdown_fence_holds_the_fences_inside_it():
    inner = "# Use\n```python\nx = 1\n```\nDone."
    assert code_blocks(text := f"```markdown\n{inner}\n```\nAfter") == [("markdown", inner)]
    assert to_html(text) == f"<pre><code>{inner}</code></pre>\n<p>After</p>\n"


def test_a_fence_can_open_at_the_end_of_a_line_of_text():
    assert code_blocks(text := "Run: ```sh\nmake\n```\nDone") == [("sh", "make")]
    assert (shown(text)[0], shown(text)[-1]) == ("Run:", "Done")


def test_html_has_the_blocks_that_the_screen_has():
    text = "## T\n3. a\n   - b\n4. c\n\n> q\n\n---\n|h|\n|-:|\n|1|\nend"
    assert to_html(text).replace("\n", "") == (
        '<h2>T</h2><ol><li value="3"><p>a</p><ul><li><p>b</p></li></ul></li>'
        '<li value="4"><p>c</p></li></ol><blockquote><p>q</p></blockquote><hr>'
        '<table><tr><th align="right">h</th></tr><tr><td align="right">1</td></tr></table>'
        "<p>end</p>"
    )


def test_escape_codes_are_shown_as_pictures():
    assert shown("\x1b]0;title\x07") == ["␛]0;title␇"]


def test_lists_nest_and_hang():
    text = "1. First item that is rather long\n  - inner\n    more\n2. [x] Second\n\n> quote"
    assert shown(text, 24) == [
        "1. First item that is",
        "   rather long",
        "   ◦ inner",
        "     more",
        "2. ☑ Second",
        "",
        "▎ quote",
    ]


def test_tables_are_aligned_and_wrap_to_fit():
    assert shown("| Name | Size |\n|:--|--:|\n| a long name here | 7 |\n| `x|y` |", 22) == [
        "╭─────────────┬──────╮",
        "│ Name        │ Size │",
        "├─────────────┼──────┤",
        "│ a long name │    7 │",
        "│ here        │      │",
        "│ x|y         │      │",
        "╰─────────────┴──────╯",
    ]


def test_emphasis_and_links_are_styled():
    text = "**bold** *slanted* [site](https://a.b)"
    assert shown(text) == ["bold slanted site (https://a.b)"]
    assert style_of(text, "bold").bold
    assert style_of(text, "slanted").italic
    assert style_of(text, "site").link is None


def test_highlighting_follows_strings_and_comments_across_lines():
    python = '```python\nx = """\nclass inside\n"""\nreturn 1\n```'
    assert style_of(python, "class") == PALETTE.token(("Literal", "String"))
    assert style_of(python, "return") == PALETTE.token(("Keyword",)) != PALETTE.code
    script = "```js\n/*\nclass inside\n*/\nreturn 1 // note\nlet y\n```"
    assert style_of(script, "class") == PALETTE.token(("Comment",))
    assert style_of(script, "return") == style_of(script, "let") == PALETTE.token(("Keyword",))


def test_code_blocks_are_extracted_as_written():
    text = "1. Run:\n   ```make\n   all:\n   \techo\n   ```\n\n````\n```\n````\n```py\nopen"
    assert code_blocks(text) == [("make", "all:\n\techo"), ("", "```"), ("py", "open")]
