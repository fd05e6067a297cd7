"""The main screens, character for character. UPDATE_SNAPSHOTS=1 writes them afresh."""

import os
from pathlib import Path

import pytest

from tests.support.driver import running
from tests.support.scripted import Scripted

REPLY = "Two ways:\n\n1. **Slice** it\n2. Use `reversed`\n\n```python\ntext[::-1]\n```"
QUESTION = "How do I reverse a string?"
SCREENS = {
    "chat": [QUESTION],
    "panes": [QUESTION, "/tab", "/previous", "/split", "And a list?"],
    "comparison": ["/compare", "/set top_k 3", QUESTION],
    "settings": ["/set temp 0.2", "/settings"],
    "prompts": ["/preset"],
}


@pytest.mark.parametrize("name", SCREENS)
async def test_the_screen_is_as_it_was(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path(__file__).with_name("snapshots") / f"{name}.txt"
    async with running(Scripted(REPLY, "Call `reverse()` on it.")) as user:
        for line in SCREENS[name]:
            await user.say(line)
        for pane in user.workspace.panes:
            pane.flash("")

        def shown():
            return "".join(line.rstrip() + "\n" for line in user.screen.split("\n"))

        if os.environ.get("UPDATE_SNAPSHOTS"):
            await user.pilot.pause(1)
            path.write_text(shown(), encoding="utf-8")
        await user.until(lambda: shown() == path.read_text(encoding="utf-8"))
