"""Presets and themes."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from textual.color import Color

from chatui.errors import ChatuiError
from chatui.library.adapters.spec import AdapterSpec
from chatui.library.presets import load_presets, parse_preset, preset_text
from chatui.library.themes import load_themes
from chatui.protocol.dialogue import Adapter
from chatui.render.palette import Palette
from tests.support.encodings import SAVED_AS, put


def test_the_bundled_files_are_sound():
    presets, themes = load_presets(), load_themes()
    assert not (presets.bad | themes.bad)
    assert 6 <= len(presets.good) <= 10
    assert all(preset.description and preset.system for preset in presets.good.values())
    assert {"paper", "contrast", "terminal"} < set(themes.good)


def contrast(a, b):
    def light(colour):
        parts = [c / 12.92 if c < 0.04 else ((c + 0.055) / 1.055) ** 2.4 for c in colour.normalized]
        return 0.2126 * parts[0] + 0.7152 * parts[1] + 0.0722 * parts[2] + 0.05

    low, high = sorted(light(Color.parse(colour)) for colour in (a, b))
    return high / low


def test_text_in_the_bundled_themes_meets_wcag_contrast():
    for name, theme in load_themes().good.items():
        colours = vars(theme.colours)
        for role in set(colours) - {"background", "surface", "border", "selection"}:
            for ground in () if theme.uses_terminal_colours else ("background", "surface"):
                least = 7 if name == "contrast" else 4.5
                assert contrast(colours[role], colours[ground]) >= least, (name, role, ground)


@SAVED_AS
def test_the_users_files_add_to_and_override_the_bundled_ones(home, save):
    folder = home / "config/prompts"
    put(folder / "own.gguf", "")
    front = "---\ntop-k: 3\nreasoning: off\nstop: no\nlora: [own.gguf:0.5, pirate]\n---\n"
    put(folder / "concise.md", save(f"{front}Café.\n\n---\nMore.\n"))
    put(folder / "plain.md", save("Only text.\n"))
    put(home / "config/themes/own.toml", save('base = "paper"\n[code]\nName.Function = "error"\n'))
    presets, themes = load_presets(), load_themes()
    preset = presets.get("concise")
    assert preset.system == "Café.\n\n---\nMore."
    assert preset.settings == {"top_k": 3, "reasoning": "off", "stop": ("no",)}
    assert preset.adapters == (AdapterSpec(str(folder / "own.gguf"), 0.5), AdapterSpec("pirate"))
    assert (presets.get("plain").system, presets.get("plain").adapters) == ("Only text.", None)
    own, paper = themes.get("own"), themes.get("paper")
    assert (own.colours, own.dark) == (paper.colours, False)
    assert Palette(own).token(("Name", "Function")).color.name == paper.colours.error


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("prompts/bad.md", "---\ntemp: 1\ntempp: 1\n---\n", "line 3: There is no setting"),
        ("prompts/bad.md", "---\ntemp: hot\n---\n", "line 2: temp must be"),
        ("prompts/bad.md", "---\nctx_size: 512\n---\n", "line 2: A preset can't set"),
        ("prompts/bad.md", "---\ntemp: 1\ndescription: a: b\n---\n", "line 3: Not YAML"),
        ("prompts/bad.md", "---\ntemp: 1\nText", "line 1: The front matter"),
        ("themes/bad.toml", "[colors]\ntext = 'red'", "Did you mean colours?"),
        ("themes/bad.toml", "[colours]\ntext = '#12'", "at colours.text: '#12' is not a colour"),
        ("themes/bad.toml", "[code]\nKeyword = 'bolt'", "at code.Keyword: 'bolt' is not a style"),
        ("themes/bad.toml", "\nbase = 'nope'", "at base: There is no theme called nope"),
        ("themes/bad.toml", "dark = ", "line 1"),
        ("themes/bad.toml", b"\x89PNG\0", "binary"),
    ],
)
def test_one_bad_file_is_reported_and_the_rest_load(home, file, text, words):
    put(home / "config" / file, text)
    registry = load_presets() if file.endswith(".md") else load_themes()
    assert len(registry.good) >= 6
    with pytest.raises(ChatuiError) as caught:
        registry.get("bad")
    assert words in str(caught.value)


@pytest.mark.parametrize("system", ["Plain.", "---\nlooks: like front matter\n---", ""])
def test_a_saved_setup_reads_back_as_it_was(system):
    values = {"temp": 1e-05, "stop": ("\n", "a: b", "---"), "reasoning": "off"}
    adapter = Adapter("/a b/c:d.gguf", "c", "control", -2.5, (3, 9))
    preset = parse_preset("", preset_text(system, values, [adapter]), Path("p.md"))
    assert (preset.system, preset.settings) == (system, values)
    assert preset.adapters == (AdapterSpec(adapter.path, -2.5, (3, 9)),)
    assert parse_preset("", preset_text(system, {}, []), Path("p.md")).system == system


PIECES = [
    "temp",
    "stop",
    "lora",
    ": ",
    "\n",
    "- ",
    "[",
    "]",
    "{",
    "&a ",
    "*a",
    "1",
    '"',
    "\\U9",
    "!",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_front_matter_is_read_or_refused_with_its_line(matter):
    try:
        outcome = parse_preset("", f"---\n{matter}\n---\nText", Path("p.md")).system
    except ChatuiError as error:
        outcome = error.cause
    assert outcome == "Text" or outcome.startswith("p.md, line ")
