"""Draws the manual's pictures and recording with the starter model: `make screenshots`.

It needs the DejaVu Sans Mono font.
"""

import asyncio
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from itertools import pairwise
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from textual.strip import Strip

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from chatui.backends.local.backend import LocalBackend  # noqa: E402
from chatui.library.models.locate import locate_model  # noqa: E402
from tests.support.driver import Driver, running  # noqa: E402

CELL = (12, 23)
FONTS = [ImageFont.truetype(f"DejaVuSansMono{weight}.ttf", 20) for weight in ("", "-Bold")]


def drawn(user: Driver, strips: list[Strip]) -> Image.Image:
    (columns, rows), margin = user.app.size, CELL[0]
    size = (columns * CELL[0] + 2 * margin, rows * CELL[1] + 2 * margin)
    picture = Image.new("RGB", size, user.main.preferences.theme.colours.background)
    draw = ImageDraw.Draw(picture)
    for row, strip in enumerate(strips):
        cells = [(character, style) for text, style, _ in strip for character in text]
        for column, (character, style) in enumerate(cells):
            x, y = margin + column * CELL[0], margin + row * CELL[1]
            ink, ground = (
                (c or style.bgcolor).get_truecolor() for c in (style.color, style.bgcolor)
            )
            draw.rectangle((x, y, x + CELL[0], y + CELL[1]), ground)
            draw.text((x, y), character, ink, FONTS[bool(style.bold)])
    return picture.quantize(128)


async def save(user: Driver, name: str) -> None:
    for pane in user.workspace.panes:
        pane.flash("")
    await user.pilot.pause(2)
    drawn(user, user.strips).save(ROOT / "docs/images" / f"{name}.png", optimize=True)


@asynccontextmanager
async def recorded(user: Driver) -> AsyncIterator[None]:
    """At the speed at which it happens."""
    views: list[tuple[list[Strip], float]] = []

    async def watch() -> None:
        while True:
            views.append((user.strips, time.monotonic()))
            await asyncio.sleep(0.15)

    watching = asyncio.create_task(watch())
    yield
    watching.cancel()
    first, *rest = (drawn(user, strips) for strips, _ in views[:-1])
    durations = [1000 * (b - a) for (_, a), (_, b) in pairwise(views)]
    target = ROOT / "docs/images/recording.gif"
    first.save(target, save_all=True, append_images=rest, duration=durations, loop=0)


async def type_in(user: Driver, text: str) -> None:
    for key in text:
        user.key(key)
        await asyncio.sleep(0.04)
    await user.say("")


async def main(model: Path) -> None:
    options = {"flags": {"temp": 0}, "adapter_folders": [ROOT / "examples/adapters"]}
    with closing(LocalBackend()) as backend:
        async with running(backend, size=(96, 26), model=model, **options) as user:
            await user.sees("CPU")
            async with recorded(user):
                await type_in(user, "What is the capital of Portugal?")
                await user.pilot.pause(1.5)

                await user.press("f3")
                await user.sees("[ ] pirate")
                await user.press("down", "space")
                await user.sees("[x] pirate")
                await save(user, "adapters")

                await user.press("escape", "f6")
                await type_in(user, "/lora butler")
                await type_in(user, "What is the best month to visit it?")
                await save(user, "comparison")
                await user.pilot.pause(2)

            await user.press("enter")
            await user.enter("/tab")
            await user.say("/lora none")
            await user.say("Write a Python function that reverses a string.")
            await save(user, "chat")


starter = locate_model("HuggingFaceTB/SmolLM2-360M-Instruct")
os.chdir(ROOT)
with tempfile.TemporaryDirectory() as home:
    os.environ["CHATUI_HOME"] = home
    asyncio.run(main(starter))
