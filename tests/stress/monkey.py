"""Seeded random keys, clicks and resizes, at the real app while its worker loads and writes.

    make monkey ARGS="[SEEDS] [FIRST_SEED] [STEPS]"

A seed fixes the input but not its timing, so a failure may take a few tries to repeat.
"""

import asyncio
import os
import random
import sqlite3
import sys
import tempfile
import traceback
from collections import Counter, deque
from contextlib import chdir, closing, suppress
from pathlib import Path
from unittest.mock import patch

from textual import events
from textual.geometry import Size

from chatui.attachments.command import output_of
from chatui.backends.local.backend import LocalBackend
from chatui.commands import draft, files
from chatui.commands.files import target
from chatui.commands.table import COMMANDS
from chatui.conversation.database.connection import default_path
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from tests.stress import features
from tests.support.driver import running
from tests.support.weights import adapters, tiny_models

_MOVES = ["up", "down", "left", "right", "pageup", "pagedown", "home", "end", "tab", "shift+tab"]
_EDITS = [
    "backspace",
    "delete",
    "ctrl+j",
    "ctrl+a",
    "ctrl+k",
    "ctrl+u",
    "ctrl+w",
    "ctrl+underscore",
]
_EDITS += ["ctrl+v", "ctrl+x", "shift+left", "shift+up", "ctrl+left", "ctrl+shift+k"]
KEYS = [
    *(key for action in COMMANDS.values() if action.name != "quit" for key in action.keys),
    *_MOVES * 2,
    *_EDITS,
    *["enter"] * 8,
    *["escape"] * 6,
    *"ercbtipfdusnalgy/@12-. 歪",
]
TEXTS = [
    "Hello", "Tell me more.", "歪歪 🧑‍🚀 é", "[/INST] [bold]x \x1b]0;t\x07", "one\ntwo\r\nthree",
    "@notes.txt", "@nothing.txt", "```py\nx = 1", "| a | b |\n|-|-|\n| 1 | 2 |", "word " * 900, " ",
]  # fmt: skip
COMMANDS = [
    *(f"/{action.name}" for action in COMMANDS.values()),
    "/lora first", "/lora +second:0.5", "/lora none", "/model other", "/model tiny", "/tab 1",
    "/set ctx_size 128", "/set ctx_size 2048", "/set parallel 1", "/set temp 0", "/theme paper",
    "/preset concise", "/system Be brief.", "/begin So", "/rename 歪 [b]", "/search Hello",
    "/pick A", "/export out.json", "/attach notes.txt", "/code 2", "/set text_width 40",
    "/compare blind", "/pick tie", "/save a.py", "/save notes.txt", "/shell echo hi", "/allow",
    "/clear", "/resume", "/load other", "/lora +instant.gguf", "/train stop", "/import mira.json",
    *(step for steps in features.FEATURES.values() for step in steps if isinstance(step, str)),
]  # fmt: skip
SIZES = [(20, 5), (21, 30), (40, 10), (80, 24), (80, 24), (120, 6), (120, 40), (200, 50)]
FLAGS = {"ctx_size": 256, "max_tokens": 400, "threads": 1, "logit_bias": tiny_models.NEVER_ENDING}
FLAGS |= {"mmproj": "mmproj-main.gguf"}


class Monkey:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.trail = deque(maxlen=25)
        self.tally = Counter()

    def _mouse(self, app, kind, x, y):
        app.post_message(kind(None, x, y, 0, 0, 1, False, False, False, x, y))

    def _place(self, app):
        return [self.chance.randrange(max(1, extent)) for extent in app.size]

    def step(self, user):
        chance, app = self.chance, user.app
        weights = {"key": 50, "say": 9, "command": 12, "paste": 3, "click": 12, "drag": 3}
        weights |= {"wheel": 3, "resize": 5, "call": 2, "kill": 0.3}
        (kind,) = chance.choices(list(weights), weights.values())
        detail = None
        if kind == "key":
            detail = chance.choice(KEYS)
            key = {" ": "space", "/": "slash", "@": "at", "-": "minus", ".": "full_stop"}
            for each in detail.split() or [detail]:  # Ctrl+X and what follows it are two keys.
                character = each if len(each) == 1 else None
                app.post_message(events.Key(key.get(each, each), character))
        elif kind in ("say", "command", "paste"):
            detail = chance.choice(COMMANDS if kind == "command" else TEXTS)
            if kind == "command":
                user.key("ctrl+u")
            app.post_message(events.Paste(detail))
            if kind != "paste":
                user.key("enter")
        elif kind == "call":  # Single commands would hardly ever get as far as its question.
            for line in features.FEATURES["tool"][:4]:
                user.key("ctrl+u")
                app.post_message(events.Paste(line))
                user.key("enter")
        elif kind in ("click", "drag"):
            detail = start = self._place(app)
            end = self._place(app) if kind == "drag" else start
            self._mouse(app, events.MouseDown, *start)
            self._mouse(app, events.MouseMove, *end)
            self._mouse(app, events.MouseUp, *end)
        elif kind == "wheel":
            wheel = chance.choice([events.MouseScrollUp, events.MouseScrollDown])
            self._mouse(app, wheel, *self._place(app))
        elif kind == "resize":
            detail = app._driver._size = chance.choice(SIZES)
            app.post_message(events.Resize(Size(*detail), Size(*detail)))
        elif worker := user.pane.chat.model.backend.worker:
            worker.kill()
        self.trail.append((type(app.screen).__name__, kind, str(detail)[:30]))
        self.tally[type(app.screen).__name__] += 1
        self.tally["while writing"] += user.workspace.busy
        self.tally["while asking"] += user.pane.approval.call is not None
        self.tally["while loading"] += user.pane.chat.models.info is None

    async def _play(self, user, steps):
        """Returns how many steps are left, if it quit."""
        app = user.app
        while steps and app.return_code is None:
            self.step(user)
            steps -= 1
            await asyncio.sleep(self.chance.choice([0, 0, 0.002, 0.01, 0.03, 0.1]))
            if steps % 40 == 0:  # Else nearly all of it would happen during loading.
                with suppress(ChatuiError):
                    await user.pane.chat.model.load()
            if steps % 5 == 0 or not steps:  # An app that has hung never gets to this.
                heard = asyncio.Event()
                app.call_later(heard.set)
                await user.until(lambda heard=heard: heard.is_set() or app.return_code is not None)
        if app.return_code is None:

            def all_stopped():
                stopped = [pane.chat.stop() for pane in user.workspace.panes]
                return app.return_code is not None or not any(stopped)

            await user.until(all_stopped)
        return steps

    async def run(self, folder, steps):
        models = folder / "home/data/models"
        models.mkdir(parents=True)
        model = tiny_models.write(models / "tiny.gguf")
        features.prepare(folder)
        tiny_models.write(models / "other.gguf", "hybrid")
        for seed, name in enumerate(("first", "second")):
            adapters.write_lora(models / f"{name}.gguf", seed=seed)
        (folder / "notes.txt").write_text("Some notes.\n")
        while steps:
            with closing(LocalBackend()) as backend, closing(ConversationStore.on_disk()) as store:
                size = self.chance.choice(SIZES)
                async with running(
                    backend, None, size, model, store, FLAGS, others=LocalBackend
                ) as user:
                    steps = await self._play(user, steps)
        with closing(sqlite3.connect(default_path())) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            orphans = "SELECT id FROM messages WHERE parent NOT IN (SELECT id FROM messages)"
            assert not database.execute(orphans).fetchall()
        assert "Traceback" not in (folder / "home/logs/engine.log").read_text(errors="replace")


def run(seed, steps):
    """In a home of its own, which it never writes outside, and with no network."""
    monkey = Monkey(seed)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        own = {"CHATUI_HOME": f"{folder}/home", "HOME": folder, "USERPROFILE": folder}
        with (
            patch.dict(os.environ, own),
            # Any text may land in a dialog that saves, or after /shell.
            patch.object(files, "target", lambda name: Path(folder, target(name).name)),
            patch.object(draft, "output_of", lambda _: output_of("echo hi")),
            patch("huggingface_hub.constants.HF_HUB_OFFLINE", True),
            patch("huggingface_hub.constants.HF_HUB_CACHE", f"{folder}/hub"),
        ):
            try:
                asyncio.run(monkey.run(Path(folder), steps))
            except BaseException as error:
                error.add_note(f"Seed {seed}, after: {list(monkey.trail)}")
                raise
    return monkey.tally


if __name__ == "__main__":
    count, first, steps = map(int, [*sys.argv[1:], *("50", "0", "500")[len(sys.argv) - 1 :]])
    total, failed = Counter(), []
    for seed in range(first, first + count):
        try:
            total += run(seed, steps)
        except Exception as error:
            traceback.print_exception(getattr(error, "error", error), limit=-6)
            print(*error.__notes__ * hasattr(error, "error"), file=sys.stderr)
            failed.append(seed)
    print(dict(total), f"Failed: {failed}" if failed else "No crash.", sep="\n")
    sys.exit(bool(failed))
