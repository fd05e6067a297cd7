"""Chats on a backend that the test provides."""

import asyncio
from itertools import chain, repeat
from pathlib import Path

from chatui.backends import outcome
from chatui.chat.app import App
from chatui.chat.chat import Chat
from chatui.chat.events import TaskFailed
from chatui.conversation import context_window
from chatui.conversation.conversation import Conversation
from chatui.models.pool import ModelPool
from chatui.protocol.messages import Preview, Previewed
from chatui.settings.config import Config
from chatui.settings.shared import SharedSettings


def pool_on(backend, flags=None, others=None, **options):
    """Every chosen file runs on this backend, unless `others` makes those after the first."""
    backends = chain([backend], iter(others, None) if others else repeat(backend))
    return ModelPool(SharedSettings(Config(), flags or {}), backends.__next__, **options)


def chat_on(
    backend, model=None, flags=None, conversation=None, store=None, interactive=False, **options
):
    """Its model begins to load."""
    app = App(pool_on(backend, flags, **options), store, interactive=interactive)
    chat = Chat(app, conversation or (store.new() if store else Conversation()))
    if model:
        chat.models.use(Path(model) if isinstance(model, str) else model)
    return chat


def loaded_chat(backend, model, flags=None, conversation=None, **app_options):
    """The backend has its model already."""
    pool = pool_on(backend, flags)
    return Chat(App(pool, **app_options), conversation or Conversation(), pool.get(model))


def finish(start, *arguments, **options):
    """Calls one of a chat's methods in a loop of its own, and waits for the result."""

    async def run():
        return await start(*arguments, **options)

    return asyncio.run(run())


async def watched(chat, listener, turn):
    """Awaits a turn that has just been started, with a listener for its events."""
    with chat.events.listening(listener):
        return await turn


async def settled(chat, action, *arguments):
    """For what a chat does in the background. It raises the failure that a front would show."""
    heard = []
    with chat.events.listening(heard.append):
        action(*arguments)
        await chat.wait()
    for event in heard:
        if isinstance(event, TaskFailed):
            raise event.error


def toggle_pin(chat, index):
    """Whether it is now pinned."""
    asyncio.run(settled(chat, chat.pin, index))
    return chat.conversation.messages[index].pinned


def seen_in_window(conversation, size):
    """The dialogue that a model with this window would be given."""
    window = context_window.next_window(conversation.messages, conversation.window, size)
    return context_window.dialogue(conversation, window)


async def current_prompt(chat):
    """What the model would read to answer the conversation as it stands."""
    plan = await chat.planner.plan_prompt()
    return await outcome(chat.model.backend, Preview("preview", plan.dialogue), Previewed)


async def until(condition):
    """The limit only keeps a failure from hanging the suite."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)
