"""Drives the app as a user does, and reads the screen as they would."""

import asyncio
import time
from contextlib import asynccontextmanager

from textual import _wait, events

from chatui.conversation.store import ConversationStore
from chatui.tui.app import ChatApp
from chatui.tui.chat_screen import Start
from tests.support.chats import chat_on

# The pilot sleeps for this long twice after each key, to see whether the app has come to rest.
_wait.SLEEP_GRANULARITY = 0.004
_wait.SLEEP_IDLE = 0.0005


class Driver:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app
        self.main = pilot.app.screen_stack[0]
        self.workspace = self.main.workspace
        self.press = pilot.press

    @property
    def pane(self):
        return self.workspace.pane

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.strips)

    async def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, self.screen
            await asyncio.sleep(0.01)

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts))

    def key(self, *keys):
        """Unlike `press`, this doesn't wait for the app to come to rest."""
        for key in keys:
            self.app.post_message(events.Key(key, key if len(key) == 1 else None))

    async def paste(self, text):
        self.app.post_message(events.Paste(text))
        await self.pilot.pause()

    async def enter(self, text):
        await self.paste(text)
        await self.press("enter")

    async def say(self, text):
        await self.enter(text)
        await self.until(lambda: not self.workspace.tab.busy)
        await self.pilot.pause()

    def place_of(self, text):
        y, line = next((y, line) for y, line in enumerate(self.screen.split("\n")) if text in line)
        return line.index(text), y

    async def click(self, text):
        await self.sees(text)
        await self.pilot.click(offset=self.place_of(text))


@asynccontextmanager
async def running(
    backend,
    conversation=None,
    size=(80, 24),
    model="model.gguf",
    store=None,
    flags=None,
    **options,
):
    store = store or ConversationStore.on_disk()
    chat = chat_on(backend, model, flags, conversation, store, interactive=True, **options)
    app = ChatApp(chat, Start(bool(conversation)))
    async with app.run_test(size=size) as pilot:
        yield Driver(pilot)
    app.save()
    if options.get("others"):
        chat.app.pool.close()
