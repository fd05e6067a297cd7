"""Lists every character of real replies that the screen doesn't show, for a reader to check.

python -m tests.stress.hidden_marks ask MODEL OUT.jsonl    has a model answer 100 questions
python -m tests.stress.hidden_marks list OUT.jsonl...      prints each line that lost any
"""

import json
import subprocess
import sys
from collections import Counter
from difflib import SequenceMatcher
from itertools import product
from pathlib import Path

from chatui.library.themes import load_themes
from chatui.render.markdown.layout import MarkdownLayout
from chatui.render.markdown.stream import TextStream
from chatui.render.palette import Palette
from tests.support.program import CHATUI

TOPICS = [
    "deleting all *.o and *.tmp files with a shell glob", "find with -name patterns",
    "recursive globs such as **/*.py", "cron's five fields", "grep with alternation",
    "Windows paths such as C:\\Users\\me\\_old", "UNC paths", "PowerShell wildcards",
    "shell variables such as $HOME and $1", "Python's *args and **kwargs", "__init__ and __name__",
    "pointers to pointers in C", "SELECT COUNT(*) in SQL", "escaping in regular expressions",
    "multiplying (a+b)*(c+d)*(e+f)", "the quadratic formula in LaTeX", "the variance, in LaTeX",
    "absolute values and norms in LaTeX", "matrix products with subscripts", "powers such as x**2",
]  # fmt: skip
FORMS = [
    "Explain {} briefly.",
    "Explain {} in plain sentences, with no code blocks.",
    "Make a small Markdown table about {}.",
    "Give three bullet points with bold headings about {}.",
    "Give a worked example of {}.",
]


def ask(model, out):
    prompts = Path(f"{out}.prompts")
    prompts.write_text(json.dumps([form.format(topic) for topic, form in product(TOPICS, FORMS)]))
    flags = ("-n", "160", "--seed", "1", "--reasoning", "off", "-fa", "on", "-c", "512")
    subprocess.run([CHATUI, "batch", model, prompts, "-o", out, *flags], check=True)


def hidden(text):
    """Each line that lost characters, with those between ⟦ and ⟧."""
    stream = TextStream(MarkdownLayout(10_000, Palette(load_themes().get("dusk"))))
    stream.feed(text)
    shown = "".join("".join(line.text for line in stream.lines()).split())
    shown = shown.translate(dict.fromkeys(map(ord, "─═▀")))
    places = [at for at, character in enumerate(text) if not character.isspace()]
    source, marked = "".join(text[at] for at in places), list(text)
    for kind, start, end, _, _ in SequenceMatcher(None, source, shown, False).get_opcodes():
        for at in places[start:end] if kind in ("delete", "replace") else ():
            marked[at] = f"⟦{text[at]}⟧"
    return [line.replace("⟧⟦", "") for line in "".join(marked).split("\n") if "⟦" in line]


def report(*files):
    rows = [json.loads(row) for file in files for row in Path(file).read_bytes().splitlines()]
    lines = Counter(line.strip() for row in rows for line in hidden(row["text"]))
    for line, count in lines.most_common():
        print(f"{count:4} {line}")
    print(f"{len(rows)} replies")


if __name__ == "__main__":
    {"ask": ask, "list": report}[sys.argv[1]](*sys.argv[2:])
