"""The docs and the package, as they are shipped."""

import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
import zipfile

from markdown_it import MarkdownIt

from chatui import tui
from tests.support.shared import ROOT


def test_the_reference_page_is_current():
    command = [sys.executable, "-X", "utf8", ROOT / "docs/generate_reference.py"]
    generated = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    assert generated == (ROOT / "docs/reference.md").read_text(encoding="utf-8")


def test_every_link_in_the_manual_leads_somewhere():
    links, places = [], set()
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        html = MarkdownIt().enable("table").render(page.read_text(encoding="utf-8"))
        for heading in re.findall(r"<h\d>(.*)</h\d>", html):
            places.add((page, re.sub(r"<.*?>|[^\w -]", "", heading).lower().replace(" ", "-")))
        for file, anchor in re.findall(r'(?:href|src)="(?!https:)([^"#]*)#?([^"]*)"', html):
            links.append(((page.parent / file).resolve() if file else page, anchor))
    assert links
    assert not [link for link in links if not (link in places if link[1] else link[0].exists())]


def test_a_wheel_finds_its_themes_prompts_and_styles_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    program = (
        "from chatui.library import presets, themes; from chatui.files import folders;"
        "print(folders.bundled('themes'), *themes.load_themes().good, *presets.load_presets().good)"
    )
    found = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path / "site", text=True
    )
    assert found.startswith(str(tmp_path / "site/chatui/themes"))
    assert {"dusk", "concise"} <= set(found.split())
    assert (tmp_path / "site/chatui/tui/app.tcss").exists()
    assert (tmp_path / "site/chatui/examples/adapters/pirate.gguf").exists()


def test_only_the_patches_override_textuals_private_methods():
    overrides = {
        f"{module.name}.{name}"
        for module in pkgutil.walk_packages(tui.__path__, "chatui.tui.")
        for _, kind in inspect.getmembers(importlib.import_module(module.name), inspect.isclass)
        if kind.__module__ == module.name
        for name, value in vars(kind).items()
        if re.match("_[a-z]", name) and inspect.isfunction(value)
        if any(name in vars(base) for base in kind.__mro__ if base.__module__.startswith("textual"))
    }
    assert {name.split(".")[2] for name in overrides} == {"patches"}, overrides
