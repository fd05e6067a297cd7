"""Draws the README's pictures from the real app and the starter model: `make screenshots`.

It needs the DejaVu Sans Mono font.
"""

import asyncio
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from chatui.backends.local.backend import LocalBackend  # noqa: E402
from chatui.library.models.locate import locate_model  # noqa: E402
from tests.support.driver import Driver, running  # noqa: E402

CELL = (12, 23)
FONTS = [ImageFont.truetype(f"DejaVuSansMono{weight}.ttf", 20) for weight in ("", "-Bold")]


async def save(user: Driver, name: str) -> None:
    for pane in user.workspace.panes:
        pane.flash("")
    await user.pilot.pause(1)
    (columns, rows), margin = user.app.size, CELL[0]
    size = (columns * CELL[0] + 2 * margin, rows * CELL[1] + 2 * margin)
    picture = Image.new("RGB", size, user.main.preferences.theme.colours.background)
    draw = ImageDraw.Draw(picture)
    for row, strip in enumerate(user.strips):
        cells = [(character, style) for text, style, _ in strip for character in text]
        for column, (character, style) in enumerate(cells):
            x, y = margin + column * CELL[0], margin + row * CELL[1]
            ink, ground = (
                (c or style.bgcolor).get_truecolor() for c in (style.color, style.bgcolor)
            )
            draw.rectangle((x, y, x + CELL[0], y + CELL[1]), ground)
            draw.text((x, y), character, ink, FONTS[bool(style.bold)])
    picture.quantize(128).save(ROOT / "docs/images" / f"{name}.png", optimize=True)


async def main(model: Path) -> None:
    options = {"flags": {"temp": 0}, "adapter_folders": [ROOT / "examples/adapters"]}
    with closing(LocalBackend()) as backend:
        async with running(backend, size=(96, 26), model=model, **options) as user:
            await user.say("What is the capital of Portugal?")
            await user.enter("/tab")
            await user.say("Write a Python function that reverses a string.")
            await save(user, "chat")

            await user.press("f7", "f3")
            await user.sees("[ ] pirate")
            await user.press("down", "enter")
            await user.sees("[x] pirate")
            await save(user, "adapters")

            await user.press("escape", "f6")
            await user.enter("/lora butler")
            await user.say("What is the best month to visit it?")
            await save(user, "comparison")


starter = locate_model("HuggingFaceTB/SmolLM2-360M-Instruct")
os.chdir(ROOT)
with tempfile.TemporaryDirectory() as home:
    os.environ["CHATUI_HOME"] = home
    asyncio.run(main(starter))
